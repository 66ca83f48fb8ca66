"""The paths of a store in S3, which lead into its local mirror.

Readers use them as they use a local store's. Only `refresh`, `refresh_objects`, `read_bytes` and
the methods that fetch reach the bucket: naming a path never does.
"""

import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provtrack._errors import StoreError
from provtrack._format.paths import RunPaths, StorePaths, WriterId, check_marker, names_in
from provtrack._storage import liveness
from provtrack._storage.s3.address import Address
from provtrack._storage.s3.bucket import Bucket
from provtrack._storage.s3.mirror import Mirror
from provtrack._storage.s3.placeholders import is_placeholder
from provtrack._storage.s3.size_limit import KEEP_ARTIFACTS_S

_LISTING_TTL_S = 1.0
# Going through many files takes a while, and should not be spent listing them again.
_LISTING_TTL_S_PER_KEY = 0.001


def open_bucket(url: str) -> "MirrorPaths":
    address = Address.parse(url)
    bucket = Bucket(address)
    if not has_store(bucket):
        raise StoreError(
            f"There is no provtrack store at {address}. Check the prefix, or upload one with "
            f"`provtrack sync {address}`."
        )
    return MirrorPaths.of(Mirror(bucket))


def has_store(bucket: Bucket) -> bool:
    """Tell whether the bucket holds a store. One of a newer format raises `StoreError`."""
    names = bucket.top_level()
    if "store.json" in names:
        check_marker(bucket.read_bytes("store.json"), bucket.address)
    return "store.json" in names or "runs" in names


class ListingCache:
    """Lists folders of the bucket into the mirror, unless that was done a moment ago."""

    def __init__(self, mirror: Mirror, ttl_s: float) -> None:
        self.mirror, self._ttl_s = mirror, ttl_s
        self._expiry: dict[str, float] = {}
        self._listed_objects: set[str] = set()

    def update_runs(self, folder: str, *, force: bool = False) -> None:
        """List all of `runs`, or one run's folder."""
        if not force and time.monotonic() < self._expiry.get(folder, -math.inf):
            return
        n_keys = self.mirror.update(folder)
        run_ids = names_in(self.mirror.root / folder) if folder == "runs" else []
        expiry = time.monotonic() + self._ttl_s + _LISTING_TTL_S_PER_KEY * n_keys
        self._expiry |= dict.fromkeys([folder, *(f"runs/{run_id}" for run_id in run_ids)], expiry)
        if self._ttl_s < math.inf:
            self._listed_objects = set()  # the new events may refer to new objects

    def update_objects(self, folder: str, whole: str = "objects") -> None:
        """List a folder whose files never change, unless it or the `whole` has been listed."""
        if self._listed_objects.isdisjoint((folder, whole)):
            self.mirror.update(folder)
            self._listed_objects.add(folder)


@dataclass(frozen=True)
class MirrorPaths(StorePaths):
    listings: ListingCache = field(compare=False, repr=False)

    @classmethod
    def of(cls, mirror: Mirror, ttl_s: float = _LISTING_TTL_S) -> "MirrorPaths":
        return cls(mirror.root, ListingCache(mirror, ttl_s))

    def afresh(self) -> "MirrorPaths":
        return self.of(self.listings.mirror)

    def refresh(self) -> None:
        self.listings.update_runs("runs")

    def refresh_objects(self, sha256: str | None = None) -> None:
        self.listings.update_objects("objects" if sha256 is None else f"objects/{sha256[:2]}")

    def refresh_aliases(self) -> None:
        self.listings.update_objects("aliases", whole="aliases")

    def fetch(self, path: Path) -> Path:
        self.listings.mirror.fetch(path)
        return path

    def fetch_object(self, sha256: str) -> None:
        self.refresh_objects(sha256)
        self.listings.mirror.fetch(self.object(sha256), KEEP_ARTIFACTS_S)

    def run(self, run_id: str) -> "MirrorRunPaths":
        return MirrorRunPaths(self.runs / run_id, self.listings)

    def __str__(self) -> str:
        return str(self.listings.mirror.bucket.address)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.listings.mirror.bucket.address,)


@dataclass(frozen=True)
class MirrorRunPaths(RunPaths):
    listings: ListingCache = field(compare=False, repr=False)

    @property
    def store(self) -> MirrorPaths:
        return MirrorPaths(self.listings.mirror.root, self.listings)

    def refresh(self, *, force: bool = False) -> None:
        self.listings.update_runs(f"runs/{self.id}", force=force)

    def fetch(self, path: Path) -> Path:
        return self.store.fetch(path)

    def read_bytes(self, path: Path, start: int = 0) -> bytes:
        # After the fetch, another reader may see the file grow and put a placeholder back.
        while True:
            try:
                with open(self.fetch(path), "rb") as file:
                    if not is_placeholder(os.fstat(file.fileno())):
                        file.seek(start)
                        return file.read()
            except PermissionError:
                if not is_placeholder(path.stat()):
                    raise

    def fetch_footer(self, path: Path) -> Path:
        return self.listings.mirror.fetch_footer(path) or self.fetch(path)

    def has_lease(self, writer: WriterId) -> bool:
        return liveness.has_lease(self.heartbeat(writer))

    def __reduce__(self) -> tuple[Any, ...]:
        return MirrorPaths.run, (self.store, self.id)


def _reopened(address: Address) -> MirrorPaths:
    """Unpickle the paths in another process, whose machine may have a mirror of its own."""
    return MirrorPaths.of(Mirror(Bucket(address)))
