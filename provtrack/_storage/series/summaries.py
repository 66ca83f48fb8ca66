"""Sums up a run's metric series: from the files' footers, a rollup, or else the points."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from provtrack._format.derived import Summary
from provtrack._format.events import Definition
from provtrack._format.paths import WriterId
from provtrack._storage.rollups import access, saving
from provtrack._storage.rollups.summaries import summarise_rollup
from provtrack._storage.run import RunRecord
from provtrack._storage.series.goals import phase_rows, with_time_to_goal
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.reduce import reduce_ranks
from provtrack._storage.tables.segments import (
    estimate_rows,
    read_footer,
    read_segment,
    segments_by_writer,
)
from provtrack._storage.tables.stats import SeriesStats, series_stats

_WRITERS_AT_A_GLANCE = 4
_BATCH_ROWS = 4_000_000
_MAX_NAMES_TO_SELECT = 100  # More are not worth telling apart while a segment is read.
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
    summaries = None
    if max_rows == math.inf and _is_worth_a_rollup(record, segment_stats):
        summaries = _from_rollup(record, names)
    if summaries is None:
        summaries = _from_records(record, segment_stats, budget)
    result = []
    for summary in summaries:
        by_writer = segment_stats.get((summary.name, summary.context))
        if by_writer is not None:  # A live run may have logged a new series meanwhile.
            last_seq = {w: max(part.last_seq for part in parts) for w, parts in by_writer.items()}
            result.append(SummarisedSeries(summary, last_seq))
    return result


def summarise_values(record: RunRecord, names: Sequence[str] = ()) -> list[Summary]:
    """Give the summaries of `summarise` alone, which for a large run takes no footer."""
    # A rollup reads every series, so it is not begun for the sake of a few.
    if (not names or saving.is_saved(record.paths)) and access.is_rolled_up(record):
        summaries = _from_rollup(record, names)
        if summaries is not None:
            return summaries
    return [series.summary for series in summarise(record, names)]


def _is_worth_a_rollup(record: RunRecord, segment_stats: _SegmentStats) -> bool:
    shared = (by_writer for by_writer in segment_stats.values() if len(by_writer) > 1)
    n_rows = sum(part.size for each in shared for parts in each.values() for part in parts)
    return n_rows > _BATCH_ROWS and access.is_rolled_up(record)


def _from_rollup(record: RunRecord, names: Sequence[str]) -> list[Summary] | None:
    """The series that a rollup cannot hold are read from the records."""
    by_key = access.read_rollup(record, lambda view: summarise_rollup(view, names))
    if by_key is None:
        return None
    irregular = {key for key, summary in by_key.items() if summary is None}
    if irregular:
        budget, their_names = RowBudget(math.inf), {name for name, _ in irregular}
        wanted = sorted(their_names) if len(their_names) <= _MAX_NAMES_TO_SELECT else []
        stats = _segment_stats(record, wanted, budget)
        plain = _from_records(record, {k: stats[k] for k in stats if k in irregular}, budget)
        by_key.update(((summary.name, summary.context), summary) for summary in plain)
    return [summary for summary in by_key.values() if summary is not None]


def _from_records(
    record: RunRecord, segment_stats: _SegmentStats, budget: RowBudget
) -> list[Summary]:
    merged = _merge(record, segment_stats, budget)
    definitions = {(event.name, event.context): event for event in record.of(Definition)}
    result = []
    for key in segment_stats:
        if key not in merged:  # all its points were rewound
            continue
        definition = definitions.get(key) or definitions.get((key[0], None))
        summary = _summary(merged[key], definition)
        if definition is not None and definition.is_met_by(summary.best):
            budget.spend(summary.count + phase_rows(record))
            summary = with_time_to_goal(record, summary, definition)
        result.append(summary)
    return result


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
