"""A mirror's files. One that is not fetched has its name, size and time, but no blocks."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from provtrack._storage.s3.bucket import KeyVersion

# Holds lists of the writers whose first upload is not complete. It sorts before their files.
PENDING = "_pending"
# These are read with no fetch, so they are never placeholders. They appear in this order.
COPIED = (PENDING, "heartbeats", "events", "run.json")
# Windows has no file modes, so there half a second added to its time marks a placeholder.
HAS_FILE_MODES = os.name != "nt"


def is_placeholder(status: os.stat_result) -> bool:
    return not stat.S_IMODE(status.st_mode) if HAS_FILE_MODES else status.st_mtime % 1 != 0


def status_of(path: str | Path) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def version_of(status: os.stat_result) -> KeyVersion:
    return KeyVersion(status.st_size, int(status.st_mtime))


def save(path: Path, chunks: Iterable[bytes | bytearray] | None, stamp: KeyVersion) -> None:
    """Write a file of the mirror, or a placeholder if there are no chunks."""
    with open(path, "wb") as file:
        if chunks is None:
            file.truncate(stamp.size_bytes)
        else:
            file.writelines(chunks)
    modified_s = stamp.modified_s + (0.5 if chunks is None and not HAS_FILE_MODES else 0)
    os.utime(path, (modified_s, modified_s))
    if HAS_FILE_MODES:
        path.chmod(0 if chunks is None else 0o600)


def protect(path: Path) -> None:
    if HAS_FILE_MODES:
        path.chmod(0o400)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    with open(path, "wb") as file:
        # Windows has no fcntl, and Lustre may be mounted without locks.
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield
