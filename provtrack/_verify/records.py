"""Checks a run's events, journals and tables, and the files that are derived from them."""

import hashlib
import re
from collections.abc import Iterator

from provtrack._format import packs
from provtrack._format.derived import Checksum, RunSummary, matches_its_crc
from provtrack._format.events import Notice
from provtrack._format.paths import RunPaths, SegmentId, WriterId, names_in
from provtrack._format.tables import TABLES
from provtrack._prov.derived_files import derive
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.segments import read_segment, segments_by_writer
from provtrack._verify.digest import events_digest, rows_digest
from provtrack._verify.files import Hasher
from provtrack._verify.findings import Finding, unreadable

# How readers describe damage, such as "journal/NAME is cut short at byte 12".
_PATH_AND_DAMAGE = re.compile(r"(\w+/\S+|packed\.json) (?:is )?(.*)")
_REMEDY = "delete run.json and provenance.json, and `provtrack compact` writes them again"
_NO_CHECKSUM = "has no checksum, and is not what the records give now"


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
                data = packs.read_bytes(folder / name)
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
                if self._hasher.record_file(record.paths.fetch(file)) != event.tables[table]:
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


def check_derived(record: RunRecord) -> Iterator[Finding]:
    paths, name = record.paths, record.paths.summary.name
    summary = None
    try:
        data = paths.summary.read_bytes()
        summary = RunSummary.model_validate_json(data)
    except FileNotFoundError:
        if record.status != "running":
            detail = "is not there, so only --expect would show that lines or ranks were removed"
            yield Finding("unverifiable", "record", name, detail)
    except OSError as error:
        yield unreadable("record", name, error)
    except ValueError:
        yield Finding("changed", "record", name, f"cannot be parsed: {_REMEDY}")
    else:
        if summary.checksums is None and summary.crc is None:  # The first releases wrote neither.
            rebuilt = derive(paths)[0].model_copy(update={"gaps": summary.gaps})
            if summary.model_dump_json() != rebuilt.model_dump_json():
                yield Finding("unverifiable", "record", name, _NO_CHECKSUM)
        elif not matches_its_crc(data):
            summary = None
            yield Finding("changed", "record", name, f"does not match its checksum: {_REMEDY}")
    checksums = dict(summary.checksums or {}) if summary else {}
    yield from _check_provenance(paths, checksums.pop(paths.provenance.name, None))
    for path, checksum in checksums.items():
        yield from _check_record(record, path, checksum)


def _check_provenance(paths: RunPaths, checksum: Checksum | None) -> Iterator[Finding]:
    name = paths.provenance.name
    try:
        data = paths.read_bytes(paths.provenance)
    except FileNotFoundError:
        return
    except OSError as error:
        yield unreadable("record", name, error)
        return
    if checksum is not None and hashlib.sha256(data).hexdigest() == checksum.sha256:
        return
    if data == derive(paths)[1]:
        return  # Its writer was stopped before it came to run.json.
    if checksum is None:
        yield Finding("unverifiable", "record", name, _NO_CHECKSUM)
    else:
        yield Finding("changed", "record", name, f"does not match its digest: {_REMEDY}")


def _check_record(record: RunRecord, path: str, checksum: Checksum) -> Iterator[Finding]:
    """Check as much of an event file or a journal segment as there was when run.json was made."""
    folder, _, name = path.partition("/")
    if folder not in ("events", "journal") or "/" in name or WriterId.of(name) is None:
        return
    try:
        data = record.paths.read_bytes(record.paths.root / path)[: checksum.size_bytes]
    except OSError as error:
        segment = SegmentId.of(name) if folder == "journal" else None
        compacted = record.compacted.get(segment) if segment else None
        if compacted is None or compacted.size_bytes < checksum.size_bytes:
            yield unreadable("record", path, error)
        return
    lost = checksum.size_bytes - len(data)
    if lost:
        yield Finding("changed", "record", path, f"has lost {lost:,} of its bytes")
    elif hashlib.sha256(data).hexdigest() != checksum.sha256:
        yield Finding("changed", "record", path, "does not match its digest in run.json")
