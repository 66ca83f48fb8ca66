"""A table's rows as they are stored: each segment once, from its journal or its Parquet file."""

import errno
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from provtrack._format.events import Notice
from provtrack._format.paths import SegmentId, WriterId
from provtrack._format.tables import TABLES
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
from provtrack._storage.tables.decode import DecodedSegment, decode_segment
from provtrack._storage.tables.footers import need_not_fetch
from provtrack._storage.tables.schemas import stored_schema
from provtrack._storage.tables.stats import SeriesStats
from provtrack._storage.writers import WriterLog

_MAX_CHECKED_BYTES = 64 << 20
# How many of a live writer's newest segments are looked for by name.
_RECENT_SEGMENTS = 64


def segments_by_writer(record: RunRecord, table: str) -> dict[WriterId, list[SegmentId]]:
    """List the segments that may have rows of a table. Missing files are added to the damage."""
    in_events = {segment for segment, event in record.compacted.items() if table in event.tables}
    result: dict[WriterId, list[SegmentId]] = {}
    listed = record.journals | record.tables[table]
    for segment in sorted(listed | in_events | _unlisted_segments(record)):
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
        event_file = record.paths.event_file(writer_id)
        if writer.start is None and size_or_zero(event_file) == 0:
            record.add_damage(f"events/{event_file.name} is missing or empty")
        if writer.is_running:
            recent = range(max(last - _RECENT_SEGMENTS, 0), last)
            unlisted.update(SegmentId(writer_id, number) for number in recent)
        elif len(known) <= last and not _may_have_failed_writes(writer):
            gap = SegmentId(writer_id, next(n for n in itertools.count() if n not in known))
            more = f", and {last - len(known)} more" if last > len(known) else ""
            record.add_damage(f"journal/{gap} is missing{more}")
    return unlisted


def size_or_zero(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _may_have_failed_writes(writer: WriterLog) -> bool:
    """A writer that cannot write skips segment numbers and seals, and leaves a notice if it can."""
    return bool(writer.of(Notice))


def read_segment(
    record: RunRecord, table: str, segment: SegmentId, names: Sequence[str] = ()
) -> pa.Table:
    """Read the segment's rows of one table, grouped by series. Damage is added to the record."""
    schema = stored_schema(table)
    compacted = record.compacted.get(segment)
    sha256 = compacted.tables.get(table) if compacted else None
    has_parquet = sha256 is not None or segment in record.tables[table]
    parts, decoded = [], None
    if segment in record.journals or not has_parquet:
        decoded = _read_journal(record, table, segment)
    if decoded is not None and table in decoded.tables:
        parts.append(decoded.tables[table].select(schema.names).cast(schema))

    path = record.paths.table_file(table, segment)
    if decoded is None:  # it may have been compacted since the listing
        has_parquet = has_parquet or path.exists()
    # A journal that is not whole may be a stale copy, or have been damaged since its compaction.
    needs_parquet = has_parquet and not (decoded is not None and decoded.is_whole)
    if needs_parquet and not need_not_fetch(record.paths, path, names):
        rows = parquet.read_table(
            record.paths.fetch(path),
            table,
            names=names,
            columns=schema.names,
            sha256=sha256,
            report=lambda what: record.add_damage(f"{table}/{path.name} {what}"),
        )
        parts.append(rows)
    if names:
        parts = [with_label(part, "name", names) for part in parts]
    if len(parts) < 2:
        return parts[0] if parts else empty_table(schema)
    rows = in_logging_order(parts)
    if rows.num_rows == 0:
        return rows
    series = codes(*(rows[label] for label in ("name", "context") if label in schema.names))
    return rows.take(from_numpy(np.argsort(series, kind="stable")))


def _read_journal(record: RunRecord, table: str, segment: SegmentId) -> DecodedSegment | None:
    try:
        data = record.paths.read_bytes(record.paths.segment(segment))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            record.add_damage(f"journal/{segment} cannot be read: {error.strerror}")
        return None
    decoded = decode_segment(data, segment, [table])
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
        return size_or_zero(record.paths.segment(segment)) // 8
    return read_footer(record, table, segment)[0]


def check_files(record: RunRecord) -> None:
    """Look for damage in the run's tables, at a bounded cost: a long run is not read whole."""
    budget_bytes = _MAX_CHECKED_BYTES
    for table in TABLES:
        for segment in itertools.chain(*segments_by_writer(record, table).values()):
            size_bytes = size_or_zero(record.paths.table_file(table, segment))
            budget_bytes -= size_bytes
            if budget_bytes >= 0 or size_bytes == 0:  # a journal has no table, and is always read
                read_segment(record, table, segment)
