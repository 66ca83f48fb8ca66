"""One thing that a process did to a file, and how a helper process reports it to its rank."""

import contextlib
import json
import os
from typing import Literal, NamedTuple

from provtrack._probes.tree import FileState, file_state

Action = Literal["read", "write", "append", "still open", "rename", "remove"]
# So many files of one folder are no longer single inputs or outputs, but that folder.
MANY_FILES = 32


class FileAccess(NamedTuple):
    action: Action
    path: str
    at_s: float  # by the monotonic clock, which all processes of a host share
    state: FileState | None = None  # just before
    kind: str = "file"
    name: str | None = None
    is_temporary: bool = False
    source: str | None = None  # of a rename
    kept_bytes: int = 0  # of a file that is appended to


def state_at(path: str) -> FileState | None:
    try:
        return file_state(os.stat(path))
    except (OSError, ValueError):
        return None


def report(spool: str, access: FileAccess) -> None:
    """The folder is gone once its owner has ended, and then nobody is left to tell."""
    with contextlib.suppress(OSError), open(os.path.join(spool, str(os.getpid())), "ab") as file:
        file.write(json.dumps(access).encode() + b"\n")


class Spool:
    """The reports of a process's helpers, such as DataLoader workers: a file for each."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._read: dict[str, int] | None = None

    def open(self) -> None:
        if self._read is None:
            self._read = {}
            with contextlib.suppress(OSError):
                os.makedirs(self._folder, exist_ok=True)

    def take(self) -> list[FileAccess]:
        lines: list[bytes] = []
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder) if self._read is not None else ():
                lines += self._new_lines(name)
        found = []
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # torn by a full disk
                access = FileAccess(*json.loads(line))
                found.append(access._replace(state=access.state and (*access.state,)))
        return sorted(found, key=lambda access: access.at_s)

    def close(self) -> None:
        if self._read is not None:
            with contextlib.suppress(OSError):
                for name in os.listdir(self._folder):
                    os.unlink(os.path.join(self._folder, name))
                os.rmdir(self._folder)
                os.rmdir(os.path.dirname(self._folder))

    def _new_lines(self, name: str) -> list[bytes]:
        assert self._read is not None
        path, is_over = os.path.join(self._folder, name), _has_ended(name)
        with open(path, "rb") as file:
            file.seek(start := self._read.pop(name, 0))
            whole, newline, _ = file.read().rpartition(b"\n")
        if is_over:
            os.unlink(path)
        else:
            self._read[name] = start + len(whole + newline)
        return whole.splitlines()


def _has_ended(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError):
        return True
    return False
