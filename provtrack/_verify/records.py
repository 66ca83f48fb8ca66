"""Checks a run's events, journals and tables, and gathers what its digest is made of."""

import re
from collections.abc import Iterator

from provtrack._format.events import Notice
from provtrack._format.paths import SegmentId, WriterId, names_in
from provtrack._format.tables import TABLES
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.segments import read_segment, segments_by_writer
from provtrack._verify.digest import events_digest, rows_digest
from provtrack._verify.files import Hasher
from provtrack._verify.findings import Finding, unreadable

# How readers describe damage, such as "journal/NAME is cut short at byte 12".
_PATH_AND_DAMAGE = re.compile(r"(\w+/\S+) (?:is )?(.*)")


class RecordCheck:
    """Reads every record of one run, and holds the `findings` and each file's digest."""

    def __init__(self, record: RunRecord, hasher: Hasher) -> None:
        self._record, self._hasher = record, hasher
        self.digests: dict[str, str] = {}
        self.findings = [*self._check_events(), *self._check_tables()]
        self.findings += map(_as_finding, record.damage)  # Reading the tables has added to it.

    def _check_events(self) -> Iterator[Finding]:
        """Look for stray bytes between lines, which readers skip. They check the lines."""
        folder = self._record.paths.events
        for name in sorted(names_in(folder)):
            writer = WriterId.of(name)
            if writer is None:
                continue
            path = f"events/{name}"
            try:
                data = (folder / name).read_bytes()
            except FileNotFoundError:
                continue  # A rank that ends deletes its empty .fault file.
            except OSError as error:
                yield unreadable("record", path, error)
                continue
            self._hasher.on_bytes(len(data))
            digest = events_digest(writer, data)
            if digest is not None:
                self.digests[path] = digest
            log = self._record.writers.get(writer)
            if name.endswith(".exit") and len(data) > 1:
                yield Finding("changed", "record", path, "holds more than an exit code")
            if not name.endswith(".jsonl") or log is None or log.is_running:
                continue
            *lines, rest = data.split(b"\n")
            bad_lines = [n for n, line in enumerate(lines, 1) if line[:1] + line[-1:] != b"{}"]
            if bad_lines or rest:
                number = bad_lines[0] if bad_lines else len(lines) + 1
                yield Finding("changed", "record", path, f"damaged at line {number}")
            elif data and log.start is None and writer.role != "e":
                yield Finding("changed", "record", path, "has lost its start event")

    def _check_tables(self) -> Iterator[Finding]:
        for table in TABLES:
            for segments in segments_by_writer(self._record, table).values():
                for segment in segments:
                    yield from self._check_parquet(table, segment)
                    rows = read_segment(self._record, table, segment)
                    if rows.num_rows:
                        self.digests[f"{table}/{segment}"] = rows_digest(rows)

    def _check_parquet(self, table: str, segment: SegmentId) -> Iterator[Finding]:
        record = self._record
        file, event = record.paths.table_file(table, segment), record.compacted.get(segment)
        path, writer = f"{table}/{file.name}", record.writers[segment.writer]
        if event is not None and table in event.tables:
            try:
                if self._hasher.file(record.paths.fetch(file)) != event.tables[table]:
                    yield Finding("changed", "record", path, "does not match its digest")
            except OSError as error:
                yield unreadable("record", path, error)
        elif segment in record.tables[table]:
            # A table is published before its digest is noted, and its journal goes after that.
            may_lack_digest = writer.end is None or writer.of(Notice) or segment in record.journals
            if event is None and (may_lack_digest or record.status == "running"):
                yield Finding("unverifiable", "record", path, "no digest was recorded for it")
            else:
                yield Finding("changed", "record", path, "no event gives its digest")


def _as_finding(damage: str) -> Finding:
    match = _PATH_AND_DAMAGE.fullmatch(damage)
    path, detail = match.groups() if match else ("", damage)
    if "missing" in detail:
        return Finding("missing", "record", path or "events", "" if detail == "missing" else detail)
    return Finding("changed", "record", path, detail)
