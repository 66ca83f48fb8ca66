"""Recognises the events that Python's own opens cause, since the audit hook has seen those."""

import functools
import os
import time

from provtrack._autolog.files.native import notify

_MAX_REMEMBERED = 100_000
_EXPIRY_S = 5.0  # an open whose event has not come by then has failed, or is not watched
_WRITING = notify.CREATED | notify.MODIFIED | notify.CLOSED_WRITABLE | notify.MOVED_TO


class PythonOpens:
    def __init__(self) -> None:
        self.seen: set[str] = set()  # the real path of every file that Python has opened
        self._opens: dict[str, tuple[int, float]] = {}  # how many are expected, and since when
        self._writes: set[str] = set()

    def expect(self, path: str, *, is_open: bool = True, is_write: bool) -> None:
        if len(self.seen) > _MAX_REMEMBERED:
            self.seen, self._writes = set(), set()
        self.seen.add(path)
        if is_open:
            count, _ = self._opens.pop(path, (0, 0.0))
            self._opens[path] = count + 1, time.monotonic()
        if is_write:
            self._writes.add(path)

    def unexplained(self, path: str, mask: int) -> int:
        """Return what is left of an event once the expected part is taken out."""
        if mask & notify.OPENED and path in self._opens:
            count, since_s = self._opens.pop(path)
            if count > 1:
                self._opens[path] = count - 1, since_s
            mask &= ~notify.OPENED
        if mask & _WRITING and path in self._writes:
            if mask & (notify.CLOSED_WRITABLE | notify.MOVED_TO):
                self._writes.discard(path)
            mask &= ~_WRITING
        return mask

    def expire(self, drained_at_s: float) -> None:
        for path, (_, since_s) in list(self._opens.items()):
            if since_s < drained_at_s - _EXPIRY_S:
                del self._opens[path]


def real_path(path: str) -> str:
    """Return `os.path.realpath`, at the cost of one system call for most files."""
    folder, name = os.path.split(path)
    if os.path.islink(path):
        return os.path.realpath(path)
    return os.path.join(real_folder(folder), name)


real_folder = functools.lru_cache(10_000)(os.path.realpath)
