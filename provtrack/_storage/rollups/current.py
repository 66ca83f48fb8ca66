"""A group's current history: the positions that no later attempt has replaced, and their steps."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format.layouts import NO_STEP
from provtrack._format.tables import CONSOLE_CONTEXT
from provtrack._storage.rollups.chunk import Calls
from provtrack._storage.rollups.chunk_files import ChunkFiles
from provtrack._storage.rollups.group import Group
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import apply_redone
from provtrack._storage.series.lost_steps import LostSteps
from provtrack._storage.tables.columns import Ints, Mask, from_numpy, from_strings, to_numpy


class Call(NamedTuple):
    """One position of a group."""

    attempt: int
    step: int
    time: int  # on the lowest rank, in microseconds
    latest_time: int  # on any rank


class CurrentGroup:
    """With one attempt nothing is read. With more, the steps of all positions are."""

    def __init__(
        self, group: Group, context: str | None, files: ChunkFiles, lost: LostSteps
    ) -> None:
        self.group, self.files, self._context, self._lost = group, files, context, lost
        self.steps: Ints | None = None  # of each position, if they are not those of the chunks
        self._is_current: Mask | None = None
        if len(lost.record.attempts) > 1:
            self._apply_history(lost.record)

    @cached_property
    def size(self) -> int:
        return self.group.size if self._is_current is None else int(self._is_current.sum())

    def chunks(self) -> Iterator[tuple[int, slice, Mask | None]]:
        """Yield each chunk that has current points: its index, positions, and mask if not all."""
        for index, chunk in enumerate(self.group.chunks):
            start = self.group.chunk_starts[index]
            span = slice(start, start + chunk.size)
            mask = None if self._is_current is None else self._is_current[span]
            if mask is None or mask.any():
                yield index, span, None if mask is None or mask.all() else mask

    def last_position(self) -> int:
        if self._is_current is None:
            return self.group.size - 1
        return len(self._is_current) - 1 - int(self._is_current[::-1].argmax())

    def first_positions(self) -> dict[int, int]:
        """Give the first current position of each attempt that has one."""
        starts, firsts = self.group.attempt_starts, {}
        ends = [*starts.values(), self.group.size][1:]
        for (attempt, start), end in zip(starts.items(), ends, strict=True):
            if self._is_current is None:
                firsts[attempt] = start
            elif self._is_current[start:end].any():
                firsts[attempt] = start + int(self._is_current[start:end].argmax())
        return firsts

    def call_at(self, position: int) -> Call:
        index = int(np.searchsorted(self.group.chunk_starts, position, "right")) - 1
        calls, at = self.group.calls(index, self.files), position - self.group.chunk_starts[index]
        step = calls.step[at] if self.steps is None else self.steps[position]
        attempt = max(n for n, start in self.group.attempt_starts.items() if start <= position)
        times = int(calls.time[at]), int(calls.latest_time[at])
        return Call(attempt, position if step == NO_STEP else int(step), *times)

    def _apply_history(self, record: RunRecord) -> None:
        """Ranks agree on the steps, so the group is judged as one rank's one series would be."""
        group, size = self.group, self.group.size
        parts = [group.calls(index, self.files) for index in range(len(group.chunks))]
        calls = Calls(*np.concatenate(parts, axis=1))
        lengths = np.diff([*group.attempt_starts.values(), size])
        attempt = np.repeat(np.array([*group.attempt_starts], np.int64), lengths)
        label = pa.repeat(from_strings([""])[0], size)
        columns = {
            "name": label,
            "context": label,
            "attempt": from_numpy(attempt),
            "rank": from_numpy(np.zeros(size, np.int32)),
            "step": from_numpy(calls.step, calls.step != NO_STEP),
            "position": from_numpy(np.arange(size)),
        }
        may_be_lost = np.full(size, self._context != CONSOLE_CONTEXT)
        redone_by = self._lost.first_to_redo(attempt, calls.rank, calls.time, may_be_lost)
        rows = pa.Table.from_arrays(list(columns.values()), list(columns))
        rows = apply_redone(record, rows, "current", redone_by)
        positions = to_numpy(rows["position"])
        self.steps, self._is_current = np.zeros(size, np.int64), np.zeros(size, bool)
        self.steps[positions], self._is_current[positions] = to_numpy(rows["step"]), True
