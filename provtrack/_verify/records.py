"""Checks a run's events, journals and tables, and gathers what its digest is made of."""

import re
from collections.abc import Iterator

from provtrack._format.events import Notice
from provtrack._format.paths import TABLES, SegmentId, WriterId, names_in
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.segments import read_segment, segments_by_writer
from provtrack._verify.digest import events_digest, rows_digest
from provtrack._verify.findings import Finding, unreadable
from provtrack._verify.hashing import Hasher

_READERS_WORDS = re.compile(r"(\w+/\S+) (?:is )?(.*)")


class RecordCheck:
    def __init__(self, record: RunRecord, hasher: Hasher) -> None:
        self._record, self._hasher = record, hasher
        self.digests: dict[str, str] = {}
        found = [*self._events(), *self._tables()]
        self.findings = [*found, *map(_from_reader, record.damage)]

    def _events(self) -> Iterator[Finding]:
        """Readers check each line. They forgive what lies between lines, and this does not."""
        folder = self._record.paths.events
        for name in sorted(names_in(folder)):
            if (writer := WriterId.of(name)) is None:
                continue
            path = f"events/{name}"
            try:
                data = (folder / name).read_bytes()
            except FileNotFoundError:
                continue  # a rank that ends takes its empty .fault file away
            except OSError as error:
                yield unreadable("record", path, error)
                continue
            self._hasher.on_bytes(len(data))
            if digest := events_digest(writer, data):
                self.digests[path] = digest
            log = self._record.writers.get(writer)
            if name.endswith(".exit") and len(data) > 1:
                yield Finding("changed", "record", path, "holds more than an exit code")
            if not name.endswith(".jsonl") or log is None or log.is_running:
                continue
            *lines, rest = data.split(b"\n")
            odd = [n for n, line in enumerate(lines, 1) if line[:1] + line[-1:] != b"{}"]
            if odd or rest:
                number = odd[0] if odd else len(lines) + 1
                yield Finding("changed", "record", path, f"damaged at line {number}")
            elif data and log.start is None and writer.role != "e":
                yield Finding("changed", "record", path, "has lost its start event")

    def _tables(self) -> Iterator[Finding]:
        for table in TABLES:
            for segments in segments_by_writer(self._record, table).values():
                for segment in segments:
                    yield from self._parquet(table, segment)
                    if (rows := read_segment(self._record, table, segment)).num_rows:
                        self.digests[f"{table}/{segment}"] = rows_digest(rows)

    def _parquet(self, table: str, segment: SegmentId) -> Iterator[Finding]:
        record = self._record
        file, event = record.paths.table_file(table, segment), record.compacted.get(segment)
        path, writer = f"{table}/{file.name}", record.writers[segment.writer]
        if event is not None and table in event.tables:
            try:
                if self._hasher.file(file) != event.tables[table]:
                    yield Finding("changed", "record", path, "does not match its digest")
            except OSError as error:
                yield unreadable("record", path, error)
        elif segment in record.tables[table]:
            # A table is published before its digest is noted, and its journal goes after that.
            may_lack_it = writer.end is None or writer.of(Notice) or segment in record.journals
            if event is None and (may_lack_it or record.status == "running"):
                yield Finding("unverifiable", "record", path, "no digest was recorded for it")
            else:
                yield Finding("changed", "record", path, "no event gives its digest")


def _from_reader(damage: str) -> Finding:
    path, detail = found.groups() if (found := _READERS_WORDS.fullmatch(damage)) else ("", damage)
    if "missing" in detail:
        return Finding("missing", "record", path or "events", "" if detail == "missing" else detail)
    return Finding("changed", "record", path, detail)
