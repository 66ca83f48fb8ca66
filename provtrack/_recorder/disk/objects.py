"""Hashes files, and copies them into the store under their digest."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from provtrack._format.atomic import temporary_in
from provtrack._format.paths import StorePaths
from provtrack._format.sharing import make_folder, share
from provtrack._recorder.disk.cloning import clone_range
from provtrack._recorder.disk.digester import Digester

QUICKLY_HASHED_BYTES = 8 << 20
BLOCK_BYTES = 1 << 20
# A clone first writes the range to disk. In steps, that shows progress and overlaps with hashing.
_CLONE_BYTES = 8 * BLOCK_BYTES
# Objects are read-only, except on Windows, where such a file can be neither synced nor removed.
_MODE = 0o666 if os.name == "nt" else 0o444
Progress = Callable[[], None]  # called after each block; it may raise to abandon the work


def read_blocks(source: BinaryIO) -> Iterator[bytes]:
    return iter(functools.partial(source.read, BLOCK_BYTES), b"")


def digest_stream(source: BinaryIO, progress: Progress) -> tuple[str, int]:
    """Return the digest and size of exactly the bytes that were read."""
    return _digest(read_blocks(source), progress)


def _digest(
    blocks: Iterable[bytes], progress: Progress, *uses: Callable[[bytes], object]
) -> tuple[str, int]:
    """Hash the blocks, and meanwhile hand each to all the `uses`."""
    with Digester() as digester:
        for block in blocks:
            digester.add(block)
            for use in uses:
                use(block)
            progress()
        return digester.result()


def _cloned_blocks(source: BinaryIO, target: BinaryIO, read_from: BinaryIO) -> Iterator[bytes]:
    """Clone as much as the filesystem will, copy the rest, and yield all the bytes.

    What was cloned is then read from one of the two files.
    """
    offset, size = 0, os.fstat(source.fileno()).st_size
    while offset + _CLONE_BYTES <= size and clone_range(source, target, offset, _CLONE_BYTES):
        for start in range(offset, offset + _CLONE_BYTES, BLOCK_BYTES):
            yield os.pread(read_from.fileno(), BLOCK_BYTES, start)
        offset += _CLONE_BYTES
    source.seek(offset)
    target.seek(offset)
    for block in read_blocks(source):
        yield block
        target.write(block)
    if os.fstat(target.fileno()).st_size > target.tell():  # a clone failed halfway
        target.truncate()


class Objects:
    """Adds files to a store's `objects` folder."""

    def __init__(self, store: StorePaths, sync_later: Callable[[Path], None]) -> None:
        self._store = store
        self._sync_later = sync_later
        self._found: dict[str, bytes] = {}  # what `put_bytes` found there, until it is secured

    def put(self, source: BinaryIO, progress: Progress) -> tuple[str, int]:
        """Store the stream's bytes, once however often they are put."""
        return self._add(lambda target: _digest(read_blocks(source), progress, target.write))

    def put_file(
        self,
        source: BinaryIO,
        progress: Progress,
        inspect: Callable[[bytes], None],
        is_unchanged: Callable[[], bool] | None,
    ) -> tuple[str, int]:
        """Store a whole file, as a clone where the filesystem can. The digest is the stored bytes'.

        Args:
            inspect: Is shown all the bytes that are stored.
            is_unchanged: Tells for certain whether the file is as it was before the call. A clone
                must be read from the disk, so with this the source is read in its place, which is
                often still in memory.
        """

        def fill(target: BinaryIO) -> tuple[str, int]:
            blocks = _cloned_blocks(source, target, source if is_unchanged else target)
            digest = _digest(blocks, progress, inspect)
            if is_unchanged is None or is_unchanged():
                return digest
            target.seek(0)
            return _digest(read_blocks(target), progress, inspect)

        return self._add(fill)

    def has(self, sha256: str, size: int) -> bool:
        """Return whether the object is in the store, once it is taken back from the trash."""
        target = self._store.object(sha256)
        if not _has_size(target, size):
            self.secure([sha256])
        return _has_size(target, size)

    def put_bytes(self, data: bytes) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        if _has_size(self._store.object(sha256), len(data)):
            self._found[sha256] = data
        else:
            self._add(lambda target: (sha256, target.write(data)))
        return sha256

    def secure(self, digests: list[str]) -> None:
        """Take back from the trash what `gc` moved before it could see the reference.

        Call it after the event that refers to these objects is on disk.
        """
        has_trash = self._store.trash.is_dir()
        for sha256 in digests:
            data = self._found.pop(sha256, None)
            if has_trash:
                with contextlib.suppress(FileNotFoundError):
                    os.replace(self._store.trashed_object(sha256), self._store.object(sha256))
                # A run with `keep=` may have purged it since. It waits only for saves under way.
                if data is not None and not self._store.object(sha256).exists():
                    self.put_bytes(data)

    def _add(self, fill: Callable[[BinaryIO], tuple[str, int]]) -> tuple[str, int]:
        """Have a new file filled, and keep it under the digest that `fill` returns."""
        folder = self._store.objects
        make_folder(folder)
        temporary = temporary_in(folder)
        try:
            with open(temporary, "x+b", opener=functools.partial(os.open, mode=_MODE)) as file:
                sha256, size = fill(file)
            target = self._store.object(sha256)
            if not _has_size(target, size):
                make_folder(target.parent)
                share(temporary)
                os.replace(temporary, target)
                self._sync_later(target)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
        return sha256, size


def _has_size(path: Path, size: int) -> bool:
    try:
        return path.stat().st_size == size
    except FileNotFoundError:
        return False
