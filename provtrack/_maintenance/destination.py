"""What a sync needs of its destination, and the destination that is a folder."""

import contextlib
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

from provtrack._format.atomic import publishing, write_atomically
from provtrack._format.paths import RunPaths, StorePaths, WriterId
from provtrack._format.sharing import make_folder, share
from provtrack._prov.derived_files import write_derived
from provtrack._storage import liveness
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.objects import file_digest
from provtrack._storage.run import RunRecord
from provtrack._storage.writers import WriterLog

T = TypeVar("T")


class UncopyableFileError(Exception):
    """A file cannot be copied. The message is the rest of a sentence that begins with its name."""


class Destination(Protocol):
    """A store that is read through `paths` and changed by these methods. Files appear whole."""

    files: int
    size_bytes: int

    @property
    def paths(self) -> StorePaths: ...

    def run_all(self, job: Callable[[T], object], items: Iterable[T]) -> None:
        """Do jobs whose order does not matter."""

    def adding_writers(
        self, target: RunPaths, writers: set[WriterId]
    ) -> AbstractContextManager[None]:
        """Return the context in which these writers' files are copied."""

    def write(self, to: Path, data: bytes) -> None: ...

    def copy(self, path: Path, to: Path, sha256: str | None) -> None: ...

    def remove(self, to: Path) -> None: ...

    def copy_heartbeat(self, writer: WriterLog, path: Path, to: Path) -> None:
        """Pass on the heartbeat of a writer that has not ended."""

    def finish(self, source: RunPaths, target: RunPaths) -> None:
        """Bring the derived files up to date, unless the run is live."""


class FolderDestination:
    """A store on disk as the destination of a sync."""

    def __init__(self, paths: StorePaths, on_bytes: Callable[[int], None]) -> None:
        paths.create()
        self.paths, self._on_bytes = paths, on_bytes
        self.files = self.size_bytes = 0

    def run_all(self, job: Callable[[T], object], items: Iterable[T]) -> None:
        for item in items:
            job(item)

    def adding_writers(
        self, target: RunPaths, writers: set[WriterId]
    ) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def write(self, to: Path, data: bytes) -> None:
        make_folder(to.parent, parents=True)
        write_atomically(to, data)
        self._count(len(data))

    def copy(self, path: Path, to: Path, sha256: str | None) -> None:
        with open(path, "rb"):  # This fails before any folder is made for it.
            mode = path.stat().st_mode
        make_folder(to.parent, parents=True)
        with publishing(to) as temporary:
            shutil.copyfile(path, temporary)
            if sha256 is not None and file_digest(temporary) != sha256:
                raise UncopyableFileError("does not match its digest")
            share(temporary)
            if not mode & 0o222:  # A read-only file stays read-only.
                temporary.chmod(temporary.stat().st_mode & 0o444)
            self._count(temporary.stat().st_size)

    def remove(self, to: Path) -> None:
        to.unlink(missing_ok=True)

    def copy_heartbeat(self, writer: WriterLog, path: Path, to: Path) -> None:
        beat, known = liveness.last_heartbeat(path), liveness.last_heartbeat(to)
        if beat is not None and (known is None or beat > known):
            with contextlib.suppress(FileNotFoundError):
                self.copy(path, to, None)

    def finish(self, source: RunPaths, target: RunPaths) -> None:
        # Derived files are never copied, since the source's may describe only its own ranks.
        is_stale = cached_summary(target) is None or not target.provenance.exists()
        if is_stale and has_stopped(target):
            write_derived(target)

    def _count(self, size_bytes: int) -> None:
        self.files += 1
        self.size_bytes += size_bytes
        self._on_bytes(size_bytes)


def has_stopped(paths: RunPaths) -> bool:
    record = RunRecord(paths)
    return bool(record.attempts) and record.status != "running"


def size_of(path: Path) -> int:
    """Return the file's size, or -1 if it is not there."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return -1
