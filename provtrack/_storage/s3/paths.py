"""The paths of a mirror. Asking for one lists the bucket, and opening one fetches it.

This is all that readers know of S3: they take these for any other store's paths.
"""

import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any

from provtrack._errors import StoreError
from provtrack._format.paths import (
    RunPaths,
    SegmentId,
    StorePaths,
    WriterId,
    check_marker,
    names_in,
)
from provtrack._storage.s3 import leases
from provtrack._storage.s3.address import Address
from provtrack._storage.s3.bucket import Bucket
from provtrack._storage.s3.mirror import Mirror, is_stand_in

_TRUST_S = 1.0
# Going through many files takes a while, and should not be spent listing them again.
_TRUST_S_A_KEY = 0.001


def open_bucket(url: str) -> "MirrorPaths":
    bucket = Bucket(address := Address.parse(url))
    if not has_store(bucket):
        raise StoreError(
            f"There is no provtrack store at {address}. Check the prefix, or upload one with "
            f"`provtrack sync {address}`."
        )
    return MirrorPaths.of(Mirror(bucket))


def has_store(bucket: Bucket) -> bool:
    """Refuses a store of a newer format."""
    if "store.json" in (names := bucket.top_level()):
        check_marker(b"".join(bucket.read("store.json")), bucket.address)
    return not names.isdisjoint(("store.json", "runs"))


class Listings:
    """What has been listed, and for how long that is taken to hold."""

    def __init__(self, mirror: Mirror, trust_s: float) -> None:
        self.mirror, self._trust_s = mirror, trust_s
        self._until: dict[str, float] = {}
        self._objects: set[str] = set()

    def runs(self, folder: str, *, again: bool = False) -> None:
        """All of `runs`, or one run's folder."""
        if not again and time.monotonic() < self._until.get(folder, -math.inf):
            return
        n_keys = self.mirror.update(folder)
        ids = names_in(self.mirror.root / folder) if folder == "runs" else []
        until = time.monotonic() + self._trust_s + _TRUST_S_A_KEY * n_keys
        self._until |= dict.fromkeys([folder, *(f"runs/{each}" for each in ids)], until)
        if self._trust_s < math.inf:
            self._objects = set()  # the new events may refer to new ones

    def objects(self, folder: str) -> None:
        """All of `objects`, or one of its folders."""
        if self._objects.isdisjoint((folder, "objects")):
            self.mirror.update(folder)
            self._objects.add(folder)


class LazyFile(PosixPath):
    """Has its size at once, and its content from the moment that anything opens it."""

    _mirror: Mirror | None = None  # paths that are derived from this one have none

    @classmethod
    def of(cls, mirror: Mirror, path: Path) -> "LazyFile":
        file = cls(path)
        file._mirror = mirror
        return file

    def __fspath__(self) -> str:
        if self._mirror is not None:
            self._mirror.fetch(Path(str(self)))
        return str(self)

    def stat(self, **options: Any) -> os.stat_result:
        return os.stat(str(self), **options)

    def exists(self, **options: Any) -> bool:
        return os.path.exists(str(self))

    def read_bytes(self) -> bytes:
        while True:
            # Another reader may have seen it grow, and put a stand-in back, since the fetch.
            try:
                with open(self, "rb") as file:
                    if self._mirror is None or not is_stand_in(os.fstat(file.fileno())):
                        return file.read()
            except PermissionError:
                if self._mirror is None or not is_stand_in(self.stat()):
                    raise


@dataclass(frozen=True)
class MirrorPaths(StorePaths):
    listings: Listings = field(compare=False, repr=False)

    @classmethod
    def of(cls, mirror: Mirror, trust_s: float = _TRUST_S) -> "MirrorPaths":
        return cls(mirror.root, Listings(mirror, trust_s))

    def afresh(self) -> "MirrorPaths":
        return self.of(self.listings.mirror)

    @property
    def runs(self) -> Path:
        self.listings.runs("runs")
        return super().runs

    @property
    def objects(self) -> Path:
        self.listings.objects("objects")
        return super().objects

    def run(self, run_id: str) -> "MirrorRun":
        return MirrorRun(self.listings, run_id)

    def object(self, sha256: str) -> Path:
        self.listings.objects(folder := f"objects/{sha256[:2]}")
        return LazyFile.of(self.listings.mirror, self.root / folder / sha256)

    def __str__(self) -> str:
        return str(self.listings.mirror.bucket.address)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.listings.mirror.bucket.address,)


class MirrorRun(RunPaths):
    """Any look into its folder lists the run, unless that was done a moment ago."""

    def __init__(self, listings: Listings, run_id: str) -> None:
        self._listings, self._mirror = listings, listings.mirror
        self._as_listed = RunPaths(listings.mirror.root / "runs" / run_id)

    @property
    def root(self) -> Path:
        self._listings.runs(f"runs/{self.id}")
        return self._as_listed.root

    @property
    def id(self) -> str:
        return self._as_listed.id

    @property
    def store(self) -> MirrorPaths:
        return MirrorPaths(self._mirror.root, self._listings)

    @property
    def provenance(self) -> Path:
        return LazyFile.of(self._mirror, self._as_listed.provenance)

    def segment(self, segment: SegmentId) -> Path:
        return LazyFile.of(self._mirror, self._as_listed.segment(segment))

    def table_file(self, table: str, segment: SegmentId) -> Path:
        return LazyFile.of(self._mirror, self._as_listed.table_file(table, segment))

    def vouches_for(self, writer: WriterId) -> bool:
        return leases.holds(self._as_listed.heartbeat(writer))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MirrorRun) and other._as_listed == self._as_listed

    def __hash__(self) -> int:
        return hash(self._as_listed)

    def __reduce__(self) -> tuple[Any, ...]:
        return MirrorPaths.run, (self.store, self.id)


def _reopened(address: Address) -> MirrorPaths:
    """In another process, perhaps on another machine, which has a mirror of its own."""
    return MirrorPaths.of(Mirror(Bucket(address)))
