"""A store and its runs as the endpoints see them: read once for each change on disk."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from provtrack import RunView, Store
from provtrack._api.details import frozen_if_ended, record_status
from provtrack._api.forks import ForkFinder, fork_finder
from provtrack._api.run_catalog import RunCatalog
from provtrack._api.samples import SampleReader
from provtrack._api.series import SeriesReader
from provtrack._api.store_files import StoreWatcher, run_files

T = TypeVar("T")
_MAX_BYTES = 1 << 30
_MIN_BYTES_EACH = 20_000
_MAX_BYTES_OF_A_SMALL_RUN = 4 << 20
_LIFETIME_S = 4
_MAX_ITEMS_MEASURED, _BYTES_OF_AN_OBJECT = 20_000, 1_000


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
    if isinstance(value, list | tuple) and len(value) > _MAX_ITEMS_MEASURED:
        return len(value) * max(_size_bytes(value[0]), _BYTES_OF_AN_OBJECT)
    if isinstance(value, list | tuple):
        distinct = {id(item): item for item in value}
        return sum(map(_size_bytes, distinct.values()))
    return int(getattr(value, "nbytes", 0))


class Snapshot:
    """A run at one `stamp`, which differs whenever a file of it has grown, come or gone."""

    def __init__(self, view: RunView, cache: Cache) -> None:
        self._live, self._cache = view, cache
        self.stamp, self.size_bytes = run_files(view)

    @property
    def view(self) -> RunView:
        """The events of a run that has ended are read once. A running one may die at any time."""
        ended = self.cached("ended", lambda: frozen_if_ended(self._live))
        return ended or self._live

    @property
    def status(self) -> str:
        return self._live.status if self.view is self._live else record_status(self.view)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        return self._cache.get((self._live.id, key), self.stamp, make)

    def cached_for_now(self, key: Hashable, make: Callable[[], T]) -> T:
        """Cache what may change with time alone: neither a death nor a freeze changes a file."""
        status = self.status
        moment = time.monotonic() // _LIFETIME_S if status == "running" else status
        return self._cache.get((self._live.id, key), f"{self.stamp} {moment}", make)

    @property
    def samples(self) -> SampleReader:
        return SampleReader(self.view, self.cached, is_small=self.is_small)

    @property
    def is_small(self) -> bool:
        return self.size_bytes <= _MAX_BYTES_OF_A_SMALL_RUN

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
        self._n_listings = 0
        # A download that was just checked: its run, name and digest; its files; and when.
        self.last_checked: tuple[tuple[str, str, str], Path | dict[str, Path], float] | None = None

    def run(self, run_id: str, *, afresh: bool = False) -> Snapshot:
        """Return the last snapshot that was taken, so that a page's charts share one read."""
        with self._lock:
            if afresh or run_id not in self._latest:
                self._latest[run_id] = Snapshot(self.store.run(run_id), self._cache)
            return self._latest[run_id]

    @property
    def catalog(self) -> RunCatalog:
        return self.of_store("catalog", lambda: RunCatalog(self.store, self.only))

    def of_store(self, key: Hashable, make: Callable[[], T]) -> T:
        """Cache what depends on many runs, until the store is next listed."""
        return self._cache.get(key, str(self._n_listings), make)

    def of_forks(self, run_id: str, key: Hashable, make: Callable[[RunView, ForkFinder], T]) -> T:
        """Runs that have ended share one finder, and so one look at the store's index."""
        snapshot = self.run(run_id)
        view = snapshot.view
        shared = self.of_store("fork finder", lambda: fork_finder(view))
        return self._cache.get(
            (view.id, "forks", key),
            f"{snapshot.stamp} {self._n_listings}",
            lambda: make(view, fork_finder(view) if snapshot.status == "running" else shared),
        )

    def drop_snapshots(self) -> None:
        """What was read of a run stays in the cache, for as long as the run is unchanged."""
        with self._lock:
            self._latest.clear()
            self._n_listings += 1
