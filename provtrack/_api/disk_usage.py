"""Says where the space of a store has gone."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from provtrack._api.maintenance import find_runs
from provtrack._api.progress import current_listener
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._format.text import unescape
from provtrack._storage import retention
from provtrack._storage.aliases import live_targets
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.objects import read_event_files
from provtrack._storage.run import RunRecord
from provtrack._storage.save_series import series_name, shared_name


@dataclass(frozen=True)
class SeriesUsage:
    """The saves of a run that replace one another.

    Attributes:
        name: Their name, with `#` for a number that differs.
        saves: How many of them the store holds.
        pruned: How many more have been pruned.
        size_bytes: The size of those that it holds, with equal files counted once.
    """

    name: str
    saves: int
    pruned: int
    size_bytes: int


@dataclass(frozen=True)
class RunUsage:
    """The space that one run takes.

    Attributes:
        id: The run's id.
        name: Its name.
        records_bytes: Its tables, events and derived files.
        files_bytes: The stored saves and source files that it needs.
        shared_bytes: The part of `files_bytes` that another run needs too.
        series: Its saves, the largest series first.
    """

    id: str
    name: str
    records_bytes: int
    files_bytes: int
    shared_bytes: int
    series: list[SeriesUsage]


@dataclass(frozen=True)
class DiskUsage:
    """What `Store.du` found. The totals are of the whole store, and are sums of file sizes.

    Attributes:
        runs: The runs that were asked about, the largest first.
        records_bytes: The tables, events and derived files of all runs.
        files_bytes: The stored files that a run or an alias needs, each counted once.
        unneeded_bytes: The stored files that nothing needs, and the trash. `gc` frees them.
        cache_bytes: Indexes and checked-out directories, which are safe to delete.
    """

    runs: list[RunUsage]
    records_bytes: int
    files_bytes: int
    unneeded_bytes: int
    cache_bytes: int

    @property
    def total_bytes(self) -> int:
        """The size of the whole store."""
        return self.records_bytes + self.files_bytes + self.unneeded_bytes + self.cache_bytes


def measure(store: StorePaths, runs: Sequence[str]) -> DiskUsage:
    chosen = find_runs(store, runs)
    store.refresh_objects()
    objects = _sizes(store.objects) | _sizes(store.trash)
    needs = {
        run_id: retention.needed_digests(store, read_event_files(store.run(run_id)).values())
        & objects.keys()
        for run_id in current_listener().through(store.run_ids())
    }
    users = Counter(digest for digests in needs.values() for digest in digests)
    needed = users.keys() | retention.aliased_digests(store, live_targets(store))
    usages = []
    for paths in chosen:
        own = {digest: objects[digest] for digest in needs.get(paths.id, ())}
        shared_bytes = sum(size for digest, size in own.items() if users[digest] > 1)
        usages.append(_run_usage(paths, sum(own.values()), shared_bytes))
    files_bytes = sum(size for digest, size in objects.items() if digest in needed)
    return DiskUsage(
        runs=sorted(usages, key=lambda run: -run.records_bytes - run.files_bytes),
        records_bytes=_total(store.runs) + _total(store.aliases) + _total(store.jobs),
        files_bytes=files_bytes,
        unneeded_bytes=_total(store.objects) + _total(store.trash) - files_bytes,
        cache_bytes=_total(store.cache),
    )


def _run_usage(paths: RunPaths, files_bytes: int, shared_bytes: int) -> RunUsage:
    record = RunRecord(paths)
    by_series: dict[str, list[ArtifactEntry]] = {}
    for entry in read_artifacts(record):
        if entry.event.role == "output" and (entry.stored or entry.pruned):
            by_series.setdefault(series_name(entry.event), []).append(entry)
    series = [_series_usage(paths.store, saves) for saves in by_series.values()]
    series.sort(key=lambda each: -each.size_bytes)
    name = unescape(record.names[-1])
    return RunUsage(paths.id, name, _total(paths.root), files_bytes, shared_bytes, series)


def _series_usage(store: StorePaths, saves: list[ArtifactEntry]) -> SeriesUsage:
    held = [save for save in saves if save.stored]
    sizes = {d: size for s in held for d, size in retention.files_of(store, s.content).items()}
    name = shared_name(save.event.name for save in saves)
    return SeriesUsage(unescape(name), len(held), len(saves) - len(held), sum(sizes.values()))


def _total(folder: Path) -> int:
    return sum(size for _, size in _files(folder))


def _sizes(folder: Path) -> dict[str, int]:
    return dict(_files(folder))


def _files(folder: Path) -> list[tuple[str, int]]:
    files = []
    for top, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # a writer or `gc` has moved it
                files.append((name, os.lstat(os.path.join(top, name)).st_size))
    return files
