"""Saves and loads a rollup. Its state names its chunks, and is replaced by rename.

Any process may save, and the last one wins. One that then misses a chunk loads the state again.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import Any, cast

import numpy as np

from provtrack._format.paths import RunPaths, names_in
from provtrack._storage.catalog.indexes import IndexFile
from provtrack._storage.rollups.chunk_files import SUFFIX, Bounds, ChunkFiles, StoredChunk
from provtrack._storage.rollups.group import Cursor, Group
from provtrack._storage.rollups.grouping import Grouping
from provtrack._storage.rollups.rollup import Rollup

_STRAY_AGE_S = 3600  # A younger file that no state names may be of a save that is under way.


def folder_of(paths: RunPaths) -> Path:
    return paths.store.cache / "rollups" / paths.id


def is_saved(paths: RunPaths) -> bool:
    return (folder_of(paths) / "state").exists()


def load(paths: RunPaths, files: ChunkFiles) -> Rollup:
    """Return the saved rollup, or an empty one if there is none that this release can use."""
    state = _state_file(paths).load(paths.store)
    if not state:
        return Rollup(files)
    series = [np.array(numbers, np.int64) for numbers in state["series"]]
    groups = {number: _group_from(row, series) for number, row in enumerate(state["groups"])}
    keys = zip(state["names"], state["contexts"], strict=True)
    numbers = dict(zip(keys, range(len(state["names"])), strict=True))
    grouping = Grouping(numbers, groups, np.array(state["firsts"], np.int64).reshape(-1, 3))
    read = dict(state["attempt_of"]), dict(state["read_bytes"])
    return Rollup(files, grouping, *read, state["damaged"], state["closed"])


def save(rollup: Rollup, paths: RunPaths) -> None:
    """Publish the rollup, and delete the chunks that it replaces. Raises OSError."""
    rollup.write_chunks()
    grouping, folder, needed = rollup.grouping, folder_of(paths), rollup.file_names()
    present = {name for name in names_in(folder) if name.endswith(SUFFIX)}
    if not needed <= present:  # Another process has saved since this one loaded.
        return
    series: dict[bytes, int] = {}
    groups = [_group_row(group, series) for group in grouping.groups.values()]
    state: dict[str, list[Any]] = {
        "names": [name for name, _ in grouping.numbers],
        "contexts": [context for _, context in grouping.numbers],
        "firsts": grouping.firsts[: len(grouping.numbers)].ravel().tolist(),
        "series": [np.frombuffer(numbers, np.int64).tolist() for numbers in series],
        "groups": groups,
        "attempt_of": list(rollup.attempt_of.items()),
        "read_bytes": list(rollup.read_bytes.items()),
        "damaged": rollup.damaged,
        "closed": rollup.closed,
        "files": sorted(needed),
    }
    file = _state_file(paths)
    replaced = set(file.load(paths.store).get("files", ()))
    file.save(paths.store, state)
    rollup.mark_saved()
    for name in present - needed:
        with contextlib.suppress(OSError):
            if name in replaced or os.stat(folder / name).st_mtime < time.time() - _STRAY_AGE_S:
                (folder / name).unlink()


def _state_file(paths: RunPaths) -> IndexFile:
    return IndexFile(f"rollups/{paths.id}/state", 1)


def _group_row(group: Group, series: dict[bytes, int]) -> list[Any]:
    """`series` numbers the lists of series, since most chunks of a group have the same."""
    known: dict[int, int] = {}

    def number_of(numbers: np.ndarray) -> int:
        if id(numbers) not in known:
            known[id(numbers)] = series.setdefault(numbers.astype(np.int64).tobytes(), len(series))
        return known[id(numbers)]

    chunks = [
        [chunk.file, chunk.offset, chunk.size, number_of(chunk.series), chunk.steps, chunk.times]
        for chunk in cast(list[StoredChunk], group.chunks)
    ]
    cursors = [[*key, *cursor] for key, cursor in group.cursors.items()]
    starts = group.chunk_starts, list(group.attempt_starts.items())
    return [number_of(group.series), chunks, *starts, sorted(group.ranks), cursors]


def _group_from(row: list[Any], series: list[np.ndarray]) -> Group:
    own, chunks, chunk_starts, attempt_starts, ranks, cursors = row
    return Group(
        series[own],
        [
            StoredChunk(file, offset, size, series[number], Bounds(*steps), Bounds(*times))
            for file, offset, size, number, steps, times in chunks
        ],
        chunk_starts,
        dict(attempt_starts),
        set(ranks),
        {(attempt, rank): Cursor(*rest) for attempt, rank, *rest in cursors},
    )
