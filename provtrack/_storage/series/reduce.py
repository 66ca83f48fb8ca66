"""Combines the ranks' points."""

from typing import Literal

import numpy as np
import pyarrow as pa

from provtrack._storage.series.history import series_of
from provtrack._storage.series.rank_matching import match_points
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import from_numpy, to_numpy, with_column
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
    is_exact = matched.combine(columns.validity(rows["int_value"]), np.logical_and)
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
    arrival = matched.combine(columns.positions(series, attempt, rank), np.maximum)
    return result.take(from_numpy(np.lexsort((arrival, attempt[first], series[first]))))
