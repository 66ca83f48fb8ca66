"""Keeps in cache/ the summaries that were slow to work out, so that a run is reduced only once."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from provtrack._format.derived import Summary, summaries_from
from provtrack._format.paths import RunPaths, stable_hex
from provtrack._format.sharing import make_folder
from provtrack._storage.catalog.indexes import IndexFile
from provtrack._storage.rollups.access import is_rolled_up
from provtrack._storage.run import RunRecord
from provtrack._storage.series.summaries import summarise_values
from provtrack._storage.tables.segments import size_or_zero

MIN_SAVED_WORK_S = 0.1  # of CPU time; anything quicker is not worth a file
_EVENTS_S_PER_WRITER = 1e-4
_FIELDS = list(Summary.model_fields)


def saved_for(paths: RunPaths, sources: str, names: Sequence[str]) -> list[Summary] | None:
    """Give what was saved when the run had this `fingerprint`, without reading an event."""
    saved = _file_of(paths).load(paths.store)
    return _chosen(saved, names) if saved.get("sources") == [sources] else None


def summaries_of(
    record: RunRecord, names: Sequence[str] = (), sources: str | None = None
) -> list[Summary]:
    """Sum up every series, or those of these names, unless that was done for the same records.

    `sources` is the run's `fingerprint` from before the record was read, for `saved_for`.
    """
    if record.status == "running" and is_rolled_up(record):  # The rollup has all that would last.
        return summarise_values(record, names)
    paths, state = record.paths, _state(record)
    # The torn end of a running writer's file becomes damage with no change to any file.
    has_stopped = not any(
        writer.is_running for writer in record.writers.values() if writer.id.role != "e"
    )
    marks = {"state": [state], "sources": [sources] if sources and has_stopped else []}
    saved = _file_of(paths).load(paths.store)
    if saved.get("state") != [state]:
        saved = {}
    summaries = _chosen(saved, names)
    if summaries is not None:
        if marks["sources"] and marks["sources"] != saved.get("sources") and not record.damage:
            _save(paths, saved | marks)
        return summaries

    began_s = time.process_time()
    summaries = summarise_values(record, names)
    work_s = time.process_time() - began_s + len(record.writers) * _EVENTS_S_PER_WRITER
    # Damage must be warned of at each read, and a journal may have grown during this one.
    is_lasting = not record.damage and _state(record) == state
    if work_s >= MIN_SAVED_WORK_S and is_lasting:
        rows = [[getattr(summary, field) for field in _FIELDS] for summary in summaries]
        if names and saved.get("names"):  # those of other names are kept
            rows += [row for row in saved["series"] if row[0] not in names]
            names = list({*names, *saved["names"]})
        _save(paths, {**marks, "names": list(names), "series": rows})
    return summaries


def _file_of(paths: RunPaths) -> IndexFile:
    return IndexFile(f"summaries/{paths.id}", 1)


def _chosen(saved: dict[str, list[Any]], names: Sequence[str]) -> list[Summary] | None:
    covered = saved.get("names")  # an empty list stands for all
    if covered is None or (covered and not (names and set(names) <= set(covered))):
        return None
    rows = (row for row in saved["series"] if not names or row[0] in names)
    return summaries_from(dict(zip(_FIELDS, row, strict=True)) for row in rows)


def _save(paths: RunPaths, cells: Mapping[str, Sequence[Any]]) -> None:
    with contextlib.suppress(OSError):  # the store is read-only
        make_folder(paths.store.cache / "summaries", parents=True)
        _file_of(paths).save(paths.store, cells)


def _state(record: RunRecord) -> str:
    """Hash all that the summaries follow from. Records only grow, so their sizes stand for them."""
    # As text, which is several times as fast to sort and to hash.
    events = sorted(f"{w.id} {len(w.events)}" for w in record.writers.values() if w.id.role != "e")
    folder = f"{record.paths.journal}/"
    journals = sorted((name, size_or_zero(folder + name)) for name in map(str, record.journals))
    tables = [sorted(map(str, record.tables[table])) for table in ("metrics", "phases")]
    digests = sorted(f"{e.segment} {e.tables.get('metrics')}" for e in record.compacted.values())
    return stable_hex(32, events, journals, tables, digests)
