"""A stretch of points of several series, added up over ranks.

A position is the k-th call that logged these series in an attempt, on every rank that got so far.
Ranks may be added in any order and in any pieces, so none is waited for.
"""

from typing import NamedTuple

import numpy as np

from provtrack._format.layouts import NO_STEP
from provtrack._storage.rollups.blocks import Block
from provtrack._storage.tables.columns import Floats, Ints


class Calls(NamedTuple):
    """What the series have in common at each position."""

    step: Ints  # `NO_STEP` where the call gave none
    n_ranks: Ints
    rank: Ints  # the lowest
    time: Ints  # on that rank, in microseconds
    latest_time: Ints  # on any rank


class Extremes(NamedTuple):
    """For each series: its least, greatest and last mean, and where the first two first are."""

    low: Floats  # NaN only if every mean is
    high: Floats
    last: Floats
    low_at: Ints
    high_at: Ints


class StepsDifferError(Exception):
    """A rank has logged other steps than its peers, so its points cannot be matched by position."""


class Chunk:
    """`cells` has the series' sums and then, once two ranks have met, their least and greatest."""

    def __init__(self, calls: Ints, cells: list[Floats]) -> None:
        self.size = calls.shape[1]
        self._calls, self._cells = calls, cells  # They have room for more than `size` positions.

    @classmethod
    def empty(cls, n_series: int) -> "Chunk":
        return cls(np.empty((len(Calls._fields), 0), np.int64), [np.empty((n_series, 0))])

    @property
    def calls(self) -> Calls:
        return Calls(*self._calls[:, : self.size])

    @property
    def cells(self) -> list[Floats]:
        return [cells[:, : self.size] for cells in self._cells]

    @property
    def nbytes(self) -> int:
        return self._calls.nbytes + sum(cells.nbytes for cells in self._cells)

    def of_rows(self, rows: Ints) -> "Chunk":
        """Copy some of the series."""
        return Chunk(self._calls[:, : self.size].copy(), [cells[rows] for cells in self.cells])

    def add(self, at: int, block: Block, rank: int, max_size: int) -> None:
        """Add one rank's calls, which begin at a position that is at most `size`."""
        n_shared = min(self.size - at, len(block.seq))
        if n_shared:
            self._merge(at, block.calls(slice(n_shared)), rank)
        if n_shared < len(block.seq):
            self._append(block.calls(slice(n_shared, None)), rank, max_size)

    def _merge(self, at: int, block: Block, rank: int) -> None:
        span = slice(at, at + len(block.seq))
        calls = Calls(*self._calls[:, span])
        if (calls.step != block.step).any():
            raise StepsDifferError
        np.add(calls.n_ranks, 1, out=calls.n_ranks)
        np.copyto(calls.time, block.time, where=rank < calls.rank)
        np.minimum(calls.rank, rank, out=calls.rank)
        np.maximum(calls.latest_time, block.time, out=calls.latest_time)
        if len(self._cells) == 1:
            self._cells += [self._cells[0].copy(), self._cells[0].copy()]
        values = np.ascontiguousarray(block.values)
        with np.errstate(all="ignore"):
            for cells, combine in zip(self._cells, (np.add, np.fmin, np.fmax), strict=True):
                combine(cells[:, span], values, out=cells[:, span])

    def _append(self, block: Block, rank: int, max_size: int) -> None:
        span = slice(self.size, self.size + len(block.seq))
        if span.stop > self._calls.shape[1]:
            room = min(2 * span.stop, max_size)
            self._calls = _with_room(self._calls, self.size, room)
            self._cells = [_with_room(cells, self.size, room) for cells in self._cells]
        fields = block.step, 1, rank, block.time, block.time
        for row, field in zip(self._calls, fields, strict=True):
            row[span] = field
        for cells in self._cells:
            cells[:, span] = block.values
        self.size = span.stop

    def means(self) -> Floats:
        """A NaN on one rank makes the mean NaN. Equal values give that value, with no rounding."""
        if len(self._cells) == 1:
            return self.cells[0]
        total, low, high = self.cells
        means: Floats = total / self.calls.n_ranks
        np.copyto(means, low, where=(low == high) & np.isfinite(total))
        return means

    def steps(self, start: int) -> Ints:
        """Give the steps as in a run of one attempt, where a missing step is the position."""
        step = self.calls.step
        return np.where(step == NO_STEP, start + np.arange(self.size), step)


def extremes_of(means: Floats, positions: Ints) -> Extremes:
    """Sum up means that have a row for each series, and a column for each of these positions."""
    low, high = np.fmin.reduce(means, axis=1), np.fmax.reduce(means, axis=1)
    low_at, high_at = (positions[(means == each[:, None]).argmax(axis=1)] for each in (low, high))
    return Extremes(low, high, means[:, -1].copy(), low_at, high_at)


def _with_room(array: np.ndarray, size: int, room: int) -> np.ndarray:
    larger = np.empty((len(array), room), array.dtype)
    larger[:, :size] = array[:, :size]
    return larger
