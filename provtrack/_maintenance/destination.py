"""What a sync needs of its destination, and the destination that is a folder."""

import contextlib
import hashlib
import io
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar, cast

from provtrack._format import packs
from provtrack._format.atomic import publishing, write_atomically
from provtrack._format.paths import RunPaths, StorePaths, WriterId
from provtrack._format.sharing import make_folder, share
from provtrack._maintenance import packing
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

    def copy_packs(self, source: RunRecord, target: RunPaths) -> None:
        """Copy a new run's packs whole, where that is possible. It only saves time and inodes."""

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
        with packs.open_file(path):  # This fails before any folder is made for it.
            make_folder(to.parent, parents=True)
        with publishing(to) as temporary:
            is_read_only = _copy_content(path, temporary)
            if sha256 is not None and file_digest(temporary) != sha256:
                raise UncopyableFileError("does not match its digest")
            share(temporary)
            if is_read_only:
                temporary.chmod(temporary.stat().st_mode & 0o444)
            self._count(temporary.stat().st_size)

    def copy_packs(self, source: RunRecord, target: RunPaths) -> None:
        names = packs.pack_names(source.paths.root)
        if not names or target.writers() or not _is_packed_whole(source):
            return
        self.paths.mark_as_packed()
        make_folder(target.events, parents=True)
        with contextlib.suppress(FileNotFoundError):  # `compact` has merged it meanwhile
            for name in names:
                self.copy(source.paths.packs / name, target.packs / name, None)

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
        if packs.pack_names(source.root):
            packing.pack(target)

    def _count(self, size_bytes: int) -> None:
        self.files += 1
        self.size_bytes += size_bytes
        self._on_bytes(size_bytes)


def _is_packed_whole(record: RunRecord) -> bool:
    """Tell whether the packed writers' points are intact, and none is left outside the packs."""
    packed = packs.contents(record.paths.root)
    events = packed.get("events", {})
    if any(f"{segment.writer}.jsonl" in events for segment in record.journals):
        return False
    for segment, event in record.compacted.items():
        if f"{segment.writer}.jsonl" not in events and f"{event.writer}.jsonl" not in events:
            continue
        for table, sha256 in event.tables.items():
            path = record.paths.table_file(table, segment)
            if path.name not in packed.get(table, ()) or not matches_digest(path, sha256):
                return False
    return True


def _copy_content(path: Path, to: Path) -> bool:
    """Copy a file, loose or packed. Return whether it is read-only, as its copy should be."""
    try:
        shutil.copyfile(path, to)
        return not path.stat().st_mode & 0o222
    except FileNotFoundError:
        with packs.open_file(path) as source, open(to, "wb") as target:
            shutil.copyfileobj(source, target)
        return False


def matches_digest(path: Path, sha256: str) -> bool:
    with packs.open_file(path) as file:
        return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest() == sha256


def has_stopped(paths: RunPaths) -> bool:
    record = RunRecord(paths)
    return bool(record.attempts) and record.status != "running"


def size_of(path: Path) -> int:
    """Return the file's size, or -1 if it is not there."""
    try:
        return packs.size(path)
    except FileNotFoundError:
        return -1
