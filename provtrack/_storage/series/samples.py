"""Reads sample ids a segment at a time, since they can be far too many to hold.

A first pass decodes only the steps, and the ids if one is asked for. It tells which segments have
wanted rows, and which of those a later attempt may have replaced. Only they are read any further.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History
from provtrack._storage.series.read_ahead import read_ahead
from provtrack._storage.series.sample_history import (
    Segment,
    StepRange,
    in_attempt,
    keep_calls,
    segments_to_compare,
    visible_calls,
)
from provtrack._storage.tables.columns import (
    Ints,
    Mask,
    empty_table,
    from_numpy,
    from_strings,
    run_starts,
    to_numpy,
    validity,
    with_column,
    with_label,
)
from provtrack._storage.tables.schemas import stored_schema
from provtrack._storage.tables.segments import read_segment, segments_by_writer


class _Query(NamedTuple):
    """The rows to read. A filter that is None keeps all of them."""

    table: str
    names: Sequence[str]
    columns: Sequence[str] = ()
    sample: int | str | None = None
    step: int | None = None
    context: str | None = None
    rank: int | None = None
    history: History = "current"

    @property
    def series(self) -> Sequence[str]:
        """The names whose calls replace one another. All values of samples are one series."""
        return () if self.table == "samples" else self.names

    @property
    def id_column(self) -> str:
        return "sample_text" if isinstance(self.sample, str) else "sample"

    def candidates(self, rows: pa.Table) -> pa.Table:
        """Keep the rows of the sample that are at the step, or that have no step yet."""
        if self.sample is not None:
            rows = _where(rows, _equals(rows[self.id_column], self.sample))
        if self.step is not None:
            rows = _where(rows, _equals(rows["step"], self.step) | ~validity(rows["step"]))
        return rows


def sample_batches(
    record: RunRecord, names: Sequence[str] = (), *, columns: Sequence[str] = ()
) -> Iterator[pa.Table]:
    """Yield current rows with `attempt` added and steps filled in, grouped by name in each batch.

    With `columns`, a batch is sure to have only those, and `step`, `rank`, `attempt` and `seq`.
    """
    needed = [*columns, "step", "rank", "seq"] if columns else []
    return _batches(record, _Query("samples", names, needed))


def array_batches(record: RunRecord, name: str) -> Iterator[pa.Table]:
    """Yield the current rows of one array, such as each batch's indices, in the same way."""
    return _batches(record, _Query("arrays", [name]))


def sample_ids(rows: pa.Table) -> pa.ChunkedArray:
    """Return the rows' ids as integers, or as strings if any id is one."""
    if rows["sample_text"].null_count == rows.num_rows:
        return rows["sample"]
    if rows["sample_text"].null_count == 0:
        return rows["sample_text"]
    return pc.coalesce(rows["sample_text"], rows["sample"].cast(pa.string()))


def with_one_id_column(rows: pa.Table) -> pa.Table:
    return with_column(rows, "sample", sample_ids(rows)).drop_columns("sample_text")


def read_samples(
    record: RunRecord,
    names: Sequence[str],
    *,
    sample: int | str | None,
    step: int | None,
    context: str | None,
    rank: int | None,
    history: History,
) -> pa.Table:
    """Read matching rows, with one `sample` column: of integers, or of strings if any id is one."""
    query = _Query("samples", names, (), sample, step, context, rank, history)
    parts = [in_attempt(empty_table(stored_schema("samples")), 0)]
    for rows in _batches(record, query):
        parts.append(rows.take(from_numpy(np.argsort(to_numpy(rows["seq"]), kind="stable"))))
    return with_one_id_column(pa.concat_tables(parts))


def _batches(record: RunRecord, query: _Query) -> Iterator[pa.Table]:
    segments = _segments(record, query)
    wanted, compared = _plan(record, query, segments)
    visible_in = functools.partial(visible_calls, record, query.table, query.series)
    all_calls = functools.cache(lambda: visible_in(segments, query.history))
    compared_calls = functools.cache(lambda: visible_in(compared, query.history))
    needs_comparing = set(compared)

    def read(segment: Segment) -> pa.Table:
        rows = read_segment(record, query.table, segment.id, query.names, columns=query.columns)
        rows = query.candidates(rows)
        return rows if query.context is None else with_label(rows, "context", [query.context])

    writer, seen = None, _SeenCalls()
    for segment, rows in zip(wanted, read_ahead(read, wanted), strict=True):
        if rows.num_rows == 0:
            continue
        if rows["step"].null_count:
            rows = keep_calls(rows, all_calls().get(segment))
            if query.step is not None:
                rows = _where(rows, _equals(rows["step"], query.step))
        elif segment in needs_comparing:
            rows = keep_calls(rows, compared_calls().get(segment))
        if segment.id.writer != writer:
            writer, seen = segment.id.writer, _SeenCalls()
        yield in_attempt(seen.without_repeats(rows), segment.attempt)


def _segments(record: RunRecord, query: _Query) -> list[Segment]:
    """List the segments that bear on the answer. With attempts, one rank's calls hide another's."""
    by_writer = segments_by_writer(record, query.table)
    only_rank = query.rank if len(record.attempts) == 1 else None
    return [
        Segment(segment, attempt.number)
        for attempt in record.attempts
        for writer in attempt.writers
        if only_rank in (None, writer.id.rank)
        for segment in by_writer.get(writer.id, [])
    ]


def _plan(
    record: RunRecord, query: _Query, segments: list[Segment]
) -> tuple[list[Segment], list[Segment]]:
    """Return the segments that may have wanted rows, and those whose calls must be compared."""
    of_rank = [segment for segment in segments if query.rank in (None, segment.id.writer.rank)]
    may_be_hidden = query.history == "current" and len(record.attempts) > 1
    if not may_be_hidden and query.sample is None and query.step is None:
        return of_rank, []
    columns = ["step"] if query.sample is None else ["step", query.id_column]
    names = query.series if may_be_hidden else query.names

    def survey(segment: Segment) -> tuple[StepRange, StepRange | None]:
        """Return the segment's steps, and those of its wanted rows if it has any."""
        rows = read_segment(record, query.table, segment.id, names, columns=columns).select(columns)
        steps = StepRange.of(rows["step"])
        if query.rank not in (None, segment.id.writer.rank):
            return steps, None
        if segment.id in record.journals and record.writers[segment.id.writer].is_running:
            return steps, StepRange(-np.inf, np.inf)  # It may gain any step before it is read.
        found = query.candidates(rows)
        if found.num_rows == 0:
            return steps, None
        return steps, steps if found is rows else StepRange.of(found["step"])

    surveyed = segments if may_be_hidden else of_rank
    surveys = dict(zip(surveyed, read_ahead(survey, surveyed), strict=True))
    steps = {segment: own for segment, (own, _) in surveys.items()}
    wanted = {segment: found for segment, (_, found) in surveys.items() if found is not None}
    return list(wanted), segments_to_compare(record, steps, wanted) if may_be_hidden else []


class _SeenCalls:
    """The calls of one writer so far. A write that is retried repeats some in a later segment."""

    def __init__(self) -> None:
        self._by_segment: list[tuple[int, Ints]] = []  # the highest seq, and each call's
        self._highest = -np.inf

    def without_repeats(self, rows: pa.Table) -> pa.Table:
        if rows.num_rows == 0:
            return rows
        seq = to_numpy(rows["seq"])
        calls = seq[run_starts(seq)]
        lowest, highest = int(calls.min()), int(calls.max())
        if lowest <= self._highest:
            earlier = [seqs for last, seqs in self._by_segment if last >= lowest]
            rows = _where(rows, ~np.isin(seq, np.concatenate(earlier)))
        self._by_segment.append((highest, calls))
        self._highest = max(self._highest, highest)
        return rows


def _equals(column: pa.ChunkedArray, value: int | str) -> Mask:
    if isinstance(value, str):
        is_equal: Mask = to_numpy(pc.equal(column, from_strings([value])[0]))
    else:
        is_equal = to_numpy(column) == value
    return is_equal & validity(column) if column.null_count else is_equal


def _where(rows: pa.Table, mask: Mask) -> pa.Table:
    return rows.filter(from_numpy(mask)) if mask.any() else rows.slice(0, 0)
