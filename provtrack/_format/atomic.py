"""Publishing a file so that a reader, even on NFS, sees all of it or none of it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from provtrack._format.sharing import share


def temporary_in(directory: Path) -> Path:
    """Make up an unused name. Its leading dot hides it from pandas, Spark and `names_in`."""
    return directory / f".{os.urandom(8).hex()}.tmp"


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write; then sync that file and rename it to `path`."""
    temporary = temporary_in(path.parent)
    try:
        yield temporary
        sync(temporary)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    sync_directory(path.parent)


def write_atomically(path: Path, data: bytes | bytearray) -> None:
    """Publish a file of a store."""
    with publishing(path) as temporary:
        temporary.write_bytes(data)
        share(temporary)


def write_unsynced(path: Path, data: bytes) -> None:
    """Publish a file of a store that a power cut may take, without waiting for the disk."""
    temporary = temporary_in(path.parent)
    try:
        temporary.write_bytes(data)
        share(temporary)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Return once the file's content is on disk."""
    # Windows syncs only a file that is open for writing.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_directory(path: Path) -> None:
    # Windows and some network and FUSE filesystems refuse this; their names are durable without it.
    with contextlib.suppress(OSError):
        sync(path)
