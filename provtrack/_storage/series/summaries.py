"""Sums up a run's metric series, reading points only where the files' footers cannot tell."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from provtrack._format.derived import Summary
from provtrack._format.events import Definition
from provtrack._format.paths import WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.phases import is_step_time
from provtrack._storage.series.reduce import reduce_ranks
from provtrack._storage.tables.columns import from_numpy, is_in, to_numpy
from provtrack._storage.tables.segments import (
    estimate_rows,
    read_footer,
    read_segment,
    segments_by_writer,
)
from provtrack._storage.tables.stats import SeriesStats, series_stats

_WRITERS_AT_A_GLANCE = 4
_BATCH_ROWS = 4_000_000
# Summing up a series and giving it a node in the graph take as long as reading this many points.
_ROWS_PER_SERIES = 400
Key = tuple[str, str | None]  # a series' name and context
# For each series and writer, the statistics of each segment.
_SegmentStats = dict[Key, dict[WriterId, list[SeriesStats]]]


class TooLargeError(Exception):
    """Summing up would take longer than reading as many points as the caller allowed."""


@dataclass
class RowBudget:
    """How many more points may be read."""

    rows: float

    def spend(self, rows: float) -> None:
        self.rows -= rows
        if self.rows < 0:
            raise TooLargeError


@dataclass
class SummarisedSeries:
    """A series' summary, and the `seq` of its last point in each writer."""

    summary: Summary
    last_seq: dict[WriterId, int]


def summarise(
    record: RunRecord, names: Sequence[str] = (), *, max_rows: float = math.inf
) -> list[SummarisedSeries]:
    """Sum up every series, or those of these names, in the order in which they were first logged.

    Raises `TooLargeError` if that would take longer than reading `max_rows` points.
    """
    budget = RowBudget(max_rows)
    segment_stats = _segment_stats(record, names, budget)
    budget.spend(len(segment_stats) * _ROWS_PER_SERIES)
    merged = _merge(record, segment_stats, budget)
    definitions = {(event.name, event.context): event for event in record.of(Definition)}
    result = []
    for key, by_writer in segment_stats.items():
        if key not in merged:  # all its points were rewound
            continue
        definition = definitions.get(key) or definitions.get((key[0], None))
        summary = _summary(merged[key], definition)
        if definition is not None and definition.is_met_by(summary.best):
            budget.spend(summary.count + phase_rows(record))
            summary = _with_time_to_goal(record, summary, definition)
        last_seq = {w: max(part.last_seq for part in parts) for w, parts in by_writer.items()}
        result.append(SummarisedSeries(summary, last_seq))
    return result


def summarise_values(record: RunRecord, names: Sequence[str] = ()) -> list[Summary]:
    """Give the summaries of `summarise` alone, which is less work for a large run."""
    return [series.summary for series in summarise(record, names)]


def summarise_ends(record: RunRecord) -> list[Summary]:
    """Sum up only the first and the last segments of a few ranks, at a cost that does not grow.

    It tells which series a run has, and how they began and ended. Where the ranks differ, a series
    has the figures of the one on which it ends highest.
    """
    segments = segments_by_writer(record, "metrics")
    by_attempt = ([w.id for w in a.writers if w.id in segments] for a in reversed(record.attempts))
    writers = next(filter(None, by_attempt), [])
    result: dict[Key, SeriesStats] = {}
    for writer in writers[:: len(writers) // _WRITERS_AT_A_GLANCE + 1]:
        merged: dict[Key, SeriesStats] = {}
        for segment in dict.fromkeys([segments[writer][0], *segments[writer][-2:]]):
            is_journal = segment in record.journals
            stats = None if is_journal else read_footer(record, "metrics", segment)[1]
            for part in stats or series_stats(read_segment(record, "metrics", segment)):
                key = part.name, part.context
                merged[key] = merged[key].merge(part) if key in merged else part
        for key, part in merged.items():
            highest = result.setdefault(key, part).last.value
            if part.last.value > highest or math.isnan(part.last.value):
                result[key] = part
    return [_summary(stats, None) for stats in result.values()]


def _segment_stats(record: RunRecord, names: Sequence[str], budget: RowBudget) -> _SegmentStats:
    """Take each segment's statistics from its footer, or else from its points."""
    result: _SegmentStats = {}
    segments = segments_by_writer(record, "metrics")
    writers = [writer.id for attempt in record.attempts for writer in attempt.writers]
    for writer in writers:
        for segment in segments.get(writer, []):
            is_journal = segment in record.journals
            stats = None if is_journal else read_footer(record, "metrics", segment)[1]
            if stats is None:
                budget.spend(estimate_rows(record, "metrics", segment))
                points = read_segment(record, "metrics", segment, names)
                if len(points["name"].unique()) * _ROWS_PER_SERIES > budget.rows:
                    raise TooLargeError
                stats = series_stats(points)
            for part in stats:
                if not names or part.name in names:
                    by_writer = result.setdefault((part.name, part.context), {})
                    by_writer.setdefault(writer, []).append(part)
    return result


def _merge(
    record: RunRecord, segment_stats: _SegmentStats, budget: RowBudget
) -> dict[Key, SeriesStats]:
    """Merge each series' statistics. Several writers, a retry or a rewind call for its points."""
    rewound = [attempt for attempt in record.attempts if record.cutoff(attempt.number) is not None]
    rewound_writers = {writer.id for attempt in rewound for writer in attempt.writers}
    merged: dict[Key, SeriesStats] = {}
    rows_to_read: Counter[str] = Counter()
    for key, by_writer in segment_stats.items():
        parts = list(itertools.chain(*by_writer.values()))
        in_order = all(a.last_seq < b.first_seq for a, b in itertools.pairwise(parts))
        if len(by_writer) == 1 and in_order and rewound_writers.isdisjoint(by_writer):
            merged[key] = functools.reduce(SeriesStats.merge, parts)
        else:
            rows_to_read[key[0]] += sum(part.size for part in parts)
    if rows_to_read.total() > budget.rows:
        raise TooLargeError
    for batch in _batches(rows_to_read):
        averaged = reduce_ranks(read_rows(record, "metrics", batch), "mean")
        merged.update(((stats.name, stats.context), stats) for stats in series_stats(averaged))
    return merged


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    """Group names so that no more than about `_BATCH_ROWS` points are in memory at once."""
    batch: list[str] = []
    rows = 0
    for name, size in sizes.items():
        if batch and rows + size > _BATCH_ROWS:
            yield batch
            batch, rows = [], 0
        batch.append(name)
        rows += size
    if batch:
        yield batch


def _summary(stats: SeriesStats, definition: Definition | None) -> Summary:
    best = None
    if definition is not None and not math.isnan(stats.low.value):
        best = stats.low if definition.best == "min" else stats.high
    return Summary(
        name=stats.name,
        context=stats.context,
        count=stats.size,
        last=stats.last.value,
        last_step=stats.last.step_or_position,
        min=stats.low.value,
        max=stats.high.value,
        direction=definition.best if definition else None,
        best=best.value if best else None,
        best_step=best.step_or_position if best else None,
        goal=definition.goal if definition else None,
    )


def phase_rows(record: RunRecord) -> int:
    return sum(read_footer(record, "phases", segment)[0] for segment in record.tables["phases"])


def _with_time_to_goal(record: RunRecord, summary: Summary, definition: Definition) -> Summary:
    """Add the step and the time at which the goal was reached to a summary.

    Earlier attempts count in full, replayed work included. The gaps between them do not count.
    """
    rows = read_rows(record, "metrics", [summary.name])
    rows = reduce_ranks(rows.filter(is_in(rows["context"], [summary.context])), "mean")
    met = (i for i, value in enumerate(to_numpy(rows["value"])) if definition.is_met_by(value))
    index = next(met, None)
    if index is None:
        return summary
    step, number, time_us = (int(to_numpy(rows[c])[index]) for c in ("step", "attempt", "time"))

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
