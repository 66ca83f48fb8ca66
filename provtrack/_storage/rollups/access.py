"""Says which runs are read through a rollup, and hands one out that is up to date."""

import contextlib
import os
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from provtrack._format.paths import RunPaths, SegmentId
from provtrack._format.sharing import make_folder
from provtrack._storage.rollups import MAX_NARROW_SERIES, saving
from provtrack._storage.rollups.blocks import Key
from provtrack._storage.rollups.chunk_files import ChunkFiles, UnreadableChunkError
from provtrack._storage.rollups.current import CurrentGroup
from provtrack._storage.rollups.group import Group, OutdatedError
from provtrack._storage.rollups.rollup import Rollup
from provtrack._storage.run import RunRecord
from provtrack._storage.series.lost_steps import LostSteps
from provtrack._storage.tables.segments import read_footer, segments_by_writer, size_or_zero

T = TypeVar("T")
MIN_RUN_BYTES = 16 << 20  # of journals, or about two million points
_MIN_VALUES_TO_SAVE = 1_000_000  # of a live run
_MAX_OPEN = 4


def is_rolled_up(record: RunRecord) -> bool:
    """Tell whether the run is large, and has several writers or many series."""
    segments = segments_by_writer(record, "metrics")
    size_bytes = 0
    for segment in (each for of_writer in segments.values() for each in of_writer):
        compacted = record.compacted.get(segment)
        path = record.paths.segment(segment)
        size_bytes += size_or_zero(path) if compacted is None else compacted.size_bytes
        if size_bytes >= MIN_RUN_BYTES:
            return len(segments) > 1 or _is_wide(record, segments[segment.writer])
    return False


def _is_wide(record: RunRecord, segments: list[SegmentId]) -> bool:
    for segment in [each for each in segments if each in record.compacted][-2:]:
        n_rows, stats = read_footer(record, "metrics", segment)
        if n_rows and (stats is None or len(stats) > MAX_NARROW_SERIES):
            return True
    return False


class RollupView:
    """A rollup that has all of one record."""

    def __init__(self, rollup: Rollup, record: RunRecord, lost: LostSteps) -> None:
        self.record, self.grouping, self._files = record, rollup.grouping, rollup.files
        self.lost = lost
        self._current: dict[int, CurrentGroup] = {}

    def current(self, group: Group, context: str | None) -> CurrentGroup:
        first = int(group.series[0])
        if first not in self._current:
            self._current[first] = CurrentGroup(group, context, self._files, self.lost)
        return self._current[first]

    def find(self, key: Key) -> tuple[CurrentGroup, int] | None:
        """Return the series' group and its number, or None if it has no rollup."""
        group = self.grouping.find(key)
        return None if group is None else (self.current(group, key[1]), self.grouping.numbers[key])


class _OpenRollup:
    """Stays in memory between reads, so that the next one costs only what is new."""

    def __init__(self, paths: RunPaths) -> None:
        self.lock = threading.Lock()
        self._paths = paths
        self._rollup: Rollup | None = None
        self._view: RollupView | None = None
        self._temporary: tempfile.TemporaryDirectory[str] | None = None

    def read(self, record: RunRecord, use: Callable[[RollupView], T]) -> T:
        """Try the rollup in memory, then the saved one, and then a new one."""
        for rollup in (self._rollup, None):
            with contextlib.suppress(OutdatedError, UnreadableChunkError):
                return self._read(rollup or self._saved(), record, use)
        return self._read(Rollup(self._files()), record, use)

    def _read(self, rollup: Rollup, record: RunRecord, use: Callable[[RollupView], T]) -> T:
        view, is_same = self._view, rollup is self._rollup
        self._rollup = self._view = None  # An error may leave it half changed.
        if view is None or view.record is not record or not is_same:
            rollup.update(record)
            self._save_if_worth_it(rollup, record)
            lost = LostSteps(record, None if view is None else view.lost)
            view = RollupView(rollup, record, lost)
        result = use(view)
        self._rollup, self._view = rollup, view
        return result

    def _saved(self) -> Rollup:
        return saving.load(self._paths, self._files())

    def _files(self) -> ChunkFiles:
        """A reader who may not write to the store has a temporary folder instead."""
        folder = saving.folder_of(self._paths)
        with contextlib.suppress(OSError):
            make_folder(folder, parents=True)
        if os.access(folder, os.W_OK):
            return ChunkFiles(folder)
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="provtrack-")
        return ChunkFiles(folder, Path(self._temporary.name))

    def _save_if_worth_it(self, rollup: Rollup, record: RunRecord) -> None:
        n_values = rollup.n_unsaved_values
        is_due = n_values >= _MIN_VALUES_TO_SAVE or (n_values and record.status != "running")
        if is_due and rollup.files.folder == saving.folder_of(self._paths):
            with contextlib.suppress(OSError):  # The disk is full.
                saving.save(rollup, self._paths)


_OPEN: OrderedDict[Path, _OpenRollup] = OrderedDict()
_OPEN_LOCK = threading.Lock()


def read_rollup(record: RunRecord, use: Callable[[RollupView], T]) -> T | None:
    """Return what `use` makes of the run's rollup, or None if no rollup can be kept on disk.

    `use` may be called again, and must not keep the view.
    """
    root = record.paths.root
    with _OPEN_LOCK:
        opened = _OPEN.setdefault(root, _OpenRollup(record.paths))
        _OPEN.move_to_end(root)
        if len(_OPEN) > _MAX_OPEN:
            _OPEN.popitem(last=False)
    with opened.lock:
        try:
            return opened.read(record, use)
        except UnreadableChunkError:  # Something deletes cache/ as fast as it is written.
            return None
        except OSError as error:
            if error.errno is None:  # It is one of ours, such as for a newer format.
                raise
            return None


def advance_rollup(record: RunRecord, max_s: float) -> None:
    """Add to the saved rollup for about `max_s` at most. A failure only leaves it to readers."""
    deadline_s, paths = time.monotonic() + max_s, record.paths
    with contextlib.suppress(OSError, UnreadableChunkError):
        if not is_rolled_up(record):
            return
        files = ChunkFiles(saving.folder_of(paths))
        make_folder(files.folder, parents=True)
        rollup = saving.load(paths, files)
        try:
            rollup.update(record, deadline_s)
        except (OutdatedError, UnreadableChunkError):
            rollup = Rollup(files)
            rollup.update(record, deadline_s)
        if rollup.n_unsaved_values:
            saving.save(rollup, paths)


def _forget_after_fork() -> None:
    """Another thread may have held a lock."""
    global _OPEN_LOCK
    _OPEN_LOCK = threading.Lock()
    _OPEN.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
