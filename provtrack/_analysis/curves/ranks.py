"""A metric's points as arrays for each rank of each attempt, and the lines that they make."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._analysis.curves.lines import Array, Line, as_array, sorted_by_x
from provtrack._storage.series.reduce import match_points
from provtrack._storage.tables.columns import run_starts

Label = tuple[Any, ...]
_MAX_RANKS_APART = 16


class RowGroups(Mapping[Label, pa.Table]):
    """Maps each group's keys to its rows. Groups and rows keep the order that they had."""

    def __init__(self, rows: pa.Table, *keys: str) -> None:
        numbered = rows.select(keys).append_column("row", pa.array(np.arange(rows.num_rows)))
        groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
        self._rows = rows.take(pc.list_flatten(groups["row_list"])).combine_chunks()
        self.nbytes: int = self._rows.nbytes
        sizes = pc.list_value_length(groups["row_list"]).to_numpy()
        labels = zip(*(groups[key].to_pylist() for key in keys), strict=True)
        starts_and_sizes = zip(sizes.cumsum() - sizes, sizes, strict=True)
        self._slices = dict(zip(labels, starts_and_sizes, strict=True))

    def __getitem__(self, label: Label) -> pa.Table:
        return self._rows.slice(*self._slices[label])

    def __iter__(self) -> Iterator[Label]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)


class RankSeries(NamedTuple):
    """The points that one rank logged for one metric in one attempt, in logging order."""

    attempt: int
    rank: int
    step: Array
    value: Array
    time: pa.ChunkedArray  # These two are left as they were read, since few charts need them.
    seq: pa.ChunkedArray
    x: Array  # each point's place on the chart's axis, which is its step at first


def split_by_rank(rows: pa.Table) -> list[RankSeries]:
    """Split one metric's rows, which are in the order that `RunView.metrics` gives them."""
    if rows.num_rows == 0:
        return []
    keys = rows["attempt"], rows["rank"]
    is_one = all(key[0] == key[-1] for key in keys)
    starts = [0] if is_one else run_starts(*(key.to_numpy() for key in keys)).tolist()
    # Several series are joined or averaged anyway, but a lone one is thinned where it lies.
    to_array = as_array if is_one else pa.ChunkedArray.to_numpy
    series = []
    for start, end in pairwise([*starts, rows.num_rows]):
        part = rows.slice(start, end - start)
        attempt, rank = (key[start].as_py() for key in keys)
        step, value = to_array(part["step"]), to_array(part["value"])
        series.append(RankSeries(attempt, rank, step, value, part["time"], part["seq"], x=step))
    return series


def values_along(series: RankSeries, other_metric: Sequence[RankSeries]) -> Array:
    """Look up another metric at each point: its value in the same call, else at that step."""
    if not other_metric:
        return np.full(len(series.step), np.nan)
    ranks = {other.rank for other in other_metric}
    rank = series.rank if series.rank in ranks else min(ranks)
    others = [other for other in other_metric if other.rank == rank]
    steps = _joined([other.step for other in others])
    values = _joined([other.value for other in others])
    order = np.argsort(steps, kind="stable")
    before = np.searchsorted(steps[order], series.step, "right") - 1
    x = np.where(before >= 0, values[order[before]], np.nan)
    for other in others:
        if (other.attempt, other.rank) == (series.attempt, series.rank):
            calls, wanted = other.seq.to_numpy(), series.seq.to_numpy()
            index = np.minimum(np.searchsorted(calls, wanted), len(calls) - 1)
            x = np.where(calls[index] == wanted, other.value[index], x)
    return x


def line_of_each_rank(metric: Sequence[RankSeries]) -> dict[int | None, Line]:
    """Join each rank's attempts. Of more than 16 ranks, only the most unusual are given."""
    ranks = {series.rank for series in metric}
    lines: dict[int | None, Line] = {}
    for rank in sorted(_most_unusual_ranks(metric) if len(ranks) > _MAX_RANKS_APART else ranks):
        attempts = [(series.x, series.value) for series in metric if series.rank == rank]
        lines[rank] = _one_line(attempts)
    return lines


def mean_over_ranks(metric: Sequence[RankSeries]) -> Line:
    """Give the mean, least and greatest that `RunView.metrics` does with `reduce`, as a line."""
    attempts = groupby(metric, lambda series: series.attempt)
    return _one_line([_mean_of_attempt(list(ranks)) for _, ranks in attempts])


def one_line_of(metric: Sequence[RankSeries]) -> Line:
    """Give the only rank's line, or the mean of several, or an empty line."""
    if len({series.rank for series in metric}) > 1:
        return mean_over_ranks(metric)
    return next(iter(line_of_each_rank(metric).values()), Line(np.empty(0), np.empty(0)))


def first_rank_of_each_attempt(metric: Sequence[RankSeries]) -> list[RankSeries]:
    return [next(ranks) for _, ranks in groupby(metric, lambda series: series.attempt)]


def x_by_step(metric: Sequence[RankSeries]) -> Line:
    """Give a line whose `y` is the place of each step on the axis."""
    return _one_line([(series.step, series.x) for series in first_rank_of_each_attempt(metric)])


def _mean_of_attempt(ranks: Sequence[RankSeries]) -> tuple[Array, ...]:
    """Each mean has the x of its lowest rank. The band spans the values that are not NaN."""
    if len(ranks) == 1:
        return ranks[0].x, ranks[0].value, ranks[0].value, ranks[0].value
    numbers = np.array([series.rank for series in ranks], np.int32)
    rank = np.repeat(numbers, [len(series.step) for series in ranks])
    points = match_points(rank, _joined([series.step for series in ranks]))
    x = _joined([series.x for series in ranks])[points.first_rows]
    values = _joined([series.value for series in ranks])
    return x, points.mean(values), points.combine(values, np.fmin), points.combine(values, np.fmax)


def _most_unusual_ranks(metric: Sequence[RankSeries]) -> list[int]:
    """Choose the ranks whose means lie furthest from the median, and first those with a NaN."""
    with np.errstate(all="ignore"):
        means = np.array([series.value.mean() for series in metric])
        finite = means[np.isfinite(means)]
        median = np.median(finite) if len(finite) else 0
        distance = np.nan_to_num(abs(means - median), nan=np.inf)
    ranks = dict.fromkeys(metric[index].rank for index in np.argsort(-distance, kind="stable"))
    return list(ranks)[:_MAX_RANKS_APART]


def _one_line(parts: Sequence[tuple[Array, ...]]) -> Line:
    """Join parts that each have a line's fields."""
    return sorted_by_x(Line(*map(_joined, zip(*parts, strict=True))))


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
