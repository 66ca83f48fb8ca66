"""Finds and hashes the files of a run's inputs and outputs, for `verify` and `reproduce`."""

import errno
import hashlib
import os
import posixpath
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from provtrack._errors import StoreError
from provtrack._format import packs
from provtrack._format.paths import StorePaths
from provtrack._format.text import unescape
from provtrack._probes.tree import FileState, file_state
from provtrack._storage.artifacts import ArtifactPart, read_artifacts
from provtrack._storage.objects import members_of
from provtrack._storage.run import RunRecord


def parts_of(record: RunRecord) -> list[ArtifactPart]:
    """Return each rank's part of each of the run's artifacts, oldest first."""
    return [part for artifact in read_artifacts(record) for part in artifact.parts]


def local_path(recorded: str | None) -> str | None:
    """Normalise a recorded path. Return None for a URL, a described dataset and the like."""
    if recorded is None or not recorded.startswith("/") or "\0" in recorded:
        return None
    return joined("/", unescape(recorded))


def joined(folder: str, name: str) -> str:
    """Join two paths without looking at the disk. No number of `..` climbs past the root."""
    return posixpath.normpath("/" + f"{folder}/{name}".lstrip("/"))


def files_of(store: StorePaths, part: ArtifactPart) -> dict[str, str] | None:
    """Return the digests of a part's files by path, or None without a path, digest or manifest."""
    path, content = local_path(part.event.path), part.content
    if path is None or content is None:
        return None
    if content.n_files is None:
        return {path: content.sha256}
    try:
        return {joined(path, member.path): member.sha256 for member in members_of(store, content)}
    except StoreError:
        return None


class Hasher:
    """Hashes files, and reads each one once however many runs refer to it."""

    def __init__(self, on_bytes: Callable[[int], None]) -> None:
        self.on_bytes = on_bytes
        self._digests: dict[tuple[str, FileState], str] = {}

    def file(self, path: str | Path) -> str:
        """Return a file's SHA-256. A pipe or a device, which might never end, raises OSError."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
        key = os.fspath(path), file_state(status)
        if key not in self._digests:
            with open(path, "rb") as file:
                self._digests[key] = self._stream(file)
        return self._digests[key]

    def record_file(self, path: Path) -> str:
        """Return the SHA-256 of one of a run's own files, which may be packed."""
        try:
            return self.file(path)
        except FileNotFoundError:
            with packs.open_file(path) as file:
                return self._stream(file)

    def _stream(self, file: BinaryIO) -> str:
        digest = hashlib.sha256()
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
            self.on_bytes(len(chunk))
        return digest.hexdigest()

    def matches(self, path: str | Path, sha256: str) -> bool:
        try:
            return self.file(path) == sha256
        except (OSError, ValueError):
            return False

    def intact_object(self, store: StorePaths, sha256: str) -> Path | None:
        """Return the store's copy of these bytes, unless it is missing or damaged."""
        store.fetch_object(sha256)
        return next((path for path in store.places_of(sha256) if self.matches(path, sha256)), None)
