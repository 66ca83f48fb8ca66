"""Finds the points that an attempt logged after the checkpoint which a later one went back to.

This is for the rewinds that autolog infers. It knows only the optimiser's step, while a script's
series may count epochs, samples or nothing. So a point is lost if it was logged once its rank had
taken the first of the steps that are done again.
"""

import numpy as np
import pyarrow as pa

from provtrack._format.events import Rewind
from provtrack._format.paths import SegmentId, WriterId
from provtrack._format.tables import AUTOLOG_CONTEXT, CONSOLE_CONTEXT
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Ints, to_numpy
from provtrack._storage.tables.segments import read_segment, segments_by_writer


def first_to_redo(record: RunRecord, rows: pa.Table) -> Ints | None:
    """Give each row the number of the first attempt that went back past it, or 0 if none did.

    Return None if the run has no inferred rewind.
    """
    resumes = {attempt.number: _resumed_at(attempt) for attempt in record.attempts[1:]}
    later = [(number, step) for number, step in resumes.items() if step is not None]
    if not later:
        return None
    number, rank, time = (to_numpy(rows[name]) for name in ("attempt", "rank", "time"))
    # What was printed stays, since it tells why the attempt ended.
    may_be_lost = ~to_numpy(columns.is_in(rows["context"], [CONSOLE_CONTEXT]))
    redone_by = np.zeros(rows.num_rows, np.int64)
    n_ranks, segments = int(rank.max()) + 1, segments_by_writer(record, "metrics")
    for attempt in record.attempts[: later[-1][0] - 1]:
        at = np.flatnonzero((number == attempt.number) & may_be_lost)
        if len(at) == 0:
            continue
        steps, ranks, times = _steps_taken(record, attempt, segments)
        last_step = steps.max(initial=np.iinfo(np.int64).min)
        for later_number, step in reversed(later):
            if later_number > attempt.number and step <= last_step:
                lost = steps >= step
                first_times = _first_of_each_rank(ranks[lost], times[lost], n_ranks)
                redone_by[at[time[at] >= first_times[rank[at]]]] = later_number
    return redone_by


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
