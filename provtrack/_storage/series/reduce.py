"""Decides which points of different ranks belong together, and combines them."""

from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from provtrack._storage.series.history import series_of
from provtrack._storage.tables.columns import (
    Floats,
    Ints,
    from_numpy,
    group,
    positions,
    run_starts,
    to_numpy,
    validity,
    with_column,
)
from provtrack._storage.tables.schemas import TIME

Reduction = Literal["mean", "sum", "min", "max"]
COMBINE: dict[str, np.ufunc] = {"mean": np.add, "sum": np.add, "min": np.minimum, "max": np.maximum}


def reduce_ranks(rows: pa.Table, how: Reduction) -> pa.Table:
    """Combine the ranks' k-th points at each step into one row.

    The result is grouped by series, and in logging order within each. A NaN on one rank makes the
    value NaN. `seq` is that of the lowest rank, and `time` is the latest.
    """
    if rows.num_rows == 0:
        return rows.append_column("n_ranks", from_numpy(np.empty(0, np.int32)))
    series = series_of(rows)
    attempt, rank, step = (to_numpy(rows[name]) for name in ("attempt", "rank", "step"))
    matched = match_points(rank, series, attempt, step)
    values = to_numpy(rows["value"])
    value = matched.mean(values) if how == "mean" else matched.combine(values, COMBINE[how])
    exact = matched.combine(to_numpy(rows["int_value"]), COMBINE[how])
    is_exact = matched.combine(validity(rows["int_value"]), np.logical_and)
    if how == "mean":
        is_exact &= matched.sizes == 1
    elif how == "sum":
        is_exact &= np.abs(value) < 2.0**63

    first = matched.first_rows
    result = rows.take(from_numpy(first))
    time = from_numpy(matched.combine(to_numpy(rows["time"]), np.maximum), kind=TIME)
    result = with_column(result, "value", from_numpy(value))
    result = with_column(result, "int_value", from_numpy(exact, is_exact))
    result = with_column(result, "rank", pa.nulls(len(first), pa.int32()))
    result = with_column(result, "time", time)
    result = result.append_column("n_ranks", from_numpy(matched.sizes.astype(np.int32)))
    arrival = matched.combine(positions(series, attempt, rank), np.maximum)
    return result.take(from_numpy(np.lexsort((arrival, attempt[first], series[first]))))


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
