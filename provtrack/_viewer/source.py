"""A store and its runs as the answers see them: read once for each change on disk."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from provtrack import RunView, Store  # not only for typing: no page should wait for the reader
from provtrack._viewer.cache import Cache

T = TypeVar("T")


class Snapshot:
    """A run at one `stamp`, which differs whenever a file of it has grown, come or gone."""

    def __init__(self, view: RunView, cache: Cache) -> None:
        self.view, self._cache = view, cache
        sizes = sorted(_sizes(str(view.path)))
        self.stamp = _digest(sizes)
        self.size_bytes = sum(size for _, size in sizes)

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        return self._cache.get((self.view.id, key), self.stamp, make)

    @property
    def description(self) -> dict[str, Any]:
        return self.keep("description", self.view.describe)

    @property
    def outline(self) -> dict[str, Any]:
        """Its `series`, `started` and most `ranks`, without `describe`'s search for damage."""

        def read() -> dict[str, Any]:
            found = self.view.describe(check=False)
            ranks = max((len(attempt["ranks"]) for attempt in found["attempts"]), default=1)
            return {"series": found["series"], "started": found["started"], "ranks": ranks}

        return self.keep("outline", read)

    @property
    def artifacts(self) -> list[dict[str, Any]]:
        """A directory that was given no kind is of the kind "directory", and not "file"."""

        def told_apart(row: dict[str, Any]) -> dict[str, Any]:
            is_directory = row["kind"] == "file" and row["n_files"] is not None
            return row | {"kind": "directory"} if is_directory else row

        return self.keep("artifacts", lambda: [*map(told_apart, self.view.artifacts().to_pylist())])


class StoreSource:
    """`only` limits it to the runs with those ids. A store in S3 is known by its `url`."""

    def __init__(
        self, store: Store, only: list[str] | None = None, *, url: str | None = None
    ) -> None:
        self.store, self.only, self.url = store, only, url
        self.root = store.path  # in S3, each look at that lists the bucket
        self._cache = Cache()
        self._lock = threading.Lock()  # or a slow thread could put an older snapshot last
        self._latest: dict[str, Snapshot] = {}
        self._begun_at_ns: dict[str, int] = {}

    def run(self, run_id: str, *, afresh: bool = False) -> Snapshot:
        """The last snapshot that was taken, so that all of a page's charts share one read."""
        with self._lock:
            if afresh or run_id not in self._latest:
                self._latest[run_id] = Snapshot(self.store.run(run_id), self._cache)
            return self._latest[run_id]

    def drop_snapshots(self) -> None:
        """What was read of a run is still kept, for as long as the run is unchanged."""
        with self._lock:
            self._latest.clear()

    def stamp(self) -> str:
        """Differs when a run is started, resumed, tagged or removed."""
        changed = []
        for run in self.store.path.glob("runs/*"):
            with contextlib.suppress(OSError):
                changed_ns = os.stat(events := f"{run}/events").st_mtime_ns
                changed.append((run.name, changed_ns, self._has_begun(events, changed_ns)))
        return _digest(sorted(changed))

    def _has_begun(self, events: str, changed_ns: int) -> bool:
        """Whether each file there has bytes. A folder's time moves before those are written."""
        if self._begun_at_ns.get(events) != changed_ns:
            if not min((size for _, size in _sizes(events)), default=0):
                return False
            self._begun_at_ns[events] = changed_ns
        return True


def _sizes(folder: str) -> Iterator[tuple[str, int]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # compacted since it was listed
                if entry.is_dir(follow_symlinks=False):
                    yield from _sizes(entry.path)
                else:
                    yield entry.path, entry.stat().st_size


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
