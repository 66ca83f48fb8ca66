"""A process's accesses to files: how a helper reports one, and which files are still open."""

import contextlib
import gc
import io
import json
import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from provtrack._autolog.files.folding import ancestors
from provtrack._format.sharing import make_folder
from provtrack._probes.tree import FileState, file_state

with contextlib.suppress(ImportError):  # without it, `require_posix` refuses to watch files
    import fcntl

# "may change" says that a file which was just read is open for update, as a database is.
# "gap" says that something was missed: `kind` is the kind of gap, and `name` is its message.
Action = Literal["read", "write", "append", "still open", "may change", "rename", "remove", "gap"]
AffectedPart = Literal["inputs", "outputs", "params", "metrics"]
# An input with this key in its metadata was read by a step of a shell script, for its own ends.
# The Python programs of that script do not inherit it.
READ_BY_STEP = "read_by"
# Under this key an artifact's metadata says why it is taken to be the run's, although none saw it.
INFERRED = "inferred"
_DESCRIPTORS = "/proc/self/fd"


class FileAccess(NamedTuple):
    action: Action
    path: str
    at_s: float  # by the monotonic clock, which all processes of a host share
    state: FileState | None = None  # the file's, just before the access
    kind: str = "file"
    name: str | None = None
    is_temporary: bool = False
    source: str | None = None  # of a rename
    kept_bytes: int = 0  # of a file that is appended to
    # The kernel told of it afterwards. Its thread is unknown, and nothing waits to change the file.
    is_observed: bool = False
    affects: Sequence[AffectedPart] = ()  # of a gap
    metadata: dict[str, str] | None = None  # of the artifact


def gap(
    kind: str,
    message: str,
    path: str = "",
    affects: Sequence[AffectedPart] = ("inputs", "outputs"),
) -> FileAccess:
    """Describe a gap as an access, so that it reaches the run as a helper's accesses do."""
    return FileAccess("gap", path, time.monotonic(), kind=kind, name=message, affects=affects)


def state_at(path: str) -> FileState | None:
    try:
        return file_state(os.stat(path))
    except (OSError, ValueError):
        return None


def report(spool: str, access: FileAccess) -> None:
    """Add an access to a spool. Once its owner has ended the folder is gone, and so is the need."""
    with contextlib.suppress(OSError), open(os.path.join(spool, str(os.getpid())), "ab") as file:
        file.write(json.dumps(access).encode() + b"\n")


class Spool:
    """The reports of a process's helpers, such as DataLoader workers: a file for each."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._is_open = False
        self._offsets: dict[str, int] = {}  # how much of each file has been read

    def open(self) -> None:
        if not self._is_open:
            self._is_open = True
            with contextlib.suppress(OSError):
                make_folder(Path(self._folder), parents=True)

    def take(self) -> list[FileAccess]:
        """Return the accesses that were reported since the last call, oldest first."""
        lines: list[bytes] = []
        if self._is_open:
            with contextlib.suppress(OSError):
                for name in os.listdir(self._folder):
                    lines += self._new_lines(name)
        accesses = []
        for line in lines:
            with contextlib.suppress(ValueError, TypeError):  # torn by a full disk
                access = FileAccess(*json.loads(line))
                if access.state is not None:  # JSON has made it a list
                    access = access._replace(state=(*access.state,))
                accesses.append(access)
        return sorted(accesses, key=lambda access: access.at_s)

    def close(self) -> None:
        if self._is_open:
            with contextlib.suppress(OSError):
                for name in os.listdir(self._folder):
                    os.unlink(os.path.join(self._folder, name))
                os.rmdir(self._folder)
                os.rmdir(os.path.dirname(self._folder))

    def _new_lines(self, name: str) -> list[bytes]:
        path, is_over = os.path.join(self._folder, name), _has_ended(name)
        with open(path, "rb") as file:
            start = self._offsets.pop(name, 0)
            file.seek(start)
            whole, newline, _ = file.read().rpartition(b"\n")
        if is_over:
            os.unlink(path)
        else:
            self._offsets[name] = start + len(whole + newline)
        return whole.splitlines()


def _has_ended(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError):
        return True
    return False


def open_for_writing() -> set[str]:
    """Return the real paths of the files that this process is writing. It needs /proc."""
    paths = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(_DESCRIPTORS):
            with contextlib.suppress(OSError):  # closed meanwhile
                if fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                    paths.add(os.readlink(f"{_DESCRIPTORS}/{name}"))
    return {path for path in paths if path.startswith("/")}


def flush_open_files(paths: Collection[str]) -> None:
    """Flush files that were never closed, which Python would do only after they were hashed."""
    wanted = {os.path.realpath(path) for path in paths}
    if wanted and any(not wanted.isdisjoint(ancestors(path)) for path in open_for_writing()):
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        for file in gc.get_objects():
            if type(file) in kinds:
                with contextlib.suppress(Exception):
                    if isinstance(file.name, str | bytes | os.PathLike) and file.writable():
                        file.flush()
