"""Keeps in cache/ the summaries that were slow to work out, so that a run is reduced only once."""

import contextlib
import time
from collections.abc import Sequence

from provtrack._format.derived import Summary
from provtrack._format.paths import stable_hex
from provtrack._format.sharing import make_folder
from provtrack._storage.catalog.indexes import IndexFile
from provtrack._storage.run import RunRecord
from provtrack._storage.series.summaries import summarise_values
from provtrack._storage.tables.segments import size_or_zero

MIN_SAVED_WORK_S = 0.1  # of CPU time; anything quicker is not worth a file
_FIELDS = list(Summary.model_fields)


def summaries_of(record: RunRecord, names: Sequence[str] = ()) -> list[Summary]:
    """Sum up every series, or those of these names, unless that was done for the same records."""
    store, state = record.paths.store, _state(record)
    file = IndexFile(f"summaries/{record.paths.id}", 1)
    saved = file.load(store)
    if saved.get("state") != [state]:
        saved = {}
    covered = saved.get("names")  # an empty list stands for all
    if covered is not None and (not covered or (names and set(names) <= set(covered))):
        rows = (row for row in saved["series"] if not names or row[0] in names)
        return [Summary.model_construct(**dict(zip(_FIELDS, row, strict=True))) for row in rows]

    began_s = time.process_time()
    summaries = summarise_values(record, names)
    is_worth_saving = time.process_time() - began_s >= MIN_SAVED_WORK_S
    # Damage must be warned of at each read, and a journal may have grown during this one.
    if is_worth_saving and not record.damage and _state(record) == state:
        rows_now = [[getattr(summary, field) for field in _FIELDS] for summary in summaries]
        with contextlib.suppress(OSError):  # the store is read-only
            make_folder(store.cache / "summaries", parents=True)
            file.save(store, {"state": [state], "names": list(names), "series": rows_now})
    return summaries


def _state(record: RunRecord) -> str:
    """Hash all that the summaries follow from. Records only grow, so their sizes stand for them."""
    events = sorted((w.id, len(w.events)) for w in record.writers.values() if w.id.role != "e")
    journals = [
        (each, size_or_zero(record.paths.segment(each))) for each in sorted(record.journals)
    ]
    tables = [sorted(record.tables[table]) for table in ("metrics", "phases")]
    digests = sorted(
        (each, event.tables.get("metrics")) for each, event in record.compacted.items()
    )
    return stable_hex(32, events, journals, tables, digests)
