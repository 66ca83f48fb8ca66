"""A table's rows as a reader sees them: by attempt, with steps filled in and replays hidden."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from provtrack._format.events import Adding, Rewind
from provtrack._format.paths import SegmentId, WriterId
from provtrack._storage.run import Attempt, RunRecord, lowest_of_later
from provtrack._storage.series.lost_steps import first_to_redo
from provtrack._storage.series.read_ahead import read_ahead
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import (
    ConstantColumns,
    Ints,
    Mask,
    filter_rows,
    from_numpy,
    is_constant,
    to_numpy,
    with_label,
)
from provtrack._storage.tables.schemas import stored_schema, with_attempt
from provtrack._storage.tables.segments import in_logging_order, read_segment, segments_by_writer

History = Literal["current", "all"]
_MIN_SEGMENTS_FOR_THREADS = 8
_MIN_SEGMENTS_TO_SKIP_SOME = 256  # fewer are read sooner than a rollup is loaded


def read_rows(
    record: RunRecord,
    table: str,
    names: Sequence[str] = (),
    *,
    context: str | None = None,
    rank: int | None = None,
    history: History = "current",
) -> pa.Table:
    """Read a table's rows, ordered by attempt, then by rank, then as they were logged."""
    segments = segments_by_writer(record, table)
    if table == "metrics" and names:
        segments = _that_may_hold(record, segments, names)
    # What one rank replays hides the others' points too, so with attempts all ranks are read.
    only_rank = rank if len(record.attempts) == 1 else None
    constants = ConstantColumns()

    def read(segment: SegmentId) -> pa.Table:
        rows = read_segment(record, table, segment, names)
        return constants.shrink(rows if context is None else with_label(rows, "context", [context]))

    parts, numbers = [columns.empty_table(stored_schema(table))], []
    for attempt in record.attempts:
        number = from_numpy(np.array([attempt.number], np.int32))[0]
        for writer in attempt.writers:
            if writer.id in segments and only_rank in (None, writer.id.rank):
                part = in_logging_order(_read_all(read, segments[writer.id]))
                parts.append(part)
                numbers += [constants.repeat(number, len(chunk)) for chunk in part["seq"].chunks]
    rows = with_attempt(pa.concat_tables(parts), pa.chunked_array(numbers, pa.int32()))

    if "step" in rows.column_names:
        rows = apply_history(record, rows, history)
    if rank is not None and only_rank is None:
        rows = rows.filter(from_numpy(to_numpy(rows["rank"]) == rank))
    return rows


def _that_may_hold(
    record: RunRecord, segments: dict[WriterId, list[SegmentId]], names: Sequence[str]
) -> dict[WriterId, list[SegmentId]]:
    if len(segments) < 2 or sum(map(len, segments.values())) < _MIN_SEGMENTS_TO_SKIP_SOME:
        return segments
    from provtrack._storage.rollups.owners import segments_without

    skipped = segments_without(record, names)
    left = {writer: [s for s in own if s not in skipped] for writer, own in segments.items()}
    return {writer: own for writer, own in left.items() if own}


def _read_all(read: Callable[[SegmentId], pa.Table], segments: list[SegmentId]) -> list[pa.Table]:
    if len(segments) < _MIN_SEGMENTS_FOR_THREADS:
        return list(map(read, segments))
    return list(read_ahead(read, segments, ahead=len(segments)))


def apply_history(record: RunRecord, rows: pa.Table, history: History) -> pa.Table:
    """Fill in steps and drop what is hidden, for rows that are in the order of `read_rows`."""
    if rows.num_rows == 0:
        return rows
    return apply_redone(record, rows, history, first_to_redo(record, rows))


def apply_redone(
    record: RunRecord, rows: pa.Table, history: History, redone_by: Ints | None
) -> pa.Table:
    """Do what `apply_history` does, given what `first_to_redo` says of the rows."""
    has_step = columns.validity(rows["step"])
    if not has_step.all():
        steps = _filled_steps(record, rows, has_step, redone_by)
        rows = columns.with_column(rows, "step", from_numpy(steps))
    if history == "current" and len(record.attempts) > 1:
        hidden = _hidden(record, rows, has_step)
        rows = filter_rows(rows, ~(hidden if redone_by is None else hidden | (redone_by > 0)))
    return rows


def series_of(rows: pa.Table) -> Ints:
    """Give each row the number of its series."""
    return columns.codes(rows["name"], rows["context"])


def _filled_steps(
    record: RunRecord, rows: pa.Table, has_step: Mask, redone_by: Ints | None
) -> Ints:
    """Give each point with no step its position in its series.

    An attempt goes on from the furthest point of any rank, so ranks that a kill left at different
    lengths are in step again; after a rewind, it goes on from there.
    """
    if all(is_constant(rows[label]) for label in ("attempt", "rank", "context", "name")):
        position = np.arange(rows.num_rows)
        return np.where(has_step, to_numpy(rows["step"]), position) if has_step.any() else position
    series, attempt_number = series_of(rows), to_numpy(rows["attempt"])
    position = columns.positions(attempt_number, series, to_numpy(rows["rank"]))
    length = np.zeros(series.max() + 1, np.int64)
    for attempt, span in _attempt_spans(record, attempt_number):
        if (rewind := _given_rewind(attempt)) is not None:
            length = np.minimum(length, max(rewind, 0))
        if redone_by is not None:
            lost = redone_by == attempt.number
            np.minimum.at(length, series[lost], position[lost])
        position[span] += length[series[span]]
        np.maximum.at(length, series[span], position[span] + 1)
    return np.where(has_step, to_numpy(rows["step"]), position)


def _attempt_spans(record: RunRecord, attempt_number: Ints) -> list[tuple[Attempt, slice]]:
    """Pair each attempt with the slice of its rows, which may be empty."""
    numbers = np.arange(1, len(record.attempts) + 2, dtype=attempt_number.dtype)
    bounds = np.searchsorted(attempt_number, numbers)
    return list(zip(record.attempts, map(slice, bounds, bounds[1:]), strict=False))


def _hidden(record: RunRecord, rows: pa.Table, has_step: Mask) -> Mask:
    """Mark the rows whose step a later attempt has logged again, or has rewound."""
    step, number = to_numpy(rows["step"]), to_numpy(rows["attempt"])
    spans = _attempt_spans(record, number)
    hidden = np.zeros(len(step), bool)
    # Only rows where attempts overlap are grouped: seldom more than the steps since a checkpoint.
    contested = _overlap(step, [span for _, span in spans if span.start < span.stop]) & has_step
    if contested.any():
        labels = filter_rows(rows.select(["name", "context"]), contested)
        order, starts, sizes = columns.group(series_of(labels), step[contested])
        at = np.flatnonzero(contested)[order]
        adding = [attempt.number for attempt in record.attempts if attempt.of(Adding)]
        replacing = np.where(np.isin(number[at], adding), 0, number[at])
        hidden[at] = number[at] < np.repeat(np.maximum.reduceat(replacing, starts), sizes)
    cutoffs = lowest_of_later(list(map(_given_rewind, record.attempts)))
    for (_, span), cutoff in zip(spans, cutoffs, strict=True):
        if cutoff is not None:
            hidden[span] |= step[span] >= cutoff
    return hidden


def _given_rewind(attempt: Attempt) -> int | None:
    """Return the lowest step that the attempt gave to `rewind`, which holds for every series."""
    events = attempt.of(Rewind)
    return min((event.step for event in events if event.resumed_at is None), default=None)


def _overlap(step: Ints, spans: list[slice]) -> Mask:
    """Mark the rows whose step an earlier or a later attempt may also have."""
    lows, highs = [step[span].min() for span in spans], [step[span].max() for span in spans]
    overlap = np.zeros(len(step), bool)
    for span, highest in zip(spans[1:], np.maximum.accumulate(highs), strict=False):
        overlap[span] |= step[span] <= highest
    for span, lowest in zip(spans[-2::-1], np.minimum.accumulate(lows[::-1]), strict=False):
        overlap[span] |= step[span] >= lowest
    return overlap
