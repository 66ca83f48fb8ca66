"""Turns a journal segment into Parquet, in an order that is safe to stop at any point."""

import functools
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute  # now, since the recorder keeps forks away while it imports this module

from provtrack._format.events import Compacted
from provtrack._format.paths import RunPaths, SegmentId
from provtrack._format.tables import TABLES
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.decode import DecodedSegment, decode_segment
from provtrack._storage.tables.parquet import count_rows, write_table
from provtrack._storage.tables.segments import has_lost_its_seal


def compact_segment(
    paths: RunPaths,
    segment: SegmentId,
    *,
    writer_is_done: bool,
    note: Callable[[Compacted], object],
    is_cut: Callable[[bytes], bool] = lambda data: False,
    redact: Callable[[str], str] | None = None,
) -> bool:
    """Publish the segment's tables, `note` their digests, and then unlink it.

    An unsealed segment is left alone unless its writer will provably never add to it. A damaged
    one, or an unsealed one that `is_cut`, is kept beside its tables. Return True if it is gone.
    Logged texts pass through `redact`, since a secret may have become known after it was logged.
    """
    try:
        data = paths.segment(segment).read_bytes()
    except FileNotFoundError:
        return True
    decoded = decode_segment(data, segment)
    if not (decoded.sealed or writer_is_done):
        return False
    if not decoded.is_whole and _tables_hold_more(paths, segment, decoded):
        return False
    tables = dict(decoded.tables)
    if redact is not None and "texts" in tables:
        tables["texts"] = _redacted(tables["texts"], redact)
    digests = {
        name: write_table(paths.table_file(name, segment), name, table)
        for name, table in tables.items()
    }
    note(Compacted(segment=str(segment), size_bytes=decoded.size_bytes, tables=digests))
    if decoded.damage or decoded.torn or (not decoded.sealed and is_cut(data)):
        return False
    paths.segment(segment).unlink(missing_ok=True)
    return True


def _redacted(texts: pa.Table, redact: Callable[[str], str]) -> pa.Table:
    field = texts.field("value")
    values = pa.array(map(redact, texts["value"].to_pylist()), field.type)
    return texts.set_column(texts.schema.get_field_index("value"), field, values)


def _tables_hold_more(paths: RunPaths, segment: SegmentId, decoded: DecodedSegment) -> bool:
    """Tell whether Parquet has more rows than the segment, which is then stale or damaged."""
    rows = {name: table.num_rows for name, table in decoded.tables.items()}
    return any(count_rows(paths.table_file(t, segment)) > rows.get(t, 0) for t in TABLES)


def compact_leftovers(
    record: RunRecord,
    note: Callable[[Compacted], object],
    redact: Callable[[str], str] | None = None,
    *,
    force: bool = False,
) -> int:
    """Compact what ended and dead writers left behind. Return how many segments that removed.

    With `force`, a writer counts as dead if it shows no sign of life.
    """
    n_removed = 0
    for segment in sorted(record.journals):
        writer = record.writers[segment.writer]
        if writer.is_running:
            continue  # a live writer compacts its own segments
        path, compacted = record.paths.segment(segment), record.compacted.get(segment)
        try:
            size_bytes = path.stat().st_size
        except FileNotFoundError:
            continue
        if compacted is not None and size_bytes < compacted.size_bytes:
            continue  # a stale copy must not replace the tables of the whole segment
        done = force or writer.provably_dead or writer.end is not None
        is_cut = functools.partial(has_lost_its_seal, writer, segment=segment)
        n_removed += compact_segment(
            record.paths, segment, writer_is_done=done, note=note, is_cut=is_cut, redact=redact
        )
    return n_removed
