"""Python runs this at start-up, because `provtrack run` puts its folder first on PYTHONPATH.

It may be any Python, with or without provtrack, so it must not fail and must not print.
"""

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
            importlib.import_module(__name__)  # the one that this file hides
    finally:
        sys.modules.setdefault(__name__, this_module)
        try:
            from provtrack._autolog.startup import at_boot
        except Exception:
            _say_unfollowed()
        else:
            at_boot()


def _say_unfollowed() -> None:
    """Add a line to the command's claims, in the form that `files/native/claims.py` reads."""
    try:
        import json

        path = os.environ["PROVTRACK_FILE_CLAIMS"].partition(" ")[2]
        if os.readlink(path).startswith("/memfd:provtrack"):
            command = getattr(sys, "orig_argv", None) or [sys.executable] + sys.argv  # noqa: RUF005
            with open(path, "a") as file:
                file.write(json.dumps(["unfollowed", os.getpid(), command]) + "\n")
    except Exception:
        pass


_start()
