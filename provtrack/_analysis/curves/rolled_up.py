"""The line of a metric by step or by time, from a large run's rollup."""

from typing import NamedTuple

import numpy as np

from provtrack._analysis.curves.lines import Line, Span, sorted_by_x
from provtrack._storage.rollups.access import RollupView, read_rollup
from provtrack._storage.rollups.blocks import Key
from provtrack._storage.rollups.lines import read_line
from provtrack._storage.rollups.points import Points
from provtrack._storage.run import RunRecord


class RolledUpLine(NamedTuple):
    """The mean over ranks with its band, or the only rank's own line."""

    ranks: list[int]
    line: Line
    steps: Line  # whose `y` is the place of each step on the axis
    attempts: dict[int, float]  # the x at which each attempt began


def rolled_up_line(
    record: RunRecord, metric: Key, start_us: float | None, span: Span | None
) -> RolledUpLine | None:
    """Read the line in `span`, by step or else in seconds since `start_us`.

    Return None if the metric has no rollup.
    """

    def x_of(step: np.ndarray, time_us: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(step) if start_us is None else (time_us - start_us) / 1e6

    def read(view: RollupView) -> RolledUpLine | None:
        found = view.find(metric)
        if found is None:
            return None
        current, series = found
        if start_us is None:
            points = read_line(current, series, "step", span)
        else:
            times = span and (start_us + span[0] * 1e6, start_us + span[1] * 1e6)
            points = read_line(current, series, "time", times)
        x, ranks = x_of(points["step"], points["time"]), sorted(current.group.ranks)
        calls = map(current.call_at, current.first_positions().values())
        firsts = {c.attempt: x_of(np.array([c.step]), np.array([c.time]))[0] for c in calls}
        steps = Line(points["step"].copy(), x) if start_us is not None else Line(x, x)
        return RolledUpLine(ranks, _line(x, points, has_band=len(ranks) > 1), steps, firsts)

    return read_rollup(record, read)


def _line(x: np.ndarray, points: Points, *, has_band: bool) -> Line:
    low, high = (points[field].copy() if has_band else None for field in ("low", "high"))
    is_coarse = (points["count"] != 1).any()
    sums = [points[field] for field in ("count", "n_finite", "total")]
    line = Line(x, points["mean"].copy(), low, high, np.column_stack(sums) if is_coarse else None)
    return sorted_by_x(line)
