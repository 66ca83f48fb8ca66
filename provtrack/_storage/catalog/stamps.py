"""Tells, with a few `stat` calls, whether what was read from a run is still what is there.

A file shows a change by its size or inode, since records only grow or are replaced. A folder shows
one by its change time, but only if the filesystem's clock had moved on before the folder was read:
until then a second change can get the time of the first. Failing that, the folder is listed again.
"""

import operator
import os
from collections.abc import Callable, Hashable
from typing import NamedTuple

from provtrack._format.atomic import temporary_in
from provtrack._format.packs import PACKS
from provtrack._format.paths import StorePaths
from provtrack._format.sharing import make_folder
from provtrack._format.tables import TABLES

Marks = dict[str, Hashable]  # by the path below the run's folder
_state: Callable[[os.stat_result], Hashable] = operator.attrgetter(
    "st_ino", "st_size", "st_ctime_ns"
)
_BY_ENTRIES = "/"  # ends the name of a folder that is marked by its entries, not its time


class Clock(NamedTuple):
    """A moment by the filesystem's own clock, which on NFS is not this machine's."""

    device: int
    now_ns: int


def read_clock(store: StorePaths) -> Clock | None:
    """Read the clock, unless the store is read-only or keeps no change times, as on FUSE to S3."""
    if os.name == "nt":  # there `st_ctime` is the time of creation
        return None
    try:
        make_folder(store.cache)
        probe = temporary_in(store.cache)
        try:
            with open(probe, "xb") as file:
                now_ns = os.fstat(file.fileno()).st_ctime_ns
        finally:
            probe.unlink(missing_ok=True)
        folder = os.stat(store.cache)
    except OSError:
        return None
    return Clock(folder.st_dev, now_ns) if folder.st_ctime_ns >= now_ns else None


class Stamp(NamedTuple):
    """The state of some of a run's files. Take it after `paths.refresh()`, and before reading."""

    paths: tuple[str, ...]  # as text, since a `Path` costs more than the `stat` that it is for
    mark: int
    is_lasting: bool  # whether it means anything to another process

    def holds(self) -> bool:
        try:
            if self.is_lasting:
                return hash(tuple(map(_state, map(os.stat, self.paths)))) == self.mark
            return hash(tuple(map(_mark, self.paths))) == self.mark
        except OSError:
            return False

    def to_cells(self, root: str) -> tuple[str, int]:
        return "\0".join(path.removeprefix(root) for path in self.paths), self.mark

    @classmethod
    def from_cells(cls, root: str, names: str, mark: int) -> "Stamp":
        return cls(tuple([root + name for name in names.split("\0")]), mark, True)


def stamp_events(root: str, clock: Clock | None) -> Stamp | None:
    """Take a stamp that holds until the run gains or loses an event."""
    marks: Marks = {}
    try:
        _add_files(marks, root, "/events", clock)
        if os.path.exists(f"{root}/{PACKS}"):  # looked for second, as it is made first
            _add_files(marks, root, f"/{PACKS}", clock)
    except OSError:
        return None
    return _stamp(root, marks)


def stamp_points(root: str, clock: Clock) -> Stamp | None:
    """Take a stamp that holds until the run's points, heartbeats or run.json change."""
    marks: Marks = {}
    try:
        for name in _add_folder(marks, root, "", clock):
            if name == "journal" or (name == "heartbeats" and os.listdir(f"{root}/{name}")):
                _add_files(marks, root, f"/{name}", clock)
            elif name in TABLES:  # their files are put in place whole, by rename
                marks[f"/{name}"] = _timed_mark(f"{root}/{name}", clock)
    except OSError:
        return None
    return _stamp(root, marks)


class _TooRecentError(OSError):
    """A folder changed so lately that its time would not show a further change."""


def _stamp(root: str, marks: Marks) -> Stamp:
    is_lasting = not any(name.endswith(_BY_ENTRIES) for name in marks)
    return Stamp(tuple(root + name for name in marks), hash(tuple(marks.values())), is_lasting)


def _add_files(marks: Marks, root: str, folder: str, clock: Clock | None) -> None:
    for name in _add_folder(marks, root, folder, clock):
        if not name.startswith("."):
            marks[f"{folder}/{name}"] = _mark(f"{root}{folder}/{name}")


def _add_folder(marks: Marks, root: str, folder: str, clock: Clock | None) -> list[str]:
    try:
        marks[folder] = _timed_mark(root + folder, clock)
    except _TooRecentError:
        names = os.listdir(root + folder)
        marks[folder + _BY_ENTRIES] = frozenset(names)
        return names
    return os.listdir(root + folder)


def _timed_mark(folder: str, clock: Clock | None) -> Hashable:
    if clock is not None:
        status = os.stat(folder)
        if status.st_dev == clock.device and status.st_ctime_ns < clock.now_ns:
            return _state(status)
    raise _TooRecentError


def _mark(path: str) -> Hashable:
    return frozenset(os.listdir(path)) if path.endswith(_BY_ENTRIES) else _state(os.stat(path))
