"""Finds the runs that may mention a digest, a path or a parent, without reading every run.

Each of those is indexed by a short token, so a match is only a candidate that must be checked. The
index also knows where each run has gaps in its inputs and outputs.
"""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from provtrack._analysis.lineage.gap_places import GapPlaces, Places, may_have_gaps, places_of
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.catalog.indexes import IndexFile, RunIndex
from provtrack._storage.catalog.stamps import Clock, Stamp, stamp_events
from provtrack._storage.objects import lacks_a_manifest, read_event_files, referenced_digests
from provtrack._storage.run import RunRecord

MIN_DIGITS = 8
_INDEXED_FIELD = re.compile(rb'"(?:path|parent|experiment)":"[^"\\]*(?:\\.[^"\\]*)*"')
# After this many look-ups, a table of all the tokens is faster than searching each run's.
_MAX_SEARCHES = 16


class _Tokens(NamedTuple):
    text: str  # joined by spaces
    gaps: Places
    stamp: Stamp | None


class DigestIndex:
    def __init__(self, store: StorePaths) -> None:
        self._store = store
        self._rows = _INDEX.rows(store)
        self._searches = 0
        self._table: dict[str, list[str]] = {}
        self.gaps = GapPlaces({key: row.gaps for key, row in self._rows.items() if row.gaps})

    def of_digests(self, digests: Iterable[str]) -> list[str]:
        return self._runs({digest[:MIN_DIGITS] for digest in digests})

    def of_field(self, field: str, value: str) -> list[str]:
        """Find the runs that may have an event with this `path`, `parent` or `experiment`."""
        return self._runs({_field_token(field, value)})

    def mark_of(self, run_id: str) -> int | None:
        """Return a number that changes when the run's events do, or None if there is none."""
        row = self._rows.get(run_id)
        stamp = row.stamp if row else None
        return stamp.mark if stamp and stamp.is_lasting else None

    def digests(self, prefix: str) -> list[str]:
        """Return the recorded digests that start with `prefix`. These are checked matches."""
        matches: set[str] = set()
        for run_id in self.of_digests([prefix]):
            paths = self._store.run(run_id)
            matches.update(d for d in _digests(paths, _event_data(paths)) if d.startswith(prefix))
            if prefix in matches:
                break
        return sorted(matches)

    def _runs(self, tokens: set[str]) -> list[str]:
        self._searches += len(tokens)
        if self._searches <= _MAX_SEARCHES:
            rows = self._rows.items()
            return sorted({run_id for token in tokens for run_id, row in rows if token in row.text})
        if not self._table:
            table: dict[str, list[str]] = {}  # Another thread must not see a part of it.
            for run_id, row in self._rows.items():
                for token in row.text.split():
                    table.setdefault(token, []).append(run_id)
            self._table = table
        return sorted({run_id for token in tokens for run_id in self._table.get(token, ())})


def _field_token(field: str, value: str) -> str:
    return _token(f'"{field}":{json.dumps(value, ensure_ascii=False)}'.encode())


def _token(text: bytes) -> str:
    return f"{zlib.crc32(text):08x}"


def _event_data(paths: RunPaths) -> list[bytes]:
    return list(read_event_files(paths).values())


def _digests(paths: RunPaths, files: Sequence[bytes]) -> set[str]:
    digests = referenced_digests(paths.store, files)
    if any(b'"shard":true' in data for data in files):  # its digest is in no one event
        contents = (item.content for item in read_artifacts(RunRecord(paths)))
        digests.update(content.sha256 for content in contents if content)
    return digests


def _read(paths: RunPaths, clock: Clock | None) -> _Tokens:
    paths.refresh()
    stamp = None if clock is None else stamp_events(str(paths.root), clock)
    by_name = read_event_files(paths)
    files = list(by_name.values())
    gaps: Places = []
    if may_have_gaps(by_name):
        record = RunRecord(paths)
        gaps = places_of(record)
        if record.status == "running":  # if it is killed, it gains a gap but no event
            stamp = None
    if stamp is not None and lacks_a_manifest(paths.store, files):  # it may yet arrive
        stamp = None
    tokens = {digest[:MIN_DIGITS] for digest in _digests(paths, files)}
    tokens.update(_token(field) for data in files for field in _INDEXED_FIELD.findall(data))
    return _Tokens(" ".join(tokens), gaps, stamp)


def _to_cells(row: _Tokens, root: str) -> Sequence[Any] | None:
    if row.stamp is None or not row.stamp.is_lasting:
        return None
    return [row.text, row.gaps, *row.stamp.to_cells(root)]


def _if_current(root: str, cells: list[Any]) -> _Tokens | None:
    stamp = Stamp.from_cells(root, cells[2], cells[3])
    return _Tokens(cells[0], cells[1], stamp) if stamp.holds() else None


RECORD_INDEX = IndexFile("outlines", 4)  # its rows are checked against `mark_of`
_INDEX = RunIndex("mentions", 2, _read, _to_cells, _if_current, dependent=RECORD_INDEX)
