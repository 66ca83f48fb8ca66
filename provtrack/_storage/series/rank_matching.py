"""Decides which points of different ranks belong together, for every mean over ranks."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from provtrack._storage.tables.columns import Floats, Ints, group, positions, run_starts


class MatchedPoints(NamedTuple):
    """Groups of rows. `order` lists the rows group by group, each group in its rows' own order."""

    order: Ints
    starts: Ints
    sizes: Ints

    @property
    def first_rows(self) -> Ints:
        return self.order[self.starts]

    def combine(self, values: NDArray[Any], operation: np.ufunc) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return operation.reduceat(values[self.order], self.starts)

    def mean(self, values: Floats) -> Floats:
        """A NaN on one rank makes the mean NaN."""
        return np.asarray(self.combine(values, np.add) / self.sizes)


def match_points(rank: NDArray[Any], *keys: NDArray[Any]) -> MatchedPoints:
    """Group each rank's k-th row that has the same `keys`, such as the same series and step."""
    starts = run_starts(rank)
    spans = [slice(start, end) for start, end in pairwise([*starts.tolist(), len(rank)])]
    longest = max(spans, key=lambda span: span.stop - span.start)
    is_in_step = (np.diff(rank[starts]) > 0).all() and all(
        np.array_equal(key[span], key[longest][: span.stop - span.start])
        for key in keys
        for span in spans
    )
    if is_in_step:
        return _match_by_position(spans, longest.stop - longest.start)
    return MatchedPoints(*group(*keys, positions(*keys, rank)))


def _match_by_position(spans: list[slice], n_groups: int) -> MatchedPoints:
    """Ranks usually log the same keys in the same order, and then nothing needs sorting."""
    sizes = np.zeros(n_groups, np.int64)
    for span in spans:
        sizes[: span.stop - span.start] += 1
    starts = np.cumsum(sizes) - sizes
    order, next_free = np.empty(spans[-1].stop, np.int64), starts.copy()
    for span in spans:
        places = next_free[: span.stop - span.start]
        order[places] = np.arange(span.start, span.stop)
        places += 1
    return MatchedPoints(order, starts, sizes)
