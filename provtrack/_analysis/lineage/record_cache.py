"""The outlines of a store's runs: from their events, or from an index once a walk grows long."""

import json

from provtrack._analysis.lineage.digest_index import OUTLINES, DigestIndex
from provtrack._analysis.lineage.record import Cells, LineageRecord, outline_cells
from provtrack._errors import warn
from provtrack._format.paths import StorePaths
from provtrack._storage.catalog.indexes import worth_saving
from provtrack._storage.run import RunRecord

# The file is read whole, so a few runs with thousands of files must not weigh on every walk.
_MAX_BYTES_A_RUN = 16 << 10


class LineageRecordCache:
    """A row is the mark of the run's events, as `mentions` has just checked it, and its cells."""

    def __init__(self, store: StorePaths, mentions: DigestIndex) -> None:
        self._store, self._mentions = store, mentions
        self._outlines: dict[str, LineageRecord] = {}
        self._saved: dict[str, Cells] | None = None
        self._new: dict[str, Cells] = {}

    def of(self, run_id: str) -> LineageRecord:
        if (outline := self._outlines.get(run_id)) is None:
            outline = self._outlines[run_id] = LineageRecord(
                self._store, run_id, self._cells(run_id)
            )
        return outline

    def save(self) -> None:
        """Keep what was read, if that was much."""
        if self._saved is None:
            return
        new = {
            run_id: row
            for run_id, row in self._new.items()
            if self._saved.get(run_id, [None])[0] != row[0]
            and len(json.dumps(row)) <= _MAX_BYTES_A_RUN
        }
        if len(new) >= worth_saving(len(self._saved)):
            OUTLINES.save(self._store, self._saved | new)

    def _cells(self, run_id: str) -> Cells:
        if self._saved is None and len(self._outlines) + 1 >= worth_saving(0):
            self._saved = OUTLINES.load(self._store)
        mark = self._mentions.mark_of(run_id)
        if self._saved and (row := self._saved.get(run_id)) and row[0] == mark:
            return row[1:]
        record = RunRecord(self._store.run(run_id))
        cells = outline_cells(record)
        for damage in record.damage:
            warn(f"Run {run_id}: {damage}. Its lineage may be incomplete.")
        if mark is not None and _follows_from_events(record):
            self._new[run_id] = [mark, *cells]
        return cells


def _follows_from_events(record: RunRecord) -> bool:
    """Without an end, the status depends on the time; and damage must be warned of each time."""
    processes = (writer for attempt in record.attempts[-1:] for writer in attempt.processes)
    return not record.damage and all(writer.end is not None for writer in processes)
