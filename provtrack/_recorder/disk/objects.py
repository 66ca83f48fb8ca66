"""Hashes files, and copies them into the store under their digest."""

import contextlib
import functools
import hashlib
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from provtrack._format.atomic import temporary_in
from provtrack._format.paths import StorePaths
from provtrack._format.sharing import make_folder, share

_CHUNK_BYTES = 1 << 20
# Objects are read-only, except on Windows, where such a file can be neither synced nor removed.
_MODE = 0o666 if os.name == "nt" else 0o444
Progress = Callable[[], None]  # called after each chunk; it may raise to abandon the work


def digest_stream(
    source: BinaryIO, progress: Progress, copy_to: BinaryIO | None = None
) -> tuple[str, int]:
    """Return the digest and size of exactly the bytes that were read, and copied."""
    digest, size = hashlib.sha256(), 0
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        size += len(chunk)
        if copy_to is not None:
            copy_to.write(chunk)
        progress()
    return digest.hexdigest(), size


class Objects:
    """Adds files to a store's `objects` folder."""

    def __init__(self, store: StorePaths, sync_later: Callable[[Path], None]) -> None:
        self._store = store
        self._sync_later = sync_later

    def put(self, source: BinaryIO, progress: Progress) -> tuple[str, int]:
        """Store the stream's bytes, once however often they are put."""
        make_folder(self._store.objects)
        temporary = temporary_in(self._store.objects)
        try:
            with open(temporary, "xb", opener=functools.partial(os.open, mode=_MODE)) as file:
                sha256, size = digest_stream(source, progress, file)
            if not self._is_stored(sha256, size):
                target = self._store.object(sha256)
                make_folder(target.parent)
                share(temporary)
                os.replace(temporary, target)
                self._sync_later(target)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()
        return sha256, size

    def put_bytes(self, data: bytes) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        if not self._is_stored(sha256, len(data)):
            self.put(io.BytesIO(data), lambda: None)
        return sha256

    def secure(self, digests: list[str]) -> None:
        """Take back from the trash what `gc` moved before it could see the reference.

        Call it after the event that refers to these objects is on disk.
        """
        if not self._store.trash.is_dir():
            return
        for sha256 in digests:
            with contextlib.suppress(FileNotFoundError):
                os.replace(self._store.trashed_object(sha256), self._store.object(sha256))

    def _is_stored(self, sha256: str, size: int) -> bool:
        try:
            return self._store.object(sha256).stat().st_size == size
        except FileNotFoundError:
            return False
