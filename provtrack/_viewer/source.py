"""A store and its runs as the endpoints see them: read once for each change on disk."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from provtrack import RunView, Store
from provtrack._api.forks import ForkFinder, fork_finder
from provtrack._api.series import SeriesReader
from provtrack._api.store_files import StoreWatcher, run_files

T = TypeVar("T")
_MAX_BYTES = 1 << 30
_MIN_BYTES_EACH = 100_000


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    version: str | None = None
    value: Any = None
    size_bytes: int = 0


class Cache:
    """Holds one version for each key, and drops the least recently used past a gigabyte."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._total_bytes = 0

    def get(self, key: Hashable, version: str, make: Callable[[], T]) -> T:
        """Threads that ask for one key at once wait for a single `make`."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.lock:
            if entry.version != version:
                entry.version = entry.value = None  # Two versions are never in memory at once.
                entry.value, entry.version = make(), version
                self._account_for(key, entry, max(_size_bytes(entry.value), _MIN_BYTES_EACH))
            value: T = entry.value
            return value

    def _account_for(self, key: Hashable, entry: _Entry, size_bytes: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:  # It may have been dropped while it was being made.
                self._total_bytes += size_bytes - entry.size_bytes
                entry.size_bytes = size_bytes
                self._entries.move_to_end(key)
            while self._total_bytes > _MAX_BYTES and len(self._entries) > 1:
                self._total_bytes -= self._entries.popitem(last=False)[1].size_bytes


def _size_bytes(value: object) -> int:
    """Add up the arrays and tables in the value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        distinct = {id(item): item for item in value}
        return sum(map(_size_bytes, distinct.values()))
    return int(getattr(value, "nbytes", 0))


class Snapshot:
    """A run at one `stamp`, which differs whenever a file of it has grown, come or gone."""

    def __init__(self, view: RunView, cache: Cache) -> None:
        self.view, self._cache = view, cache
        self.stamp, self.size_bytes = run_files(view)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        return self._cache.get((self.view.id, key), self.stamp, make)

    @property
    def series(self) -> SeriesReader:
        return SeriesReader(self.view, self.cached)

    @property
    def artifacts(self) -> list[dict[str, Any]]:
        """A directory that was given no kind is of the kind "directory", and not "file"."""

        def read() -> list[dict[str, Any]]:
            rows: list[dict[str, Any]] = self.view.artifacts().to_pylist()
            for row in rows:
                if row["kind"] == "file" and row["n_files"] is not None:
                    row["kind"] = "directory"
            return rows

        return self.cached("artifacts", read)


class StoreSource:
    """The store that a server or a report shows. `only` limits it to the runs with those ids."""

    def __init__(self, store: Store, only: list[str] | None = None) -> None:
        self.store, self.only = store, only
        self.root = store.path  # In S3, each use of `path` lists the bucket.
        self.stamp = StoreWatcher(store).stamp
        self._cache = Cache()
        self._lock = threading.Lock()  # Without it, a slow thread could put an older snapshot last.
        self._latest: dict[str, Snapshot] = {}
        self._finder: ForkFinder | None = None
        self._n_listings = 0

    def run(self, run_id: str, *, afresh: bool = False) -> Snapshot:
        """Return the last snapshot that was taken, so that a page's charts share one read."""
        with self._lock:
            if afresh or run_id not in self._latest:
                self._latest[run_id] = Snapshot(self.store.run(run_id), self._cache)
            return self._latest[run_id]

    def of_forks(self, run_id: str, key: Hashable, make: Callable[[RunView, ForkFinder], T]) -> T:
        """Cache what depends on other runs too, until the store is next listed.

        Runs that have ended share one finder, and so one look at the store's index.
        """
        snapshot = self.run(run_id)
        view = snapshot.view
        with self._lock:
            shared = self._finder = self._finder or fork_finder(view)
            version = f"{snapshot.stamp} {self._n_listings}"
        return self._cache.get(
            (view.id, "forks", key),
            version,
            lambda: make(view, fork_finder(view) if view.status == "running" else shared),
        )

    def drop_snapshots(self) -> None:
        """What was read of a run stays in the cache, for as long as the run is unchanged."""
        with self._lock:
            self._latest.clear()
            self._finder = None
            self._n_listings += 1
