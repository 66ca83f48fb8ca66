"""Finds the files that a process holds open. This works for any folder, but misses brief opens."""

import os
import re
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from provtrack._autolog.files.native import processes
from provtrack._autolog.files.native.folders import WatchedFolders
from provtrack._autolog.files.paths import PathClassifier, is_within

# Outside the watched folders, these hold the files of drivers, name services and launchers.
_SYSTEM = re.compile(
    r"/(nix|snap|var/(lib|log|spool))/|/opt/.*/(lib\w*|share)/|/(tmp|dev/shm)/[^/]*$"
    r"|.*/(ompi|openmpi|pmix|prte)[-._][^/]*/"
)
_TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


class HeldFile(NamedTuple):
    path: str
    is_read: bool
    is_writable: bool
    is_changed: bool


class HeldFiles:
    def __init__(self, classifier: PathClassifier, folders: WatchedFolders) -> None:
        self._classifier, self._folders = classifier, folders
        self._began_ns = time.time_ns()
        self._last: dict[int, set[str]] = {}  # what each process held when it was last seen

    def new_in(self, pid: int, *, with_mapped: bool) -> Iterator[HeldFile]:
        """Yield the files that the process has come to hold since it was last asked about."""
        holds = processes.open_files(pid)
        known = self._last.get(pid, set())
        if with_mapped:
            holds = processes.mapped_files(pid) | holds
        if len(self._last) > 1000:
            self._last = {os.getpid(): self._last.get(os.getpid(), set())}
        self._last[pid] = set(holds) if with_mapped else known | holds.keys()
        for path in holds.keys() - known:
            file = self._describe(path, holds[path])
            if file is not None:
                yield file

    def pass_over(self, pid: int) -> None:
        """Take what a forked child holds now as its parent's business."""
        self._last[pid] = {*processes.open_files(pid), *processes.mapped_files(pid)}

    def _describe(self, path: str, hold: processes.Hold) -> HeldFile | None:
        if self._classifier.is_ignored(path):
            return None
        if os.path.dirname(path) not in self._folders:
            folders = (*_TEMPORARY_FOLDERS, os.environ.get("TMPDIR") or "/tmp")
            is_temporary = any(is_within(path, folder) for folder in folders)
            if _SYSTEM.match(path) or (is_temporary and hold.can_write):
                return None
        try:
            status = os.stat(path)
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if not hold.can_write:
            return HeldFile(path, hold.can_read, is_writable=False, is_changed=False)
        is_changed = not hold.can_read or status.st_mtime_ns >= self._began_ns
        is_read = not is_changed and status.st_size > 0
        return HeldFile(path, is_read, is_writable=True, is_changed=is_changed)
