"""When a metric first reached its goal, in steps, in wall time and in time spent on training."""

import numpy as np

from provtrack._format.derived import Summary
from provtrack._format.events import Definition
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.phases import is_step_time
from provtrack._storage.series.reduce import reduce_ranks
from provtrack._storage.tables.columns import from_numpy, is_in, to_numpy
from provtrack._storage.tables.segments import count_rows


def phase_rows(record: RunRecord) -> int:
    return sum(count_rows(record, "phases", segment) for segment in record.tables["phases"])


def with_time_to_goal(record: RunRecord, summary: Summary, definition: Definition) -> Summary:
    """Add the step and the time at which the goal was reached to a summary."""
    rows = read_rows(record, "metrics", [summary.name])
    rows = reduce_ranks(rows.filter(is_in(rows["context"], [summary.context])), "mean")
    met = (i for i, value in enumerate(to_numpy(rows["value"])) if definition.is_met_by(value))
    index = next(met, None)
    if index is None:
        return summary
    step, number, time_us = (int(to_numpy(rows[c])[index]) for c in ("step", "attempt", "time"))
    return with_goal_at(record, summary, step, number, time_us)


def with_goal_at(
    record: RunRecord, summary: Summary, step: int, number: int, time_us: int
) -> Summary:
    """Add that the goal was reached at this step and time, in the attempt of this number.

    Earlier attempts count in full, replayed work included. The gaps between them do not count.
    """
    starts = [rank.start.time for rank in record.attempts[number - 1].ranks if rank.start]
    wall_s = None
    if starts:
        wall_s = max(time_us / 1e6 - min(starts).timestamp(), 0.0)
        wall_s += sum(attempt.duration_s for attempt in record.attempts[: number - 1])
    train_s = _train_time_s(record, number, time_us)
    update = {"goal_step": step, "time_to_goal_s": wall_s, "train_time_to_goal_s": train_s}
    return summary.model_copy(update=update)


def _train_time_s(record: RunRecord, number: int, time_us: int) -> float | None:
    """Add up each attempt's time inside training steps until then, averaged over its ranks."""
    phases = read_rows(record, "phases", history="all")
    phases = phases.filter(from_numpy(is_step_time(phases)))
    if phases.num_rows == 0:
        return None
    attempt, rank, start, seconds = (
        to_numpy(phases[column]) for column in ("attempt", "rank", "time", "duration_s")
    )
    before = (attempt < number) | ((attempt == number) & (start <= time_us))
    masks = (attempt == value for value in np.unique(attempt))
    return sum(float(seconds[before & mask].sum()) / len(np.unique(rank[mask])) for mask in masks)
