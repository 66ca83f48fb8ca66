"""The packages of the `ui` extra."""

import importlib.util
from pathlib import Path

from provtrack._errors import ProvtrackError


def require(what: str, *packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise ProvtrackError(
            f"{what} needs {', '.join(missing)}. In a checkout of provtrack, run "
            '`pip install ".[ui]"`.'
        )


def chart_library() -> Path:
    """The plotly.js that the plotly package carries. None of its Python is imported."""
    require("Drawing charts", "plotly")
    spec = importlib.util.find_spec("plotly")
    path = Path((spec and spec.origin) or "").parent / "package_data" / "plotly.min.js"
    if not path.is_file():
        raise ProvtrackError(f"plotly has no {path}. Run `pip install --force-reinstall plotly`.")
    return path
