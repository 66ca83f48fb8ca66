"""The points that led up to a save, and their place on the steps of a run that started from it."""

import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._analysis.lineage.first_points import Series, counts_optimiser_steps
from provtrack._analysis.lineage.record import Occurrence
from provtrack._format.events import Checkpoint
from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows, series_of
from provtrack._storage.tables.columns import Ints, Mask, filter_rows, from_numpy, group, to_numpy

_NO_LIMIT = np.iinfo(np.int64).max


class Extent(NamedTuple):
    """The steps of one series."""

    first: int
    last: int
    n_points: int


class PointsBefore:
    """A run's metrics as they were at one of its saves, whatever it or later attempts did then.

    The order of logging is known only on one rank. Other ranks follow that one's steps.
    """

    def __init__(self, record: RunRecord, save: Occurrence) -> None:
        self.record = copy.copy(record)  # It has none of the attempts that came after the save.
        self.record.attempts = record.attempts[: save.attempt]
        self._attempt, self._rank = save.attempt, save.ranks[0]
        rows = read_rows(self.record, "metrics", rank=self._rank)
        seq = save.calls[0][1]
        if rows.num_rows == 0:  # Another rank logs for all, so only steps can tell.
            rows, seq = read_rows(self.record, "metrics"), -1
        steps, seqs = to_numpy(rows["step"]), to_numpy(rows["seq"])
        is_latest = to_numpy(rows["attempt"]) == save.attempt
        is_counted = _by_series(rows, counts_optimiser_steps).astype(bool) & is_latest
        optimiser_step = _optimiser_step(record, save) if is_counted.any() else None

        self.step, self._end_seq, max_step = save.step, _NO_LIMIT, _NO_LIMIT
        if optimiser_step is not None:  # The script's own series may count anything.
            self.step = optimiser_step if save.step is None else save.step
            self._end_seq = seqs[is_counted & (steps >= optimiser_step)].min(initial=_NO_LIMIT)
        elif save.step is not None:
            max_step = save.step
            if seq >= 0:  # A series that counts epochs ends once another has passed the step.
                is_past = is_latest & (seqs > seq) & (steps > save.step)
                self._end_seq = seqs[is_past].min(initial=_NO_LIMIT)
        elif is_counted.any() or seq < 0:  # The save's place among the points is not known.
            max_step = -_NO_LIMIT
        else:
            self._end_seq = seq

        before = filter_rows(rows, (steps <= max_step) & ~(is_latest & (seqs >= self._end_seq)))
        self.extents = extents_of(before)
        if self.step is None and self.extents:
            self.step = max(self.extents.values(), key=lambda extent: extent.n_points).last
        self._known = set(extents_of(rows))
        self._counted_step = self.step if optimiser_step is None else optimiser_step
        self._on_save_axis = _on_axis(before, self._counted_step)

    def read(self, names: Sequence[str], context: str | None, rank: int | None) -> pa.Table:
        rows = read_rows(self.record, "metrics", names, context=context, rank=rank)
        is_later: Mask = to_numpy(rows["seq"]) >= self._end_seq
        is_later &= to_numpy(rows["attempt"]) == self._attempt
        is_later &= to_numpy(rows["rank"]) == self._rank
        is_before = to_numpy(rows["step"]) <= _by_series(rows, self._last_step)
        return filter_rows(rows, is_before & ~is_later)

    def step_of_save(self, series: Series) -> int:
        """Return where the save is on the steps of a series, which may count something else."""
        if series in self.extents and series not in self._on_save_axis:
            return self.extents[series].last + 1
        return self._counted_step or 0

    def _last_step(self, series: Series) -> int:
        if series in self.extents:
            return self.extents[series].last
        return -_NO_LIMIT if series in self._known or self.step is None else self.step


@dataclass(frozen=True)
class Joint:
    """Where a parent's points meet those of its child."""

    parent: PointsBefore
    child: Mapping[Series, Extent]

    def shift(self, series: Series) -> int:
        """Return what moves the parent's steps onto the child's: 0 if those go on from them."""
        if self._overlaps(series) or self._begins_again(is_autolog=series[1] == AUTOLOG_CONTEXT):
            return -self.parent.step_of_save(series)
        return 0

    def end(self, series: Series) -> int:
        """Return the parent's step from which the child has logged the series again."""
        is_continued = series in self.child and not self.shift(series) and self.parent.step
        return self.child[series].first if is_continued else _NO_LIMIT

    def _overlaps(self, series: Series) -> bool:
        before, after = self.parent.extents.get(series), self.child.get(series)
        return before is not None and after is not None and after.first < before.last

    def _begins_again(self, *, is_autolog: bool) -> bool:
        """Judge by the longest series, since a rare one may pass the save before it first logs.

        Autolog and the script each count steps in their own way.
        """
        own = [series for series in self.child if (series[1] == AUTOLOG_CONTEXT) == is_autolog]
        shared = [series for series in own if series in self.parent.extents]
        if shared:
            return self._overlaps(max(shared, key=lambda each: self.parent.extents[each].n_points))
        firsts = (self.child[series].first for series in own or self.child)
        return max(firsts, default=_NO_LIMIT) < (self.parent.step or 0)


def read_inherited(
    joints: Sequence[Joint], names: Sequence[str], context: str | None, rank: int | None
) -> list[pa.Table]:
    """Read each ancestor's points, with `aligned_step`. The parent is first, in both lists."""
    tables = []
    shifts = Shifts(joints)
    for generation, joint in enumerate(joints):
        rows = joint.parent.read(names, context, rank)
        rows = filter_rows(rows, to_numpy(rows["step"]) < _by_series(rows, joint.end))
        shift = _by_series(rows, functools.partial(shifts.of, generation))
        tables.append(with_aligned_step(rows, shift))
    return tables


class Shifts:
    """Adds up the shifts from each ancestor down to the run that is being read."""

    def __init__(self, joints: Sequence[Joint]) -> None:
        self._joints = joints
        self._totals: dict[Series, list[int]] = {}

    def of(self, generation: int, series: Series) -> int:
        if series not in self._totals:
            shifts = (joint.shift(series) for joint in self._joints)
            self._totals[series] = list(itertools.accumulate(shifts))
        return self._totals[series][generation]


def with_aligned_step(rows: pa.Table, shift: Ints | int = 0) -> pa.Table:
    after_step = rows.schema.get_field_index("step") + 1
    return rows.add_column(after_step, "aligned_step", from_numpy(to_numpy(rows["step"]) + shift))


def extents_of(rows: pa.Table) -> dict[Series, Extent]:
    if rows.num_rows == 0:
        return {}
    order, starts, sizes = group(series_of(rows))
    steps = to_numpy(rows["step"])[order]
    firsts, lasts = np.minimum.reduceat(steps, starts), np.maximum.reduceat(steps, starts)
    extents = map(Extent, firsts.tolist(), lasts.tolist(), sizes.tolist())
    return dict(zip(_series_at(rows, order[starts]), extents, strict=True))


def _optimiser_step(record: RunRecord, save: Occurrence) -> int | None:
    """Return how many optimiser steps autolog had counted when the save's file was written."""
    writer, seq = save.calls[0]
    events = [
        event
        for event in record.attempts[save.attempt - 1].of(Checkpoint)
        if event.writer == writer and f"{event.path}/".startswith(f"{save.path}/")
    ]
    if any(event.step == save.step for event in events):
        return save.step
    return next((event.step for event in reversed(events) if event.seq < seq), None)


def _on_axis(rows: pa.Table, step: int | None) -> set[Series]:
    """Find the series that count what `step` does: each last logged the furthest step so far."""
    if rows.num_rows == 0 or step is None:
        return set()
    steps = to_numpy(rows["step"])
    furthest = np.maximum.accumulate(np.where(steps <= step, steps, 0))
    order, starts, sizes = group(series_of(rows))
    lasts = order[starts + sizes - 1]
    return set(
        _series_at(rows, lasts[(steps[lasts] >= furthest[lasts] - 1) & (steps[lasts] <= step)])
    )


def _by_series(rows: pa.Table, value_of: Callable[[Series], int]) -> Ints:
    """Give each row the value of its series."""
    if rows.num_rows == 0:
        return np.zeros(0, np.int64)
    _, firsts, numbers = np.unique(series_of(rows), return_index=True, return_inverse=True)
    return np.array(list(map(value_of, _series_at(rows, firsts))), np.int64)[numbers]


def _series_at(rows: pa.Table, indices: Ints) -> list[Series]:
    labels = rows.select(["name", "context"]).take(from_numpy(indices)).to_pydict()
    return list(zip(labels["name"], labels["context"], strict=True))
