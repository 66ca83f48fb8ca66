"""The checkpoint that a run started from, and the history that it inherits through it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from provtrack._analysis.curves.inherited import (
    Joint,
    PointsBefore,
    Shifts,
    extents_of,
    read_inherited,
    with_aligned_step,
)
from provtrack._analysis.curves.lines import Line, Span, ThinnedLine, thin
from provtrack._analysis.lineage.forks import ForkFinder, Origin, Search, listed
from provtrack._api import arguments
from provtrack._errors import BadTypeError, NotFoundError, short_repr, warn
from provtrack._format.text import unescape
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History, read_rows
from provtrack._storage.series.reduce import Reduction, reduce_ranks
from provtrack._storage.tables.schemas import with_run_id

if TYPE_CHECKING:
    from provtrack._api.run_tables import RunTables

__all__ = ["Fork", "ForkFinder", "ForkStatus", "ancestry_of", "fork_finder", "fork_status"]

_REMEDY = (
    "Name its input or its parent: `provtrack metrics RUN --inherit-from NAME`, or in Python "
    "`fork(NAME)` and `inherit=NAME`."
)


@dataclass(frozen=True)
class Fork:
    """The save of another run that a run started from. Print it for a sentence.

    Attributes:
        parent: The id of the run that made the save.
        parent_name: That run's name.
        save: The save's name in the parent.
        sha256: The save's digest.
        step: The parent's step at the save, or None if that is not known.
        step_inferred: Whether the save has no step of its own, so that `step` is the one that the
            parent had reached when it logged the save.
        attempt: The parent's attempt that made the save.
        rewound: Whether a later attempt of the parent went back past the save.
        input: The name under which the run used the save, or one of its files.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("base.pt").write_text("weights")
        >>> with provtrack.start_run(run_id="base", name="base") as run:
        ...     run.log_artifact("base.pt", kind="checkpoint", step=100)
        >>> with provtrack.start_run(run_id="tune", parent="base") as run:
        ...     _ = run.use_artifact("base.pt")
        >>> print(provtrack.open_store().run("tune").fork())
        Forked from base at step 100 (base.pt)
    """

    parent: str
    parent_name: str
    save: str
    sha256: str
    step: int | None
    step_inferred: bool
    attempt: int
    rewound: bool
    input: str

    def __str__(self) -> str:
        parent = self.parent_name + ("" if self.parent_name == self.parent else f" ({self.parent})")
        step = "an unknown step" if self.step is None else f"step {self.step}"
        remarks = [self.save]
        if self.step_inferred:
            remarks.append("step inferred")
        if self.rewound:
            remarks.append(f"attempt {self.attempt}, later rewound")
        return f"Forked from {parent} at {step} ({', '.join(remarks)})"


@dataclass(frozen=True)
class ForkStatus:
    """What there is to say of a run's fork point. `fork` is None unless that is certain."""

    fork: Fork | None
    message: str


@dataclass(frozen=True)
class InheritedLine:
    """One ancestor's part of a chart, on the steps of the run that is drawn."""

    fork: Fork
    shift: int  # what was added to the ancestor's steps
    x: int  # of the fork point
    line: ThinnedLine  # the mean over ranks


class Ancestry:
    """A run's parent, that run's parent, and so on, for as long as each is certain."""

    def __init__(self, record: RunRecord, finder: ForkFinder, choice: str | None = None) -> None:
        self.forks: list[Fork] = []
        self.problem = ""  # why the history is not known to be whole
        self.records: list[RunRecord] = []
        self._joints: list[Joint] = []
        self.search = search = finder.search(record, choice)
        run_id, seen = record.paths.id, {record.paths.id}
        extents = extents_of(read_rows(record, "metrics")) if search.origin else {}
        while search.origin and search.origin.save.run.id not in seen:
            save = search.origin.save
            run_id = save.run.id
            seen.add(run_id)
            parent = RunRecord(record.paths.store.run(run_id))
            points = PointsBefore(parent, save)
            self.records.append(parent)
            self.forks.append(_fork(search.origin, points.step))
            self._joints.append(Joint(points, extents))
            if points.step is None:
                self.problem = f"It is not known at which step run {run_id} saved {save.name}."
            extents = points.extents
            search = finder.search(points.record)
        if search.candidates or search.lost:
            self.problem = f"The history before run {run_id} is left out. {_doubt(search)}."

    def tables(self, names: Sequence[str], context: str | None, rank: int | None) -> list[pa.Table]:
        """Read each ancestor's points, in the order of `forks`."""
        return read_inherited(self._joints, names, context, rank)

    def lines(self, metric: tuple[str, str | None]) -> list[Line]:
        """Give each ancestor's mean over ranks, in the order of `forks`."""
        from provtrack._analysis.curves import ranks  # It loads pyarrow.compute.

        lines = []
        for rows in self.tables([metric[0]], metric[1], None):
            if metric[1] is None:
                rows = rows.filter(rows["context"].is_null())
            aligned = rows.drop_columns("step").rename_columns({"aligned_step": "step"})
            lines.append(ranks.one_line_of(ranks.split_by_rank(aligned)))
        return lines

    def chart(
        self, metric: tuple[str, str | None], lines: list[Line], span: Span | None
    ) -> list[InheritedLine]:
        """Thin what `lines` gave, and mark each fork point."""
        shifts, parts = Shifts(self._joints), []
        for generation, (fork, line) in enumerate(zip(self.forks, lines, strict=True)):
            shift = shifts.of(generation, metric)
            x = self._joints[generation].parent.step_of_save(metric) + shift
            if fork.step is not None:
                parts.append(InheritedLine(fork, shift, x, thin(line, span)))
        return parts


def find_fork(view: RunTables, choice: str | os.PathLike[str] | None) -> Fork | None:
    """Do the work of `RunView.fork`."""
    with view._record() as record:
        search = ForkFinder(record.paths.store).search(record, _choice(choice))
    _check_certain(view, search)
    if search.lost:
        warn(f"Run {view.id} has no known parent: {search.why_not}.")
    return _fork_with_step(search.origin) if search.origin else None


def fork_status(view: RunTables, finder: ForkFinder | None = None) -> ForkStatus | None:
    """Say which checkpoint a run started from, or may have. Return None if there is none."""
    with view._record() as record:
        search = (finder or fork_finder(view)).search(record)
    if search.origin:
        fork = _fork_with_step(search.origin)
        return ForkStatus(fork, str(fork))
    return ForkStatus(None, _doubt(search)) if search.candidates or search.lost else None


def fork_finder(view: RunTables) -> ForkFinder:
    """Make a finder that can serve many runs of this one's store, as the store is now."""
    return ForkFinder(view._paths.store)


def ancestry_of(view: RunTables, finder: ForkFinder, choice: str | None = None) -> Ancestry:
    with view._record() as record:
        return Ancestry(record, finder, choice)


def inherited_metrics(
    view: RunTables,
    names: Sequence[str],
    inherit: bool | str | os.PathLike[str],
    *,
    context: str | None,
    rank: int | None,
    reduce: Reduction | None,
    history: History,
) -> pa.Table:
    """Do the work of `RunView.metrics` with `inherit`."""
    own = with_aligned_step(view._rows("metrics", names, context, rank, history))
    ancestry = ancestry_of(view, fork_finder(view), None if inherit is True else _choice(inherit))
    _check_certain(view, ancestry.search)
    if not ancestry.forks:
        warn(f"Run {view.id} inherits no history: {ancestry.search.why_not}.")
    elif ancestry.problem:
        warn(ancestry.problem)
    tables = ancestry.tables(
        arguments.names(names), arguments.label("context", context), arguments.number("rank", rank)
    )
    for record in ancestry.records:
        for damage in record.damage:
            warn(f"Run {record.paths.id}: {damage}. What is intact was read.")
    run_ids = [view.id, *(fork.parent for fork in ancestry.forks)]
    parts = [
        with_run_id(rows if reduce is None else reduce_ranks(rows, reduce), run_id)
        for run_id, rows in zip(run_ids, [own, *tables], strict=True)
    ]
    return pa.concat_tables(reversed(parts))


def _choice(given: object) -> str | None:
    if given is not None and not isinstance(given, str | os.PathLike):
        raise BadTypeError(
            f"{short_repr(given)} names no input. Pass an input's name or path, or a run's id."
        )
    return None if given is None else os.fspath(given)


def _check_certain(view: RunTables, search: Search) -> None:
    if search.candidates:
        raise NotFoundError(
            f"It is not certain which checkpoint run {view.id} started from: "
            f"{listed(search.candidates)}. {_REMEDY}"
        )


def _doubt(search: Search) -> str:
    if search.candidates:
        return f"It is not certain which checkpoint it started from: {listed(search.candidates)}"
    return f"It loaded {listed(search.lost)}, which no run in this store saved"


def _fork_with_step(origin: Origin) -> Fork:
    """The parent's points are read only if the save has no step."""
    save = origin.save
    if save.step is not None:
        return _fork(origin, save.step)
    return _fork(origin, PointsBefore(RunRecord(save.run.store.run(save.run.id)), save).step)


def _fork(origin: Origin, step: int | None) -> Fork:
    save = origin.save
    return Fork(
        parent=save.run.id,
        parent_name=unescape(save.run.name),
        save=unescape(save.name),
        sha256=save.sha256 or "",
        step=step,
        step_inferred=save.step is None and step is not None,
        attempt=save.attempt,
        rewound=save.is_rewound,
        input=unescape(origin.use.name),
    )
