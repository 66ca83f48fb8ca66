"""A store in S3 as the receiving end of a sync."""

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

from provtrack._format.paths import MARKER, RunPaths, WriterId, names_in, stable_hex
from provtrack._maintenance.destination import RefusedError, has_stopped, size_of
from provtrack._prov.derived_files import write_derived
from provtrack._storage import liveness
from provtrack._storage.catalog.cached import cached_summary
from provtrack._storage.objects import file_digest
from provtrack._storage.run import fingerprint
from provtrack._storage.s3 import leases
from provtrack._storage.s3.address import Address
from provtrack._storage.s3.bucket import MAX_BYTES, Bucket, Stamp, in_parallel
from provtrack._storage.s3.mirror import PENDING, Mirror
from provtrack._storage.s3.paths import MirrorPaths, has_store
from provtrack._storage.writers import WriterLog

T = TypeVar("T")


class BucketDestination:
    """It lists the bucket once, and keeps its mirror in step with what it changes."""

    def __init__(self, url: str, on_bytes: Callable[[int], None], *, all_runs: bool) -> None:
        self._bucket, self._on_bytes = Bucket(Address.parse(url)), on_bytes
        if not has_store(self._bucket):
            self._bucket.write("store.json", io.BytesIO(MARKER), lambda size_bytes: None)
        self._mirror = Mirror(self._bucket, for_upload=True)
        self.paths = MirrorPaths.of(self._mirror, trust_s=math.inf)
        self.paths.listings.objects("objects")
        if all_runs:
            self.paths.listings.runs("runs")
        self.files = self.size_bytes = self._files_before_run = 0
        self._counting, self._stopped = threading.Lock(), threading.Event()

    def each(self, job: Callable[[T], object], items: Iterable[T]) -> None:
        in_parallel(job, items, self._stopped.set)

    @contextlib.contextmanager
    def admitting(self, target: RunPaths, writers: set[WriterId]) -> Iterator[None]:
        """New writers appear to readers all at once: one rank alone could pass for the run."""
        self._files_before_run, folder = self.files, target.root / PENDING
        if new := sorted(map(str, writers - target.writers())):
            self._put(folder / stable_hex(16, new), "\n".join(new).encode())
        yield
        # Those of an interrupted sync too, but not another machine's.
        own = set(map(str, writers))
        for name in names_in(folder):
            if own.issuperset((folder / name).read_text(errors="replace").split()):
                self.remove(folder / name)

    def write(self, to: Path, data: bytes) -> None:
        self._put(to, data, self._count_bytes)
        self._count_file()

    def copy(self, path: Path, to: Path, sha256: str | None) -> None:
        if (size_bytes := path.stat().st_size) > MAX_BYTES:
            raise RefusedError(f"is over the {MAX_BYTES >> 30} GiB that pyarrow can upload")
        # Checked first, since an upload cannot be taken back unseen.
        if sha256 is not None and file_digest(path) != sha256:
            raise RefusedError("does not match its digest")
        with open(path, "rb") as file:
            self._send(to, file, self._count_bytes)
        self._mirror.note(to, Stamp(size_bytes, int(time.time())), None)
        self._count_file()

    def remove(self, to: Path) -> None:
        self._bucket.delete(self._mirror.key(to))
        to.unlink(missing_ok=True)

    def beat(self, writer: WriterLog, path: Path, to: Path) -> None:
        beat, known = liveness.last_heartbeat(path) or writer.last_seen, liveness.last_heartbeat(to)
        beat = beat and datetime.fromtimestamp(int(beat.timestamp()), UTC)
        if beat is None or (known is not None and beat < known):
            return
        if writer.is_running or beat != known or leases.holds(to):
            self._put(to, leases.encode(beat, is_running=writer.is_running))

    def finish(self, source: RunPaths, target: RunPaths) -> None:
        if self.files > self._files_before_run:
            # Another machine may have sent its last rank since the listing.
            self.paths.listings.runs(f"runs/{target.id}", again=True)
        if _is_derived(target) or names_in(target.root / PENDING) or not has_stopped(target):
            return
        made = source
        if not (_is_derived(source) and fingerprint(source) == fingerprint(target)):
            write_derived(made := target)
        # run.json last, so that its fingerprint vouches for both.
        provenance, summary = made.provenance.read_bytes(), made.summary.read_bytes()
        self._put(target.provenance, provenance)
        self._put(target.summary, summary)

    def _put(
        self, to: Path, data: bytes, on_bytes: Callable[[int], None] = lambda size_bytes: None
    ) -> None:
        """For a file that the next sync will read."""
        self._send(to, io.BytesIO(data), on_bytes)
        stamp = self._bucket.stamp(self._mirror.key(to))
        self._mirror.note(to, Stamp(len(data), stamp.modified_s if stamp else 0), data)

    def _send(self, to: Path, source: BinaryIO, on_bytes: Callable[[int], None]) -> None:
        self._check_wanted()
        self._bucket.write(self._mirror.key(to), source, on_bytes)

    def _count_bytes(self, size_bytes: int) -> None:
        self._check_wanted()
        with self._counting:
            self.size_bytes += size_bytes
            self._on_bytes(size_bytes)

    def _count_file(self) -> None:
        with self._counting:
            self.files += 1

    def _check_wanted(self) -> None:
        """Ctrl-C reaches only the main thread, which must not wait for a whole checkpoint."""
        if self._stopped.is_set():
            raise CancelledError


def _is_derived(paths: RunPaths) -> bool:
    """Both files are current, and not one from each of two machines that wrote them at once."""
    if (summary := cached_summary(paths)) is None:
        return False
    size_bytes = size_of(paths.provenance)
    checksum = (summary.checksums or {}).get(paths.provenance.name)
    return size_bytes > 0 if checksum is None else size_bytes == checksum.size_bytes
