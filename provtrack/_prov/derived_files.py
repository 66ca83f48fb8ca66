"""Writes the derived files, run.json and provenance.json. Nothing else writes them."""

import contextlib
import hashlib
import math

from provtrack._format.atomic import write_atomically
from provtrack._format.derived import Checksum, RunSummary, encode_summary
from provtrack._format.paths import RunPaths, WriterId, names_in
from provtrack._prov.build import build_document, to_prov_json
from provtrack._storage.gaps import read_gaps
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._storage.series.energy import total_energy
from provtrack._storage.series.summaries import TooLargeError, summarise


def write_derived(paths: RunPaths, *, max_rows: float = math.inf) -> None:
    """Write both files. Series and energy are each left out if they take over `max_rows`."""
    summary, provenance = derive(paths, max_rows=max_rows)
    write_atomically(paths.provenance, provenance)
    checksums = {paths.provenance.name: _checksum(provenance)}
    # Tables need no checksum here: their digests are in the events.
    for folder in (paths.events, paths.journal):
        for name in sorted(filter(WriterId.of, names_in(folder))):
            with contextlib.suppress(OSError):  # compacted meanwhile, or listed as damage
                data = paths.read_bytes(folder / name)
                if data:
                    checksums[f"{folder.name}/{name}"] = _checksum(data)
    # run.json is written last, so that a current fingerprint in it vouches for both files.
    write_atomically(paths.summary, encode_summary(summary, checksums))


def derive(paths: RunPaths, *, max_rows: float = math.inf) -> tuple[RunSummary, bytes]:
    """Compute the run's summary and the bytes of its provenance.json."""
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
    summaries = None if series is None else [metric.summary for metric in series]
    gaps = read_gaps(record)
    derived = {"fingerprint": sources, "series": summaries, "energy": energy, "gaps": gaps}
    return record.summary().model_copy(update=derived), provenance


def _checksum(data: bytes) -> Checksum:
    return Checksum(size_bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
