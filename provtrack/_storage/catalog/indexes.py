"""A file in cache/ with a row for each run. A row is used only while its run is unchanged."""

import contextlib
import json
import zlib
from collections.abc import Callable, Container, Mapping, Sequence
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
_MIN_RUNS_WORTH_SAVING = 32
_MIN_SHARE_WORTH_SAVING = 0.01


def min_rows_worth_saving(n_saved: int) -> float:
    """Return how many new rows make it worth rewriting a file that has `n_saved`."""
    return max(_MIN_RUNS_WORTH_SAVING, n_saved * _MIN_SHARE_WORTH_SAVING)


@dataclass(frozen=True)
class IndexFile:
    """One file in cache/, which holds a list of JSON cells for each run."""

    name: str
    layout: int  # raise it when the cells of a row change their meaning

    def load(self, store: StorePaths) -> dict[str, list[Any]]:
        """Read the cells by run id. A file that is damaged or of another release has none."""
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

    def keep_only(self, store: StorePaths, run_ids: Container[str]) -> None:
        saved = self.load(store)
        if saved:
            self.save(store, {run_id: saved[run_id] for run_id in saved if run_id in run_ids})

    def _header(self, body: bytes) -> bytes:
        return f"provtrack {__version__} layout {self.layout} crc {zlib.crc32(body):08x}\n".encode()


@dataclass(frozen=True)
class RunIndex(IndexFile, Generic[Row]):
    """An index that reads a run again whenever its saved row is out of date."""

    read: Callable[[RunPaths, Clock | None], Row]
    to_cells: Callable[[Row, str], Sequence[Any] | None]  # None for a row that will not last
    if_current: Callable[[str, list[Any]], Row | None]  # from the run's folder and the cells
    dependent: IndexFile | None = None  # a removed run is taken out of that too

    @gc_paused()
    def rows(
        self, store: StorePaths, report: Callable[[str], None] = warn, *, without: str = ""
    ) -> dict[str, Row]:
        """Return each run's row by its id. A run that cannot be read is reported and left out."""
        store.refresh()
        run_ids, saved, prefix = names_in(store.runs), self.load(store), f"{store.runs}/"
        rows: dict[str, Row] = {}
        to_save: dict[str, Sequence[Any]] = {}
        if without in run_ids:
            run_ids.remove(without)
            if without in saved:
                to_save[without] = saved.pop(without)
        for run_id in run_ids:
            cells = saved.pop(run_id, None)
            row = None if cells is None else self.if_current(prefix + run_id, cells)
            if cells is not None and row is not None:
                rows[run_id], to_save[run_id] = row, cells
        any_removed, n_current = bool(saved), len(to_save)

        unread = [run_id for run_id in run_ids if run_id not in rows and RUN_ID.fullmatch(run_id)]
        min_new_rows = min_rows_worth_saving(n_current)
        clock = read_clock(store) if len(unread) >= min_new_rows else None
        for run_id in unread:
            try:
                rows[run_id] = self.read(store.run(run_id), clock)
            except OSError as error:
                report(f"Run {run_id} is left out: {error}")
                continue
            new_cells = None if clock is None else self.to_cells(rows[run_id], prefix + run_id)
            if new_cells is not None:
                to_save[run_id] = new_cells
        if any_removed or len(to_save) - n_current >= min_new_rows:
            self.save(store, to_save)
        if any_removed and self.dependent is not None:
            self.dependent.keep_only(store, {*rows, without})
        return rows
