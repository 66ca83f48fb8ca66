"""A store in S3 as the destination of a sync."""

import contextlib
import io
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, TypeVar

from provtrack._format import packs
from provtrack._format.paths import MARKER, RunPaths, WriterId, names_in, stable_hex
from provtrack._maintenance.destination import (
    UncopyableFileError,
    has_stopped,
    matches_digest,
    size_of,
)
from provtrack._prov.derived_files import write_derived
from provtrack._storage import liveness
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._storage.s3.address import Address
from provtrack._storage.s3.bucket import MAX_BYTES, Bucket, KeyVersion, in_parallel
from provtrack._storage.s3.mirror import Mirror
from provtrack._storage.s3.paths import MirrorPaths, has_store
from provtrack._storage.s3.placeholders import PENDING
from provtrack._storage.writers import WriterLog

T = TypeVar("T")


class BucketDestination:
    """Uploads to a bucket. It lists the bucket once, and notes its own changes in a mirror."""

    def __init__(self, url: str, on_bytes: Callable[[int], None], *, all_runs: bool) -> None:
        self._bucket, self._on_bytes = Bucket(Address.parse(url)), on_bytes
        if not has_store(self._bucket):
            self._bucket.write("store.json", io.BytesIO(MARKER), lambda size_bytes: None)
        self._mirror = Mirror(self._bucket, for_upload=True)
        self.paths = MirrorPaths.of(self._mirror, math.inf)
        self.paths.refresh_objects()
        if all_runs:
            self.paths.refresh()
        self.files = self.size_bytes = self._files_before_run = 0
        self._count_lock, self._stopped = threading.Lock(), threading.Event()

    def run_all(self, job: Callable[[T], object], items: Iterable[T]) -> None:
        in_parallel(job, items, self._stopped.set)

    @contextlib.contextmanager
    def adding_writers(self, target: RunPaths, writers: set[WriterId]) -> Iterator[None]:
        """Hide new writers until all are there, since one rank alone could pass for the run."""
        self._files_before_run = self.files
        folder = target.root / PENDING
        new_writers = sorted(map(str, writers - target.writers()))
        if new_writers:
            self._put(folder / stable_hex(16, new_writers), "\n".join(new_writers).encode())
        yield
        # This also removes the lists of an interrupted sync, but not those of another machine.
        uploaded = set(map(str, writers))
        for name in names_in(folder):
            if uploaded.issuperset((folder / name).read_text(errors="replace").split()):
                self.remove(folder / name)

    def write(self, to: Path, data: bytes) -> None:
        self._put(to, data, self._count_bytes)
        self._count_file()

    def copy(self, path: Path, to: Path, sha256: str | None) -> None:
        size_bytes = packs.size(path)
        if size_bytes > MAX_BYTES:
            raise UncopyableFileError(f"is over the {MAX_BYTES >> 30} GiB that pyarrow can upload")
        # The digest is checked first, since an upload cannot be taken back unseen.
        if sha256 is not None and not matches_digest(path, sha256):
            raise UncopyableFileError("does not match its digest")
        with packs.open_file(path) as file:
            self._send(to, file, self._count_bytes)
        self._mirror.note(to, KeyVersion(size_bytes, int(time.time())), None)
        self._count_file()

    def copy_packs(self, source: RunRecord, target: RunPaths) -> None:
        """A bucket has no quota of files, and loose ones let a query fetch only what it needs."""

    def remove(self, to: Path) -> None:
        self._bucket.delete(self._mirror.key(to))
        to.unlink(missing_ok=True)

    def copy_heartbeat(self, writer: WriterLog, path: Path, to: Path) -> None:
        last_seen = liveness.last_heartbeat(path) or writer.last_seen
        if last_seen is None:
            return
        beat = datetime.fromtimestamp(int(last_seen.timestamp()), UTC)
        known = liveness.last_heartbeat(to)
        if known is not None and beat < known:
            return
        if writer.is_running or beat != known or liveness.has_lease(to):
            self._put(to, liveness.encode_lease(beat, is_running=writer.is_running))

    def finish(self, source: RunPaths, target: RunPaths) -> None:
        if self.files > self._files_before_run:
            # Another machine may have sent its last rank since the listing.
            target.refresh(force=True)
        if _has_derived_files(target) or names_in(target.root / PENDING) or not has_stopped(target):
            return
        if _has_derived_files(source) and fingerprint(source) == fingerprint(target):
            origin = source
        else:
            write_derived(target)
            origin = target
        provenance, summary = origin.read_bytes(origin.provenance), origin.summary.read_bytes()
        # run.json goes last, so that its fingerprint vouches for both files.
        self._put(target.provenance, provenance)
        self._put(target.summary, summary)

    def _put(
        self, to: Path, data: bytes, on_bytes: Callable[[int], None] = lambda size_bytes: None
    ) -> None:
        """Upload a file that the next sync will read, and keep its content in the mirror."""
        self._send(to, io.BytesIO(data), on_bytes)
        stamp = self._bucket.stamp(self._mirror.key(to))
        self._mirror.note(to, KeyVersion(len(data), stamp.modified_s if stamp else 0), data)

    def _send(self, to: Path, source: BinaryIO, on_bytes: Callable[[int], None]) -> None:
        self._raise_if_cancelled()
        self._bucket.write(self._mirror.key(to), source, on_bytes)

    def _count_bytes(self, size_bytes: int) -> None:
        self._raise_if_cancelled()
        with self._count_lock:
            self.size_bytes += size_bytes
            self._on_bytes(size_bytes)

    def _count_file(self) -> None:
        with self._count_lock:
            self.files += 1

    def _raise_if_cancelled(self) -> None:
        # Ctrl-C reaches only the main thread, which must not wait for a whole checkpoint.
        if self._stopped.is_set():
            raise CancelledError


def _has_derived_files(paths: RunPaths) -> bool:
    """Tell whether both derived files are current, and not from two machines that raced."""
    summary = cached_summary(paths)
    if summary is None:
        return False
    size_bytes = size_of(paths.provenance)
    checksum = (summary.checksums or {}).get(paths.provenance.name)
    return size_bytes > 0 if checksum is None else size_bytes == checksum.size_bytes
