"""A file in cache/ with a row for each run. A row is used only while its run is unchanged."""

import contextlib
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from provtrack._errors import warn
from provtrack._format.atomic import write_atomically
from provtrack._format.paths import RUN_ID, RunPaths, StorePaths, names_in
from provtrack._storage.catalog.stamps import Clock, read_clock
from provtrack._storage.gc_pause import gc_paused
from provtrack._version import __version__

Row = TypeVar("Row")
# Fewer runs than this, or than this share of the store, are read faster than a file is written.
_FEWEST_WORTH_SAVING = 32
_MIN_SHARE_WORTH_SAVING = 0.01


def worth_saving(n_saved: int) -> float:
    """How many new rows it takes to write a file again that has so many."""
    return max(_FEWEST_WORTH_SAVING, n_saved * _MIN_SHARE_WORTH_SAVING)


@dataclass(frozen=True)
class IndexFile:
    name: str
    layout: int  # raise it when the cells of a row change their meaning

    def load(self, store: StorePaths) -> dict[str, list[Any]]:
        """No rows, unless the file is intact and of this release."""
        try:
            with open(store.cache / self.name, "rb") as file:
                header, body = file.readline(200), file.read()
        except OSError:
            return {}
        return json.loads(body) if header == self._header(body) else {}

    def save(self, store: StorePaths, cells: Mapping[str, Sequence[Any]]) -> None:
        body = json.dumps(cells, separators=(",", ":")).encode()
        with contextlib.suppress(OSError):
            write_atomically(store.cache / self.name, self._header(body) + body)

    def _header(self, body: bytes) -> bytes:
        return f"provtrack {__version__} layout {self.layout} crc {zlib.crc32(body):08x}\n".encode()


@dataclass(frozen=True)
class RunIndex(IndexFile, Generic[Row]):
    read: Callable[[RunPaths, Clock | None], Row]
    to_cells: Callable[[Row, str], Sequence[Any] | None]  # None for a row that will not last
    if_current: Callable[[str, list[Any]], Row | None]  # from the run's folder and the cells
    dependent: IndexFile | None = None  # a removed run is taken out of that too

    @gc_paused()
    def rows(self, store: StorePaths, report: Callable[[str], None] = warn) -> dict[str, Row]:
        """By run id. A run that cannot be read costs a warning, never the others."""
        store.refresh()
        run_ids, saved, runs = names_in(store.runs), self.load(store), f"{store.runs}/"
        rows: dict[str, Row] = {}
        kept: dict[str, Sequence[Any]] = {}
        for run_id in run_ids:
            cells = saved.pop(run_id, None)
            if cells is not None and (row := self.if_current(runs + run_id, cells)) is not None:
                rows[run_id], kept[run_id] = row, cells

        unread = [each for each in run_ids if each not in rows and RUN_ID.fullmatch(each)]
        worth = worth_saving(len(rows))
        clock, n_before = read_clock(store) if len(unread) >= worth else None, len(kept)
        for run_id in unread:
            try:
                rows[run_id] = fresh = self.read(store.run(run_id), clock)
            except OSError as error:
                report(f"Run {run_id} is left out: {error}")
                continue
            if clock is not None and (new_cells := self.to_cells(fresh, runs + run_id)) is not None:
                kept[run_id] = new_cells
        if saved or len(kept) - n_before >= worth:  # what is left in `saved` has been removed
            self.save(store, kept)
        if saved and self.dependent and (theirs := self.dependent.load(store)):
            self.dependent.save(store, {each: theirs[each] for each in theirs if each in rows})
        return rows
