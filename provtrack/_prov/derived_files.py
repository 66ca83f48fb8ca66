"""The derived files, run.json and provenance.json. This is their only writer."""

import contextlib
import hashlib
import math

from provtrack._format.atomic import write_atomically
from provtrack._format.derived import Checksum, RunSummary, encode_summary
from provtrack._format.paths import RunPaths, WriterId, names_in
from provtrack._prov.build import build_document
from provtrack._prov.serialise import to_prov_json
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._storage.series.energy import total_energy
from provtrack._storage.series.summaries import TooLargeError, summarise


def write_derived(paths: RunPaths, *, max_rows: float = math.inf) -> None:
    """Write both files. Series and energy are each left out if they take over `max_rows`."""
    summary, provenance = derive(paths, max_rows=max_rows)
    write_atomically(paths.provenance, provenance)
    checksums = {paths.provenance.name: _checksum(provenance)}
    # Tables need none here: their digests are in the events.
    for folder in (paths.events, paths.journal):
        for name in sorted(filter(WriterId.of, names_in(folder))):
            with contextlib.suppress(OSError):  # compacted meanwhile, or listed as damage
                if data := (folder / name).read_bytes():
                    checksums[f"{folder.name}/{name}"] = _checksum(data)
    # Last, so that its fingerprint vouches for both.
    write_atomically(paths.summary, encode_summary(summary, checksums))


def derive(paths: RunPaths, *, max_rows: float = math.inf) -> tuple[RunSummary, bytes]:
    """The summary, and the text of provenance.json."""
    sources = fingerprint(paths)  # first, so that whatever is added meanwhile makes it stale
    record = RunRecord(paths)
    try:
        series = summarise(record, max_rows=max_rows)
    except TooLargeError:
        series = None
    try:
        energy = total_energy(record, max_rows=max_rows)
    except TooLargeError:
        energy = None
    provenance = to_prov_json(build_document(record, series or [], energy)).encode()
    summaries = None if series is None else [each.summary for each in series]
    derived = {"fingerprint": sources, "series": summaries, "energy": energy}
    return record.summary().model_copy(update=derived), provenance


def _checksum(data: bytes) -> Checksum:
    return Checksum(size_bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
