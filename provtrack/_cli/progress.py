"""Prints on standard error which store was found, and the progress through its runs."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from provtrack._api import formatting
from provtrack._api.progress import ProgressListener

T = TypeVar("T")
_CLEAR_LINE = "\r\x1b[K"
_REDRAW_S = 0.1


class StoreNotice(ProgressListener):
    """Names a store that the user did not name, and that is not in the working folder."""

    def found_store(self, path: str) -> None:
        _write(f"provtrack: using the store {formatting.printable(path)}\n")


class Progress(StoreNotice):
    """Redraws one line on a terminal. A pipe or a log gets nothing."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._is_terminal = sys.stderr.isatty()
        self._place = ""
        self._size_bytes = 0
        self._next_at = 0.0

    def through(self, runs: Sequence[T]) -> Iterator[T]:
        try:
            for number, run in enumerate(runs, 1):
                self._place = f"run {number:,} of {len(runs):,}"
                self.add_bytes(0)
                yield run
        finally:
            if self._is_terminal:
                _write(_CLEAR_LINE)

    def add_bytes(self, size_bytes: int) -> None:
        self._size_bytes += size_bytes
        if self._is_terminal and time.monotonic() >= self._next_at:
            self._next_at = time.monotonic() + _REDRAW_S
            done = f", {formatting.size(self._size_bytes)} so far" if self._size_bytes else ""
            line = f"{self._verb} {self._place}".rstrip() + done
            _write(_CLEAR_LINE + line)


def _write(text: str) -> None:
    with contextlib.suppress(OSError):
        print(text, end="", file=sys.stderr, flush=True)
