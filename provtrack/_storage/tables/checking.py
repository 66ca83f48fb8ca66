"""Looks for damage in a run's points at a bounded cost. `provtrack verify` reads them all."""

import hashlib
import itertools

from provtrack._format import frames
from provtrack._format.paths import SegmentId
from provtrack._format.tables import TABLES
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.segments import read_segment, segments_by_writer, size_or_zero

_MAX_CHECKED_BYTES = 64 << 20
_MIN_BYTES_EACH = 32 << 10  # Opening a file takes as long as hashing this much.
_MAX_DECODED_JOURNAL_BYTES = 8 << 20


def check_files(record: RunRecord) -> None:
    """Add to the record's damage each file that is missing, and what some of the others show."""
    budget_bytes, journal_budget_bytes = _MAX_CHECKED_BYTES, _MAX_DECODED_JOURNAL_BYTES
    journals = set()
    for segment in sorted(record.journals):
        journal_budget_bytes -= max(size_or_zero(record.paths.segment(segment)), _MIN_BYTES_EACH)
        if journal_budget_bytes >= 0 or _may_be_damaged(record, segment):
            journals.add(segment)

    for table in TABLES:
        for segment in itertools.chain(*segments_by_writer(record, table).values()):
            is_listed = segment in record.tables[table]
            if segment in record.journals:
                is_suspect = segment in journals
            elif is_listed and budget_bytes >= 0:
                size_bytes = size_or_zero(record.paths.table_file(table, segment))
                budget_bytes -= max(size_bytes, _MIN_BYTES_EACH)
                is_suspect = budget_bytes >= 0 and not _matches_digest(record, table, segment)
            else:
                is_suspect = not is_listed and segment in record.compacted
            if is_suspect:
                read_segment(record, table, segment)  # It says what is wrong.


def _may_be_damaged(record: RunRecord, segment: SegmentId) -> bool:
    """Check only the frames of a journal, and only once its writer has stopped."""
    writer, path = record.writers[segment.writer], record.paths.segment(segment)
    if writer.is_running:
        return False
    try:
        scan = frames.scan(record.paths.read_bytes(path), source=path)
    except OSError:
        return True
    return bool(scan.bad_ranges) or (writer.end is not None and not scan.sealed)


def _matches_digest(record: RunRecord, table: str, segment: SegmentId) -> bool:
    compacted = record.compacted.get(segment)
    try:
        data = record.paths.read_bytes(record.paths.table_file(table, segment))
    except OSError:
        return False
    return compacted is not None and hashlib.sha256(data).hexdigest() == compacted.tables.get(table)
