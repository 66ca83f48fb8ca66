"""The part of `RunView` that says what a run is: its labels, its status and its params."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from provtrack._errors import NotFoundError, warn
from provtrack._format.derived import GapSummary, Note
from provtrack._format.events import Status
from provtrack._format.paths import RunPaths
from provtrack._format.text import map_text, unescape
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.lookup import read_listing, read_summary
from provtrack._storage.run import RunRecord


class RunFacts:
    """Reads a run's events afresh whenever they have changed."""

    def __init__(self, paths: RunPaths, listing: Listing | None = None) -> None:
        self._paths, self._listing = paths, listing
        self._reported: set[str] = set()
        self._snapshot: RunRecord | None = None  # if set, it serves every read

    @property
    def id(self) -> str:
        """The run's id, which is unique in its store."""
        return self._paths.id

    @property
    def path(self) -> Path:
        """The run's folder in the store."""
        self._paths.refresh()
        return self._paths.root

    @property
    def name(self) -> str:
        """The run's name, which need not be unique."""
        return unescape(self._labels().name)

    @property
    def experiment(self) -> str:
        """The experiment that the run belongs to."""
        return unescape(self._labels().experiment)

    @property
    def group(self) -> str | None:
        """The label that the run shares with others, such as those of a sweep."""
        group = self._labels().group
        return None if group is None else unescape(group)

    @property
    def parent(self) -> str | None:
        """The id of the run that this one was forked from, or is a trial of."""
        return self._labels().parent

    @property
    def status(self) -> Status:
        """`running`, `finished`, `failed`, `interrupted` or `crashed`: that of the last attempt."""
        # Once every process has left its end, neither points nor the passing of time can change it.
        has_ended = self._listing is not None and self._listing.silent == []
        return (self._labels() if has_ended else self._state()).status

    @property
    def params(self) -> dict[str, Any]:
        """The params, with nested names joined by dots.

        Where a param has several values, this has the latest attempt's, from its lowest rank.
        """
        run = self._labels()
        params = run.params()
        return dict(map_text(params, unescape)) if "␛" in run.params_json else params

    @property
    def tags(self) -> list[str]:
        """The run's tags."""
        return [unescape(tag) for tag in self._labels().tags]

    @property
    def notes(self) -> list[Note]:
        """The notes on the run, oldest first. Each has a `text`, a `user` and a `time`."""
        notes = read_summary(self._paths).notes
        return [note.model_copy(update={"text": unescape(note.text)}) for note in notes]

    @property
    def attempts(self) -> int:
        """How many times the run was started or resumed."""
        return self._state().attempts

    @property
    def ranks(self) -> int:
        """How many ranks joined the latest attempt."""
        return self._state().ranks

    @property
    def gaps(self) -> list[GapSummary]:
        """What provtrack could not see or keep. It is empty if nothing is known to be missing.

        Each gap has a `kind`, a `message`, the parts of the record that it `affects`, its
        `attempt`, and a `path` if it is about one file or folder.
        """
        from provtrack._storage.gaps import read_gaps

        with self._record() as record:
            return read_gaps(record)

    def describe(self, *, check: bool = True) -> dict[str, Any]:
        """Describe the run: attempts, ranks, failures, models, energy, gaps, warnings, damage.

        Args:
            check: Read up to 64 MiB of tables, to report any damage in them.

        Returns:
            Everything that `run.json` holds, up to date, as JSON values.
            `schemas/run.schema.json` describes them.
        """
        from provtrack._api.summary import run_summary

        summary = run_summary(self._paths, check=check)
        return summary.model_dump(mode="json", exclude={"fingerprint"})

    def _labels(self) -> Listing:
        """Return a listing whose name, params and tags are up to date."""
        self._paths.refresh()
        if self._listing is None or not self._listing.has_current_labels():
            self._listing = read_listing(self._paths)
        return self._listing

    def _state(self) -> Listing:
        """Return a listing whose status and counts are up to date too, which costs more."""
        self._paths.refresh()
        if self._listing is None or not self._listing.is_current(self._paths):
            self._listing = read_listing(self._paths)
        return self._listing

    def _frozen(self) -> Self:
        """Return a view that reads the events only once, for a page that asks many things."""
        view = copy.copy(self)
        with self._record() as view._snapshot:
            return view

    @contextlib.contextmanager
    def _record(self) -> Iterator[RunRecord]:
        """Read the run's events afresh, and warn once of any damage that the block comes across."""
        if not self.path.is_dir():
            raise NotFoundError(f"Run {self.id} is no longer at {self.path}. Open the store again.")
        record = self._snapshot or RunRecord(self._paths)
        yield record
        for damage in record.damage:
            if damage not in self._reported:
                self._reported.add(damage)
                warn(f"Run {self.id}: {damage}. What is intact was read.")
