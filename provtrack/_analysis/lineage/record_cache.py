"""Reads each run's `LineageRecord`: from its events, or from an index once a walk grows long."""

import json

from provtrack._analysis.lineage.digest_index import RECORD_INDEX, DigestIndex
from provtrack._analysis.lineage.record import Cells, LineageRecord, record_cells
from provtrack._errors import warn
from provtrack._format.paths import StorePaths
from provtrack._storage.catalog.indexes import min_rows_worth_saving
from provtrack._storage.run import RunRecord

# The file is read whole, so a few runs with thousands of files must not weigh on every walk.
_MAX_BYTES_PER_RUN = 16 << 10


class LineageRecordCache:
    """A saved row holds a run's mark and its cells. It is used while that mark is current."""

    def __init__(self, store: StorePaths, digest_index: DigestIndex) -> None:
        self._store, self._digest_index = store, digest_index
        self._records: dict[str, LineageRecord] = {}
        self._saved: dict[str, Cells] | None = None
        self._new: dict[str, Cells] = {}

    def of(self, run_id: str) -> LineageRecord:
        record = self._records.get(run_id)
        if record is None:
            record = self._records[run_id] = LineageRecord(self._store, run_id, self._cells(run_id))
        return record

    def save(self) -> None:
        """Add the records that were read to the index, if there were enough to be worth it."""
        if self._saved is None:
            return
        new = {
            run_id: row
            for run_id, row in self._new.items()
            if self._saved.get(run_id, [None])[0] != row[0]
            and len(json.dumps(row)) <= _MAX_BYTES_PER_RUN
        }
        if len(new) >= min_rows_worth_saving(len(self._saved)):
            RECORD_INDEX.save(self._store, self._saved | new)

    def _cells(self, run_id: str) -> Cells:
        if self._saved is None and len(self._records) + 1 >= min_rows_worth_saving(0):
            self._saved = RECORD_INDEX.load(self._store)
        mark = self._digest_index.mark_of(run_id)
        row = self._saved.get(run_id) if self._saved else None
        if row and row[0] == mark:
            return row[1:]
        record = RunRecord(self._store.run(run_id))
        cells = record_cells(record)
        for damage in record.damage:
            warn(f"Run {run_id}: {damage}. Its lineage may be incomplete.")
        if mark is not None and _may_be_cached(record):
            self._new[run_id] = [mark, *cells]
        return cells


def _may_be_cached(record: RunRecord) -> bool:
    # Without an end, the status depends on the time. Damage must be warned of at each read.
    processes = (writer for attempt in record.attempts[-1:] for writer in attempt.processes)
    return not record.damage and all(writer.end is not None for writer in processes)
