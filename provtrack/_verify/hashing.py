"""Digests of files, each read once however many runs refer to it."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from provtrack._format.paths import StorePaths
from provtrack._probes.tree import FileState, file_state


class Hasher:
    def __init__(self, on_bytes: Callable[[int], None]) -> None:
        self.on_bytes = on_bytes
        self._known: dict[tuple[str, FileState], str] = {}

    def file(self, path: str | Path) -> str:
        """Raises OSError, also for a pipe or a device, which might never end."""
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", os.fspath(path))
        if (key := (os.fspath(path), file_state(status))) not in self._known:
            digest = hashlib.sha256()
            with open(path, "rb") as file:
                while chunk := file.read(1 << 20):
                    digest.update(chunk)
                    self.on_bytes(len(chunk))
            self._known[key] = digest.hexdigest()
        return self._known[key]

    def matches(self, path: str | Path, sha256: str) -> bool:
        try:
            return self.file(path) == sha256
        except (OSError, ValueError):
            return False

    def intact_object(self, store: StorePaths, sha256: str) -> Path | None:
        return next((path for path in store.places_of(sha256) if self.matches(path, sha256)), None)
