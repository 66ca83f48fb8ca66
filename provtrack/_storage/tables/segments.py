"""A table's rows as they are stored: each segment once, from its journal or its Parquet file."""

import errno
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from provtrack._format import packs
from provtrack._format.events import Notice
from provtrack._format.paths import SegmentId, WriterId
from provtrack._storage.run import RunRecord
from provtrack._storage.tables import parquet
from provtrack._storage.tables.columns import (
    Ints,
    codes,
    empty_table,
    from_numpy,
    positions,
    to_numpy,
    with_label,
)
from provtrack._storage.tables.decode import DecodedSegment, decode_segment, decode_stored
from provtrack._storage.tables.footers import need_not_fetch
from provtrack._storage.tables.schemas import stored_schema
from provtrack._storage.tables.stats import SeriesStats
from provtrack._storage.writers import WriterLog

# How many of a live writer's newest segments are looked for by name.
_RECENT_SEGMENTS = 64
_SMALL_JOURNAL_BYTES = 4096
_MAX_KEPT_JOURNALS = 10_000


def segments_by_writer(record: RunRecord, table: str) -> dict[WriterId, list[SegmentId]]:
    """List the segments that may have rows of a table. Missing files are added to the damage."""
    key = "segments", table
    if key not in record.memo:
        record.memo[key] = _list_segments(record, table)
    return {writer: segments.copy() for writer, segments in record.memo[key].items()}


def _list_segments(record: RunRecord, table: str) -> dict[WriterId, list[SegmentId]]:
    if "unlisted" not in record.memo:
        record.memo["unlisted"] = _unlisted_segments(record)
    in_events = {segment for segment, event in record.compacted.items() if table in event.tables}
    result: dict[WriterId, list[SegmentId]] = {}
    listed = record.journals | record.tables[table]
    for segment in sorted(listed | in_events | record.memo["unlisted"]):
        if segment.writer in record.writers:
            result.setdefault(segment.writer, []).append(segment)
    return result


def _unlisted_segments(record: RunRecord) -> set[SegmentId]:
    """Name the segments that a listing may miss while their writer lives. Other gaps are damage."""
    numbers: dict[WriterId, set[int]] = {}
    for segment in record.journals.union(record.compacted, *record.tables.values()):
        numbers.setdefault(segment.writer, set()).add(segment.number)
    unlisted: set[SegmentId] = set()
    for writer_id, known in sorted(numbers.items()):
        writer, last = record.writers.get(writer_id), max(known)
        if writer is None:
            record.add_damage(f"every file of the writer {writer_id} is missing")
            continue
        if writer.start is None and size_or_zero(record.paths.event_file(writer_id)) == 0:
            record.add_damage(f"events/{writer_id}.jsonl is missing or empty")
        if writer.is_running:
            recent = range(max(last - _RECENT_SEGMENTS, 0), last)
            unlisted.update(SegmentId(writer_id, number) for number in recent)
        elif len(known) <= last and not _may_have_failed_writes(writer):
            gap = SegmentId(writer_id, next(n for n in itertools.count() if n not in known))
            more = f", and {last - len(known)} more" if last > len(known) else ""
            record.add_damage(f"journal/{gap} is missing{more}")
    return unlisted


def size_or_zero(path: str | Path) -> int:
    try:
        return packs.size(path)
    except OSError:
        return 0


def _may_have_failed_writes(writer: WriterLog) -> bool:
    """A writer that cannot write skips segment numbers and seals, and leaves a notice if it can."""
    return bool(writer.of(Notice))


def read_segment(
    record: RunRecord,
    table: str,
    segment: SegmentId,
    names: Sequence[str] = (),
    *,
    columns: Sequence[str] = (),
) -> pa.Table:
    """Read the segment's rows of one table, grouped by series. Damage is added to the record.

    With `columns`, the result has at least those, and the others are decoded only if need be.
    """
    schema = stored_schema(table)
    compacted = record.compacted.get(segment)
    sha256 = compacted.tables.get(table) if compacted else None
    has_parquet = sha256 is not None or segment in record.tables[table]
    parts, decoded = [], None
    if segment in record.journals or not has_parquet:
        decoded = _read_journal(record, table, segment, names)
    if decoded is not None and table in decoded.tables:
        parts.append(decoded.tables[table])
    elif columns:
        wanted = {"name", *columns} if names else set(columns)
        schema = pa.schema([field for field in schema if field.name in wanted])

    if decoded is None:  # it may have been compacted since the listing
        has_parquet = has_parquet or packs.exists(record.paths.table_file(table, segment))
    # A journal that is not whole may be a stale copy, or have been damaged since its compaction.
    needs_parquet = has_parquet and not (decoded is not None and decoded.is_whole)
    path = record.paths.table_file(table, segment) if needs_parquet else None
    if path is not None and not need_not_fetch(record.paths, path, names):
        rows = parquet.read_table(
            record.paths.fetch(path),
            table,
            names=names,
            columns=schema.names,
            sha256=sha256,
            report=lambda what: record.add_damage(f"{table}/{path.name} {what}"),
        )
        parts.append(with_label(rows, "name", names) if names else rows)
    if len(parts) < 2:
        return parts[0] if parts else empty_table(schema)
    rows = in_logging_order(parts)
    if rows.num_rows == 0:
        return rows
    series = codes(*(rows[label] for label in ("name", "context") if label in schema.names))
    return rows.take(from_numpy(np.argsort(series, kind="stable")))


def _read_journal(
    record: RunRecord, table: str, segment: SegmentId, names: Sequence[str]
) -> DecodedSegment | None:
    """Decode a journal. A small one that is complete is kept, since a summary reads it twice."""
    key = "journal", table, segment, tuple(names)
    decoded: DecodedSegment | None = record.memo.get(key)
    if decoded is None:
        decoded = _decode_journal(record, table, segment, names)
        has_room = len(record.memo) < _MAX_KEPT_JOURNALS
        if has_room and decoded and decoded.is_whole and decoded.size_bytes <= _SMALL_JOURNAL_BYTES:
            record.memo[key] = decoded
    return decoded


def _decode_journal(
    record: RunRecord, table: str, segment: SegmentId, names: Sequence[str]
) -> DecodedSegment | None:
    try:
        data = record.paths.read_bytes(record.paths.segment(segment))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            record.add_damage(f"journal/{segment} cannot be read: {error.strerror}")
        return None
    decoded = decode_stored(data, segment, table, names)
    record.add_damage(*decoded.damage)
    writer, compacted = record.writers[segment.writer], record.compacted.get(segment)
    # A copy that was made while the segment was still growing ends anywhere, and loses nothing.
    if writer.is_running or (compacted is not None and len(data) < compacted.size_bytes):
        return decoded
    if decoded.torn:
        record.add_damage(decoded.torn)
    elif not decoded.sealed and has_lost_its_seal(writer, data, segment):
        record.add_damage(f"journal/{segment} is cut short at byte {len(data)}")
    return decoded


def has_lost_its_seal(writer: WriterLog, data: bytes, segment: SegmentId) -> bool:
    """Tell whether an unsealed segment was cut short, since a writer that ends seals its own."""
    if writer.end is None or _may_have_failed_writes(writer):
        return False
    # What another thread logs while the run is ending goes to a segment that is never sealed.
    tables = decode_segment(data, segment).tables
    if set(tables) == {"system"}:
        return False
    return all(to_numpy(rows["seq"]).max() < writer.end.seq for rows in tables.values())


def in_logging_order(parts: list[pa.Table]) -> pa.Table:
    """Join one writer's segments, without the records that a retried write repeated."""
    parts = [part for part in parts if part.num_rows] or parts[:1]
    seqs = [to_numpy(part["seq"]) for part in parts]
    if len(parts) == 1:
        return _by_seq(parts[0], seqs[0])
    if all(earlier.max() < later.min() for earlier, later in itertools.pairwise(seqs)):
        return pa.concat_tables(map(_by_seq, parts, seqs))
    rows, seq = pa.concat_tables(parts), np.concatenate(seqs)
    name, part = codes(rows["name"]), np.repeat(np.arange(len(parts)), list(map(len, seqs)))
    # A call may repeat a name within a segment, so the k-th such row is matched with the k-th.
    keep = np.flatnonzero(positions(seq, name, positions(part, seq, name)) == 0)
    return rows.take(from_numpy(keep[np.argsort(seq[keep], kind="stable")]))


def _by_seq(rows: pa.Table, seq: Ints) -> pa.Table:
    if (seq[1:] >= seq[:-1]).all():
        return rows
    return rows.take(from_numpy(np.argsort(seq, kind="stable")))


def read_footer(
    record: RunRecord, table: str, segment: SegmentId
) -> tuple[int, list[SeriesStats] | None]:
    """Return the row count of a segment's Parquet file and, if it has them, its series' stats."""
    return parquet.read_footer(record.paths.fetch_footer(record.paths.table_file(table, segment)))


def estimate_rows(record: RunRecord, table: str, segment: SegmentId) -> int:
    """Count a compacted segment's rows of a table. For a journal, give an upper bound."""
    if segment in record.journals:
        return size_or_zero(f"{record.paths.root}/journal/{segment}") // 8
    return count_rows(record, table, segment)


def count_rows(record: RunRecord, table: str, segment: SegmentId) -> int:
    """Return the row count of a segment's Parquet file, or 0 if its footer is lost."""
    return parquet.count_rows(record.paths.fetch_footer(record.paths.table_file(table, segment)))
