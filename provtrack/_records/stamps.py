"""Telling, with a few `stat` calls, that what was read from a run is still what is there.

A file shows a change by its size or inode, since records only grow or are replaced. A folder shows
one by its change time, but only if the filesystem's clock had moved on before the folder was read:
until then a second change can get the time of the first. Failing that, the folder is listed again.
"""

import os
from typing import NamedTuple

from provtrack._format.atomic import temporary_in
from provtrack._format.paths import TABLES, RunPaths, StorePaths

_LISTED = "/"  # ends the name of a folder that is known by its entries, and not by its time


class Clock(NamedTuple):
    """A moment by the filesystem's own clock, which on NFS is not this machine's."""

    device: int
    now_ns: int


def read_clock(store: StorePaths) -> Clock | None:
    """None if the store is read-only, or if its folders keep no times, as in a mounted bucket."""
    try:
        store.cache.mkdir(exist_ok=True)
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


def folder_of(paths: RunPaths) -> str:
    """As text, since a `Path` costs more than the `stat` that it is made for."""
    # Other paths are a bucket's mirror, which catches up when it is asked for the events.
    return str(paths.root if type(paths) is RunPaths else paths.events.parent)


class Stamp(NamedTuple):
    """The state of some of a run's files and folders. Take it before reading them."""

    names: str  # below the run's folder, and joined by NUL
    mark: int

    @property
    def is_lasting(self) -> bool:
        """Whether it means anything to another process."""
        return _LISTED + "\0" not in self.names + "\0"

    def holds(self, root: str) -> bool:
        try:
            return hash(tuple([_mark(root + name) for name in self.names.split("\0")])) == self.mark
        except OSError:
            return False


def stamp_events(root: str, clock: Clock | None) -> Stamp | None:
    """Holds until the run gains or loses an event."""
    marks: dict[str, int] = {}
    try:
        _add_files(marks, root, "/events", clock)
    except OSError:
        return None
    return _stamp(marks)


def stamp_points(root: str, clock: Clock) -> Stamp | None:
    """Holds until the run gains or loses a point, a heartbeat goes on, or run.json is replaced."""
    marks: dict[str, int] = {}
    try:
        for name in _add_folder(marks, root, "", clock):
            if name == "journal" or (name == "heartbeats" and os.listdir(f"{root}/{name}")):
                _add_files(marks, root, f"/{name}", clock)
            elif name in TABLES:  # their files are put in place whole, by rename
                marks[f"/{name}"] = _timed_mark(f"{root}/{name}", clock)
    except OSError:
        return None
    return _stamp(marks)


class _TooRecentError(OSError):
    pass


def _stamp(marks: dict[str, int]) -> Stamp:
    return Stamp("\0".join(marks), hash(tuple(marks.values())))


def _add_files(marks: dict[str, int], root: str, folder: str, clock: Clock | None) -> None:
    for name in _add_folder(marks, root, folder, clock):
        if not name.startswith("."):
            marks[f"{folder}/{name}"] = _mark(f"{root}{folder}/{name}")


def _add_folder(marks: dict[str, int], root: str, folder: str, clock: Clock | None) -> list[str]:
    try:
        marks[folder] = _timed_mark(root + folder, clock)
    except _TooRecentError:
        names = os.listdir(root + folder)
        marks[folder + _LISTED] = hash(frozenset(names))
        return names
    return os.listdir(root + folder)


def _timed_mark(folder: str, clock: Clock | None) -> int:
    if clock is not None:
        found = os.stat(folder)
        if found.st_dev == clock.device and found.st_ctime_ns < clock.now_ns:
            return hash((found.st_ino, found.st_size, found.st_ctime_ns))
    raise _TooRecentError


def _mark(path: str) -> int:
    if path[-1] == _LISTED:
        return hash(frozenset(os.listdir(path)))
    found = os.stat(path)
    return hash((found.st_ino, found.st_size, found.st_ctime_ns))
