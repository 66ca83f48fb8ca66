"""A store and its runs as the endpoints see them: read once for each change on disk."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from provtrack import RunView, Store
from provtrack._api.series import SeriesReader
from provtrack._api.store_files import StoreWatcher, run_files
from provtrack._viewer.cache import Cache

T = TypeVar("T")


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

    def run(self, run_id: str, *, afresh: bool = False) -> Snapshot:
        """Return the last snapshot that was taken, so that a page's charts share one read."""
        with self._lock:
            if afresh or run_id not in self._latest:
                self._latest[run_id] = Snapshot(self.store.run(run_id), self._cache)
            return self._latest[run_id]

    def drop_snapshots(self) -> None:
        """What was read of a run stays in the cache, for as long as the run is unchanged."""
        with self._lock:
            self._latest.clear()
