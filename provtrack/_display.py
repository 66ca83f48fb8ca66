"""How a run is shown in a notebook.

The viewer draws it, and the viewer is built on `Run` and `RunView`. So that neither has to import
the viewer, the package's `__init__` sets the function that both of them call.
"""

from collections.abc import Callable
from pathlib import Path

run_as_html: Callable[[Path], str]
