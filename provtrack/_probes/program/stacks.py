"""Reads where this process's threads are. A loader's workers import it, so it must stay light."""

import linecache
import os
import sys
from typing import NamedTuple

from provtrack._storage.gc_pause import gc_paused
from provtrack._unpatched import unpatched

_MAX_FRAMES = 100
_MAX_CODE_CHARACTERS = 200
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_PROVTRACK = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


class Call(NamedTuple):
    """One frame of a stack."""

    file: str
    line: int
    function: str
    module: str

    @property
    def is_in_library(self) -> bool:
        if self.file.startswith(_PROVTRACK):
            return not self.module.startswith(("provtrack.reference.", "__main__"))
        is_installed = any(folder in self.file for folder in _PACKAGE_FOLDERS)
        return is_installed or self.file.startswith((_STANDARD_LIBRARY, "<frozen "))

    def as_fields(self) -> dict[str, object]:
        """Return the fields of a `Frame`. The line's text is read for the user's own code."""
        code = None
        if not self.is_in_library:
            code = linecache.getline(self.file, self.line).strip()[:_MAX_CODE_CHARACTERS]
        return {"file": self.file, "line": self.line, "function": self.function, "code": code}


def read_stacks() -> dict[int, list[Call]]:
    """Return each thread's calls by its id, outermost first, without autolog's wrappers."""
    # In Python 3.11 this call holds a lock that a collection inside it may wait for, for ever.
    with gc_paused():
        innermost = sys._current_frames()
    # This thread's own frame would be a cycle, and would keep all the others alive.
    del innermost[unpatched("_thread", "get_ident")()]
    stacks = {}
    for thread, first in innermost.items():
        calls: list[Call] = []
        frame = first
        while True:
            code, module = frame.f_code, str(frame.f_globals.get("__name__"))
            if module != "provtrack._autolog.patching":
                calls.append(Call(code.co_filename, frame.f_lineno or 0, code.co_name, module))
            if frame.f_back is None or len(calls) == _MAX_FRAMES:
                break
            frame = frame.f_back
        stacks[thread] = calls[::-1]
    return stacks
