"""Turns the kernel's events about a file into reads and writes of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from provtrack._autolog.files.access import state_at
from provtrack._autolog.files.native import notify
from provtrack._probes.tree import FileState

_MAX_REMEMBERED = 100_000
_READ = notify.ACCESSED | notify.CLOSED_READ_ONLY
_CLOSED = notify.CLOSED_WRITABLE | notify.CLOSED_READ_ONLY


class FileUse(NamedTuple):
    # An "update" read a file and changed it, too quickly to tell which came first.
    action: Literal["read", "write", "update", "remove"]
    path: str
    pid: int
    state: FileState | None = None  # of a file that was read; None if it is gone


@dataclass
class _OpenFile:
    pid: int
    state: FileState | None
    is_new: bool = False
    is_changed: bool = False
    is_read: bool = False
    is_written: bool = False  # whether its changes so far have been reported


class UseTracker:
    """Follows files from their opening to their closing, for one party: this process, or others."""

    def __init__(self) -> None:
        self._open: dict[str, _OpenFile] = {}
        self._written: set[str] = set()

    def __contains__(self, path: str) -> bool:
        return path in self._open

    def is_undecided(self, path: str) -> bool:
        """Whether the file is open, with no sign yet that it was read or changed."""
        file = self._open.get(path)
        return file is not None and not (file.is_read or file.is_changed)

    def add(self, path: str, mask: int, pid: int) -> Iterator[FileUse]:
        if len(self._open) + len(self._written) > _MAX_REMEMBERED:
            yield from self.unfinished_writes()
            self._open, self._written = {}, set()
        changes, file = notify.CREATED | notify.MODIFIED, self._open.get(path)
        # Joining can put a shell's close before its child's writes, so that no close follows them.
        is_new_reader = mask & notify.OPENED and not mask & (changes | notify.CLOSED_WRITABLE)
        if file is not None and file.is_changed and is_new_reader and mask & _READ:
            del self._open[path]
            yield self._write(path, file.pid)
        if path not in self._open and mask & (notify.OPENED | changes):
            self._open[path] = _OpenFile(pid, state_at(path))
        if path in self._open:
            yield from self._follow(path, self._open[path], mask, pid)
        if mask & notify.MOVED_TO:
            yield self._write(path, pid)
        is_removed = mask & (notify.DELETED | notify.MOVED_FROM)
        if is_removed and path in self._written and state_at(path) is None:
            self._written.discard(path)
            yield FileUse("remove", path, pid)

    def note_writable(self, path: str, pid: int, *, is_changed: bool) -> None:
        """Follow a file that was found open for writing, since its opening may have gone unseen."""
        file = self._open.setdefault(path, _OpenFile(pid, state_at(path)))
        file.is_changed |= is_changed

    def forget(self, path: str) -> None:
        self._open.pop(path, None)
        self._written.discard(path)

    def forget_reads(self) -> None:
        for file in self._open.values():
            file.is_read = False

    def unfinished_writes(self) -> Iterator[FileUse]:
        """Yield a write of each file that has changed, though it is not known to be closed."""
        for path, file in list(self._open.items()):
            if file.is_changed and not file.is_written:
                file.is_written = True
                yield self._write(path, file.pid)

    def _follow(self, path: str, file: _OpenFile, mask: int, pid: int) -> Iterator[FileUse]:
        was_changed = file.is_changed
        file.is_new |= bool(mask & notify.CREATED)
        if mask & (notify.MODIFIED | notify.CREATED):
            file.is_changed, file.is_written, file.pid = True, False, pid
        if mask & notify.CLOSED_WRITABLE and state_at(path) not in (file.state, None):
            file.is_changed = True  # a write through mmap raises no event
        is_read = bool(mask & _READ)
        if mask & notify.CLOSED_WRITABLE and not file.is_changed:
            is_read = file.state is not None and file.state[0] > 0  # such as a query of a database
        if is_read and not file.is_read and not was_changed and not file.is_new:
            file.is_read = True
            yield FileUse("update" if file.is_changed else "read", path, pid, file.state)
        if mask & notify.CLOSED_WRITABLE and file.is_changed:
            yield self._write(path, pid)
            if mask & notify.CLOSED_READ_ONLY and file.is_new:
                yield FileUse("read", path, pid, state_at(path))
        if mask & notify.CLOSED_WRITABLE or (mask & _CLOSED and not file.is_changed):
            del self._open[path]

    def _write(self, path: str, pid: int) -> FileUse:
        self._written.add(path)
        return FileUse("write", path, pid)
