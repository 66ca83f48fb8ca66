"""Checks run.json and provenance.json, and the records against the checksums in run.json."""

import hashlib
from collections.abc import Iterator

from provtrack._format.derived import Checksum, RunSummary, matches_its_crc
from provtrack._format.paths import RunPaths, SegmentId, WriterId
from provtrack._prov.derived_files import derive
from provtrack._storage.run import RunRecord
from provtrack._verify.findings import Finding, unreadable

_REMEDY = "delete run.json and provenance.json, and `provtrack compact` writes them again"
_NO_CHECKSUM = "has no checksum, and is not what the records give now"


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
            if summary.model_dump_json() != derive(paths)[0].model_dump_json():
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
