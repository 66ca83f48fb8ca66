"""What a look at a store's files tells at little cost: whether it changed, and what it holds."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from provtrack._api.run_view import RunView
from provtrack._api.store import Store
from provtrack._format.events import Member
from provtrack._format.packs import pack_names
from provtrack._storage import artifact_lookup
from provtrack._storage.objects import members_of


class RunFiles(NamedTuple):
    stamp: str  # It differs whenever a file of the run has grown, come or gone.
    size_bytes: int


def run_files(view: RunView) -> RunFiles:
    view._paths.refresh()
    sizes = sorted(_sizes(str(view.path)))
    return RunFiles(_digest(sizes), sum(size for _, size in sizes))


def has_object(store: Store, sha256: str) -> bool:
    """Tell whether the store holds a file with this digest, whichever run saved it."""
    paths = store._paths
    paths.refresh_objects(sha256)
    return paths.object(sha256).is_file()


def directory_files(view: RunView, name: str, sha256: str) -> list[Member]:
    """List the files of a directory that the run saved or used."""
    with view._record() as record:
        content = artifact_lookup.find(record, name, None, sha256).content
        return [] if content is None else list(members_of(record.paths.store, content))


class StoreWatcher:
    """Gives a stamp that differs when a run is started, resumed, tagged, aliased or removed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._begun_at_ns: dict[str, int] = {}

    def stamp(self) -> str:
        runs = []
        for run in self._store.path.glob("runs/*"):
            events = f"{run}/events"
            with contextlib.suppress(OSError):
                changed_ns = os.stat(events).st_mtime_ns
                has_begun = self._has_begun(events, changed_ns)
                runs.append((run.name, changed_ns, has_begun, pack_names(run)))
        return _digest([sorted(runs), sorted(_sizes(str(self._store._paths.aliases)))])

    def _has_begun(self, events: str, changed_ns: int) -> bool:
        """Tell whether each file there has bytes. A folder's time moves before they are written."""
        if self._begun_at_ns.get(events) != changed_ns:
            if not min((size for _, size in _sizes(events)), default=0):
                return False
            self._begun_at_ns[events] = changed_ns
        return True


def _sizes(folder: str) -> Iterator[tuple[str, int]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # It was compacted after the listing.
                if entry.is_dir(follow_symlinks=False):
                    yield from _sizes(entry.path)
                else:
                    yield entry.path, entry.stat().st_size


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
