"""Shows on a terminal how far a long copy or hash has come."""

import contextlib
import os
import sys
import time
from typing import Self

from provtrack._format.quantities import size
from provtrack._unpatched import RLock

_DELAY_S = 3.0
_INTERVAL_S = 0.25
_CLEAR_LINE = "\r\x1b[K"


class ProgressLine:
    """One line of standard error, which is erased at the end. It never raises.

    Without a `verb` it shows nothing. Any thread may add to it.
    """

    def __init__(self, verb: str | None, name: str, total_bytes: int) -> None:
        self._verb, self._name, self._total_bytes = verb, name, total_bytes
        self._done_bytes = 0
        self._next_at_s = time.monotonic() + _DELAY_S
        self._is_drawn = False
        self._lock = RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._verb = None
            if self._is_drawn:
                self._draw("")

    def add(self, size_bytes: int) -> None:
        with self._lock:
            self._done_bytes += size_bytes
            if self._verb is not None and time.monotonic() >= self._next_at_s:
                self._next_at_s = time.monotonic() + _INTERVAL_S
                amount = f"{size(self._done_bytes)} of {size(self._total_bytes)}"
                self._draw(f"provtrack: {self._verb} {amount}, {self._name!a}")

    def _draw(self, text: str) -> None:
        with contextlib.suppress(Exception):  # the program may have put anything in `sys.stderr`
            if sys.stderr.isatty():
                # Written to the descriptor, so that it is not recorded as the program's output.
                descriptor = sys.stderr.fileno()
                columns = os.get_terminal_size(descriptor).columns or 80
                os.write(descriptor, f"{_CLEAR_LINE}{text[: columns - 1]}".encode())
                self._is_drawn = True
