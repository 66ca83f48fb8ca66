"""What the followed processes of one command, on one host, tell each other.

Every process gets the events that the others cause. So each says that it is followed, and which
files it has accounted for. They append to a file in the first process's memory, which leaves
nothing behind however that process ends.
"""

import contextlib
import json
import os
from collections.abc import MutableMapping
from typing import Literal

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.native.notify import memory_file

VARIABLE = "PROVTRACK_FILE_CLAIMS"
_MAX_BYTES = 32 << 20  # past this nothing is claimed, which can only add gaps

Use = Literal["read", "write"]
# A process is "followed" if it has the audit hook, and "listens" if it sees its native opens too.
Standing = Literal["followed", "listens"]


class Claims:
    def __init__(self) -> None:
        self.pid = os.getpid()  # a forked child keeps its parent's, so that it repeats no claim
        self.standings: dict[int, Standing] = {}
        self.full_folders: dict[str, int] = {}  # each stands for its files, in this process
        self._excluded: set[str] = set()  # paths that are on record in another way, or never
        self._temporary: set[str] = set()  # what `tempfile` has made
        self.unfollowed: list[list[str]] = []  # commands, which `sitecustomize` appends
        self.git_times_s: list[float] = []
        self._claimants: dict[tuple[str, str], set[int]] = {}  # by use and path
        self._offset = 0
        self._descriptor = _join(os.environ.get(VARIABLE, ""))
        self.is_first = self._descriptor < 0
        if self.is_first:
            with contextlib.suppress(OSError):
                self._descriptor = _create()
        self._identity = _identity(self._descriptor)

    def send(self, environment: MutableMapping[str, str]) -> None:
        """Let the processes that start with this environment join."""
        if self.is_first and self._identity:
            environment[VARIABLE] = f"{self._identity} /proc/{self.pid}/fd/{self._descriptor}"

    def announce(self, standing: Standing) -> None:
        self._append("standing", os.getpid(), standing)

    def claim(self, use: Use, path: str) -> None:
        if self.pid not in self._claimants.get((use, path), ()):
            self.refresh()
            claimants = self._claimants.setdefault((use, path), set())
            if self.pid not in claimants and self._offset < _MAX_BYTES:
                claimants.add(self.pid)
                self._append(use, self.pid, path)

    def claim_folder(self, folder: str) -> None:
        if self._offset < _MAX_BYTES:
            self._append("folder", self.pid, folder)

    def exclude(self, path: str) -> None:
        self._excluded.add(path)
        self._append("excluded", self.pid, path)

    def note_temporary(self, path: str) -> None:
        if self._offset < _MAX_BYTES:
            self._append("temporary", self.pid, path)

    def is_temporary(self, path: str) -> bool:
        self.refresh()
        return bool(self._temporary) and not self._temporary.isdisjoint(ancestors(path))

    def note_git(self, at_s: float) -> None:
        self._append("git", self.pid, at_s)

    def claimants(self, use: Use, path: str) -> set[int]:
        """Return the processes that have accounted for this use, as of the last `refresh`."""
        claimants = self._claimants.get((use, path), set())
        if use == "read" and self.full_folders:
            above = self.full_folders.keys() & ancestors(path)
            return claimants | {self.full_folders[folder] for folder in above}
        return claimants

    def is_claimed(self, path: str) -> bool:
        self.refresh()
        return bool(self.claimants("read", path) or self.claimants("write", path))

    def is_claimed_by_another(self, path: str) -> bool:
        """Whether another process has accounted for writing this file."""
        return bool(self.claimants("write", path) - {self.pid})

    def is_excluded(self, path: str) -> bool:
        return bool(self._excluded) and not self._excluded.isdisjoint(ancestors(path))

    def refresh(self) -> None:
        size = self._size()
        if size <= self._offset:
            return
        text = os.pread(self._descriptor, size - self._offset, self._offset)
        whole, newline, _ = text.rpartition(b"\n")
        self._offset += len(whole + newline)
        for kind, pid, value in map(json.loads, whole.splitlines()):
            if kind == "standing":
                self.standings[pid] = value
            elif kind == "folder":
                self.full_folders[value] = pid
            elif kind == "excluded":
                self._excluded.add(value)
            elif kind == "temporary":
                self._temporary.add(value)
            elif kind == "unfollowed":
                self.unfollowed.append(value)
            elif kind == "git":
                self.git_times_s = [*self.git_times_s[-1000:], value]
            else:
                self._claimants.setdefault((kind, value), set()).add(pid)

    def close(self) -> None:
        if self._size() >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _append(self, kind: str, pid: int, value: object) -> None:
        if self._size() >= 0:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, json.dumps([kind, pid, value]).encode() + b"\n")

    def _size(self) -> int:
        """Return -1 if there is no file: a script may close a descriptor, and reuse its number."""
        try:
            status = os.fstat(self._descriptor)
        except OSError:
            return -1
        return status.st_size if _identity_of(status) == self._identity else -1


def _create() -> int:
    plain = memory_file()
    try:
        return os.open(f"/proc/self/fd/{plain}", os.O_RDWR | os.O_APPEND)
    finally:
        os.close(plain)


def _join(address: str) -> int:
    """Open the first process's file. On another host its path leads to nothing, or elsewhere."""
    identity, _, path = address.partition(" ")
    with contextlib.suppress(OSError):
        is_ours = os.readlink(path).startswith("/memfd:provtrack")
        if is_ours and _identity_of(os.stat(path)) == identity:
            return os.open(path, os.O_RDWR | os.O_APPEND)
    return -1


def _identity(descriptor: int) -> str:
    return _identity_of(os.fstat(descriptor)) if descriptor >= 0 else ""


def _identity_of(status: os.stat_result) -> str:
    return f"{status.st_dev}:{status.st_ino}"
