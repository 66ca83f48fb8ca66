"""Reads sample ids a segment at a time, since they can be far too many to hold."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._format.paths import SegmentId, WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History, apply_history
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Ints, from_numpy, to_numpy
from provtrack._storage.tables.schemas import stored_schema, with_attempt
from provtrack._storage.tables.segments import read_segment, segments_by_writer

Calls = tuple[Ints, Ints]  # the seq and the step of each visible call, by seq


def sample_batches(
    record: RunRecord,
    names: Sequence[str] = (),
    *,
    rank: int | None = None,
    history: History = "current",
) -> Iterator[pa.Table]:
    """Yield rows with `attempt` added and steps filled in, grouped by name within each batch."""
    return _batches(record, "samples", names, rank, history)


def array_batches(record: RunRecord, name: str) -> Iterator[pa.Table]:
    """Yield the current rows of one array, such as each batch's indices, in the same way."""
    return _batches(record, "arrays", [name], None, "current")


def sample_ids(rows: pa.Table) -> pa.ChunkedArray:
    """Return the rows' ids as integers, or as strings if any id is one."""
    if rows["sample_text"].null_count == rows.num_rows:
        return rows["sample"]
    return pc.coalesce(rows["sample_text"], rows["sample"].cast(pa.string()))


def _batches(
    record: RunRecord, table: str, names: Sequence[str], rank: int | None, history: History
) -> Iterator[pa.Table]:
    segments = segments_by_writer(record, table)
    series = () if table == "samples" else names
    # A second pass over the files, which only a resume, a retry or a missing step calls for.
    visible = functools.cache(lambda: _visible_calls(record, table, series, segments, history))
    for attempt in record.attempts:
        for writer in attempt.writers:
            if rank not in (None, writer.id.rank):
                continue
            latest_seq = -1
            for segment in segments.get(writer.id, []):
                rows = read_segment(record, table, segment, names)
                if rows.num_rows == 0:
                    continue
                seq = to_numpy(rows["seq"])
                if len(record.attempts) > 1 or rows["step"].null_count or seq.min() <= latest_seq:
                    rows = _keep_calls(rows, visible().get(segment))
                latest_seq = max(latest_seq, seq.max())
                yield _in_attempt(rows, attempt.number)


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
    parts = [_in_attempt(columns.empty_table(stored_schema("samples")), 0)]
    wanted = {"sample_text" if isinstance(sample, str) else "sample": sample}
    for rows in sample_batches(record, names, rank=rank, history=history):
        for column, value in {**wanted, "step": step, "context": context}.items():
            if value is not None:
                rows = rows.filter(pc.equal(rows[column], value))
        parts.append(rows.take(from_numpy(np.argsort(to_numpy(rows["seq"]), kind="stable"))))
    rows = pa.concat_tables(parts)
    return columns.with_column(rows, "sample", sample_ids(rows)).drop_columns("sample_text")


def _in_attempt(rows: pa.Table, number: int) -> pa.Table:
    return with_attempt(rows, from_numpy(np.full(rows.num_rows, number, np.int32)))


def _keep_calls(rows: pa.Table, calls: Calls | None) -> pa.Table:
    """Keep the rows of these calls, and give them the calls' steps."""
    if calls is None:
        return rows.slice(0, 0)
    seq = to_numpy(rows["seq"])
    at = np.minimum(np.searchsorted(calls[0], seq), len(calls[0]) - 1)
    rows = columns.with_column(rows, "step", from_numpy(calls[1][at]))
    return rows.filter(from_numpy(calls[0][at] == seq))


def _visible_calls(
    record: RunRecord,
    table: str,
    names: Sequence[str],
    segments: dict[WriterId, list[SegmentId]],
    history: History,
) -> dict[SegmentId, Calls]:
    """Apply the history to one row for each call. The calls of a context count as one series."""
    parts = []
    files: list[SegmentId] = []
    for attempt in record.attempts:
        for writer in attempt.writers:
            writer_calls = []
            for segment in segments.get(writer.id, []):
                rows = read_segment(record, table, segment, names)
                calls = _first_of_each_seq(rows.select(["context", "step", "rank", "time", "seq"]))
                number = from_numpy(np.full(calls.num_rows, len(files)))
                writer_calls.append(
                    _in_attempt(calls, attempt.number).append_column("file", number)
                )
                files.append(segment)
            if writer_calls:
                parts.append(_first_of_each_seq(pa.concat_tables(writer_calls)))
    calls = pa.concat_tables(parts)
    calls = apply_history(record, calls.append_column("name", calls["context"]), history)
    file, seq, step = (to_numpy(calls[name]) for name in ("file", "seq", "step"))
    order, starts, _ = columns.group(file)
    return {
        files[file[at[0]]]: (seq[at], step[at]) for at in np.split(order, starts[1:]) if len(at)
    }


def _first_of_each_seq(rows: pa.Table) -> pa.Table:
    return rows.take(from_numpy(np.unique(to_numpy(rows["seq"]), return_index=True)[1]))
