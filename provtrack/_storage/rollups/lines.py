"""Reads one series from a rollup, at no finer a resolution than a chart of it needs."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from provtrack._storage.rollups.chunk import Chunk
from provtrack._storage.rollups.chunk_files import Bounds
from provtrack._storage.rollups.current import CurrentGroup
from provtrack._storage.rollups.points import POINT, Points, coarse, points_of
from provtrack._storage.tables.columns import Floats, Mask

Along = Literal["step", "time"]  # Time is in microseconds since 1970.
# With more points than this, even a wide chart has several buckets to a pixel.
MAX_FULL_POINTS = 1 << 20


def read_line(
    current: CurrentGroup, series: int, along: Along, span: tuple[float, float] | None
) -> Points:
    """Return the current points in `span` and some to either side, in logging order.

    Of very many, those that lie well inside are `coarse`.
    """
    start, end = span or (-np.inf, np.inf)
    chunks = list(current.chunks())
    bounds = [_bounds(current, along, *chunk) for chunk in chunks]
    chosen = {n for n, each in enumerate(bounds) if each.high >= start and each.low <= end}
    n_points = sum(chunks[n][1].stop - chunks[n][1].start for n in chosen)
    inside = {n for n in chosen if start <= bounds[n].low and bounds[n].high <= end}
    may_be_coarse = set(sorted(inside)[1:-1]) if n_points > MAX_FULL_POINTS else set()
    # The line runs off the chart to the nearest point on each side.
    before = [(each.high, n) for n, each in enumerate(bounds) if each.high < start]
    after = [(each.low, n) for n, each in enumerate(bounds) if each.low > end]
    chosen.update(n for _, n in sorted(before)[-1:] + sorted(after)[:1])

    parts = [np.empty(0, POINT)]
    for n in sorted(chosen):
        is_coarse = n in may_be_coarse and bounds[n].is_sorted
        parts.append(_points(current, series, *chunks[n], is_coarse=is_coarse))
    return np.concatenate(parts)


def first_position(current: CurrentGroup, series: int, test: Callable[[Floats], Mask]) -> int:
    """Find the first current point whose mean passes the test, which one must."""
    for chunk in current.chunks():
        points = _points(current, series, *chunk, is_coarse=False)
        passing = points["position"][test(points["mean"])]
        if len(passing):
            return int(passing[0])
    raise ValueError("no point passes")


def _bounds(
    current: CurrentGroup, along: Along, index: int, span: slice, mask: Mask | None
) -> Bounds:
    chunk = current.group.chunks[index]
    if along == "step" and current.steps is not None:
        values = current.steps[span]
    elif isinstance(chunk, Chunk):
        values = chunk.steps(span.start) if along == "step" else chunk.calls.time
    elif mask is None:
        return chunk.steps if along == "step" else chunk.times
    else:
        values = current.files.calls(chunk).time
    return Bounds.of(values if mask is None else values[mask])


def _points(
    current: CurrentGroup,
    series: int,
    index: int,
    span: slice,
    mask: Mask | None,
    *,
    is_coarse: bool,
) -> Points:
    chunk = current.group.chunks[index]
    if is_coarse and mask is None and not isinstance(chunk, Chunk) and chunk.has_coarse_points:
        points = current.files.coarse_points(chunk, series).copy()
    else:
        points = points_of(current.group.load(index, current.files, np.array([series])), span.start)
        points = points if mask is None else points[mask]
        points = coarse(points) if is_coarse else points
    if current.steps is not None:
        points["step"] = current.steps[points["position"]]
    return points
