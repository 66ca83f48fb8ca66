"""Sums up a run's metric series, reading points only where the files' footers cannot tell."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from provtrack._format.derived import Summary
from provtrack._format.events import Definition
from provtrack._format.paths import WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.series import goals
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.reduce import reduce_ranks
from provtrack._storage.tables.segments import read_footer, read_segment, segments_by_writer
from provtrack._storage.tables.stats import Stats, series_stats

_BATCH_ROWS = 4_000_000
# Summing up a series and giving it a node in the graph take as long as reading this many points.
_ROWS_A_SERIES = 400
Key = tuple[str, str | None]


class TooLargeError(Exception):
    """Summing up would take longer than reading as many points as the caller allowed."""


@dataclass
class Series:
    summary: Summary
    last_seq: dict[WriterId, int] = field(default_factory=dict)


def summarise(
    record: RunRecord, names: Sequence[str] = (), *, max_rows: float = math.inf
) -> list[Series]:
    """Every series, or those of these names, in the order in which they were first logged."""
    pieces: dict[Key, dict[WriterId, list[Stats]]] = {}
    rewound = set()
    segments = segments_by_writer(record, "metrics")
    for attempt in record.attempts:
        for writer in attempt.writers:
            if record.cutoff(attempt.number) is not None:
                rewound.add(writer.id)
            for segment in segments.get(writer.id, []):
                if segment in record.journals:
                    rows, stats = _rows_at_most(record.paths.segment(segment)), None
                else:
                    rows, stats = read_footer(record, "metrics", segment)
                if stats is None:
                    if (max_rows := max_rows - rows) < 0:
                        raise TooLargeError
                    points = read_segment(record, "metrics", segment, names)
                    if len(points["name"].unique()) * _ROWS_A_SERIES > max_rows:
                        raise TooLargeError
                    stats = series_stats(points)
                for piece in stats:
                    if not names or piece.name in names:
                        by_writer = pieces.setdefault((piece.name, piece.context), {})
                        by_writer.setdefault(writer.id, []).append(piece)

    if (max_rows := max_rows - len(pieces) * _ROWS_A_SERIES) < 0:
        raise TooLargeError
    merged: dict[Key, Stats] = {}
    to_read: dict[str, int] = {}
    for key, by_writer in pieces.items():
        own = next(iter(by_writer.values()))
        in_order = all(a.last_seq < b.first_seq for a, b in itertools.pairwise(own))
        if len(by_writer) == 1 and in_order and rewound.isdisjoint(by_writer):
            merged[key] = functools.reduce(Stats.then, own)
        else:
            size = sum(piece.size for own in by_writer.values() for piece in own)
            to_read[key[0]] = to_read.get(key[0], 0) + size
    if sum(to_read.values()) > max_rows:
        raise TooLargeError
    for batch in _batches(to_read):
        averaged = reduce_ranks(read_rows(record, "metrics", batch), "mean")
        merged.update(((stats.name, stats.context), stats) for stats in series_stats(averaged))

    definitions = {(event.name, event.context): event for event in record.of(Definition)}
    result = []
    for key, by_writer in pieces.items():
        if key in merged:
            definition = definitions.get(key) or definitions.get((key[0], None))
            summary = _summary(merged[key], definition)
            if definition is not None and definition.is_met_by(summary.best):
                if (max_rows := max_rows - summary.count - goals.phase_rows(record)) < 0:
                    raise TooLargeError
                summary = goals.with_time_to_goal(record, summary, definition)
            last_seq = {w: max(piece.last_seq for piece in own) for w, own in by_writer.items()}
            result.append(Series(summary, last_seq))
    return result


def _rows_at_most(journal: Path) -> int:
    try:
        return journal.stat().st_size // 8
    except OSError:
        return 0


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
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


def _summary(stats: Stats, definition: Definition | None) -> Summary:
    best = None
    if definition is not None and not math.isnan(stats.low.value):
        best = stats.low if definition.best == "min" else stats.high
    return Summary(
        name=stats.name,
        context=stats.context,
        count=stats.size,
        last=stats.last.value,
        last_step=stats.last.at,
        min=stats.low.value,
        max=stats.high.value,
        direction=definition.best if definition else None,
        best=best.value if best else None,
        best_step=best.at if best else None,
        goal=definition.goal if definition else None,
    )
