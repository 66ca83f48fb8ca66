"""Python runs this at start-up, because `provtrack reproduce` puts its folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this_module = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)  # This is the user's own, which this file hides.
    finally:
        sys.modules.setdefault(__name__, this_module)
        if importlib.util.find_spec("provtrack") is not None:
            importlib.import_module("provtrack._reproduce.write_guard").install()


_start()
