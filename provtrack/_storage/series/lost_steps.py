"""Finds the points that an attempt logged after the checkpoint which a later one went back to.

This is for the rewinds that autolog infers. It knows only the optimiser's step, while a script's
series may count epochs, samples or nothing. So a point is lost if it was logged once its rank had
taken the first of the steps that are done again.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from provtrack._format.events import Rewind
from provtrack._format.paths import SegmentId, WriterId
from provtrack._format.tables import AUTOLOG_CONTEXT, CONSOLE_CONTEXT
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Ints, Mask, to_numpy
from provtrack._storage.tables.segments import read_segment, segments_by_writer


def first_to_redo(record: RunRecord, rows: pa.Table) -> Ints | None:
    """Give each row the number of the first attempt that went back past it, or 0 if none did.

    Return None if the run has no inferred rewind.
    """
    lost = LostSteps(record)
    if not lost.resumes:
        return None
    number, rank, time = (to_numpy(rows[name]) for name in ("attempt", "rank", "time"))
    # What was printed stays, since it tells why the attempt ended.
    may_be_lost = ~to_numpy(columns.is_in(rows["context"], [CONSOLE_CONTEXT]))
    return lost.first_to_redo(number, rank, time, may_be_lost)


class LostSteps:
    """Reads an attempt's steps once. It takes over from `earlier` what cannot have changed."""

    def __init__(self, record: RunRecord, earlier: "LostSteps | None" = None) -> None:
        self.record = record
        resumes = ((attempt.number, _resumed_at(attempt)) for attempt in record.attempts[1:])
        self.resumes = [(number, step) for number, step in resumes if step is not None]
        self._cuts: dict[int, list[tuple[int, Ints]]] = {}
        self._sources: object = None
        before = record.attempts[:-1] if self.resumes else []
        if not any(writer.is_running for attempt in before for writer in attempt.writers):
            writers = [[(w.id, len(w.events)) for w in attempt.writers] for attempt in before]
            self._sources = self.resumes, writers
        if earlier is not None and self._sources is not None and earlier._sources == self._sources:
            self._cuts = earlier._cuts

    def first_to_redo(self, number: Ints, rank: Ints, time: Ints, may_be_lost: Mask) -> Ints | None:
        """Do what the function does, for points that are given by attempt, rank and time."""
        if not self.resumes:
            return None
        redone_by = np.zeros(len(number), np.int64)
        for attempt in self.record.attempts[: self.resumes[-1][0] - 1]:
            at = np.flatnonzero((number == attempt.number) & may_be_lost)
            for later_number, first_times in self._cuts_of(attempt) if len(at) else ():
                redone_by[at[time[at] >= first_times[rank[at]]]] = later_number
        return redone_by

    @cached_property
    def _segments(self) -> dict[WriterId, list[SegmentId]]:
        return segments_by_writer(self.record, "metrics")

    def _cuts_of(self, attempt: Attempt) -> list[tuple[int, Ints]]:
        """List the attempts that redid steps of this one, last first, and each rank's time then."""
        if attempt.number not in self._cuts:
            steps, ranks, times = _steps_taken(self.record, attempt, self._segments)
            last_step = steps.max(initial=np.iinfo(np.int64).min)
            n_ranks = max(writer.id.rank for writer in attempt.writers) + 1
            self._cuts[attempt.number] = [
                (later, _first_of_each_rank(ranks[steps >= step], times[steps >= step], n_ranks))
                for later, step in reversed(self.resumes)
                if later > attempt.number and step <= last_step
            ]
        return self._cuts[attempt.number]


def _resumed_at(attempt: Attempt) -> int | None:
    steps = (event.resumed_at for event in attempt.of(Rewind))
    return min((step for step in steps if step is not None), default=None)


def _steps_taken(
    record: RunRecord, attempt: Attempt, segments: dict[WriterId, list[SegmentId]]
) -> tuple[Ints, Ints, Ints]:
    """Return the step, rank and time of each loss and learning rate that autolog recorded."""
    parts = [np.empty((3, 0), np.int64)]
    for writer in attempt.writers:
        for segment in segments.get(writer.id, []):
            rows = read_segment(record, "metrics", segment, ["loss", "lr"])
            rows = columns.with_label(rows, "context", [AUTOLOG_CONTEXT])
            values = np.array([to_numpy(rows[name]) for name in ("step", "rank", "time")], np.int64)
            parts.append(values[:, columns.validity(rows["step"])])
    steps, ranks, times = np.concatenate(parts, axis=1)
    return steps, ranks, times


def _first_of_each_rank(ranks: Ints, times: Ints, n_ranks: int) -> Ints:
    """Return each rank's earliest time. Ranks are kept apart, since their clocks may differ."""
    first = np.full(max(n_ranks, ranks.max(initial=0) + 1), np.iinfo(np.int64).max)
    np.minimum.at(first, ranks, times)
    return first
