"""Cuts a line down to what a chart can show, and loses no spike, end or NaN.

Each of `BUCKETS` equal slices keeps its least and greatest value, and a NaN if it has one.
Smoothing and the means of groups then use the slices' means.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from provtrack._viewer.chunked_array import MAX_JOINED, Array

BUCKETS = 600


class Line(NamedTuple):
    """Points by rising `x`. Where `y` is a mean, `low` and `high` are what it spans."""

    x: Array
    y: Array
    low: Array | None = None
    high: Array | None = None

    def take(self, at: Array | slice) -> "Line":
        low, high = (None if band is None else band[at] for band in (self.low, self.high))
        return Line(self.x[at], self.y[at], low, high)


def by_x(line: Line) -> Line:
    """Without the points that have no place on the axis."""
    if line.x.dtype.kind == "f" and not (placed := np.isfinite(line.x)).all():
        line = line.take(placed)
    parts = (line.x[at : at + MAX_JOINED] for at in range(0, len(line.x), MAX_JOINED - 1))
    if any((part[1:] < part[:-1]).any() for part in parts):
        line = line.take(np.argsort(line.x, kind="stable"))
    return line


def thin(
    line: Line, span: tuple[float, float] | None = None, buckets: int = BUCKETS
) -> dict[str, Any]:
    """The points in `span`, and one to either side so that the line runs off the chart's edges.

    Past two points a bucket, each bucket keeps its least, its greatest, and one of each value that
    is not finite. `trend` then has the buckets' means, since extremes cannot be averaged.
    """
    if span is not None:
        start, end = np.searchsorted(line.x, span[0]), np.searchsorted(line.x, span[1], "right")
        line = line.take(slice(max(start - 1, 0), end + 1))
    count = len(line.x)
    if count <= 2 * buckets:
        return {"count": count, **line._asdict()}

    # The two outer points are buckets of their own: they may lie far off, or hide an extreme.
    edges = np.linspace(float(line.x[1]), float(line.x[-2]), buckets + 1)[1:-1]
    inner = np.clip(np.searchsorted(line.x, edges.astype(line.x.dtype)), 1, count - 1)
    bounds = np.unique([0, 1, *inner, count - 1, count]).tolist()
    kept, trend = {1, count - 2}, []
    for first, last in pairwise(bounds):
        places, mean = _bucket(np.asarray(line.y[first:last]))
        kept.update(first + place for place in places)
        trend.append((line.x[(first + last) // 2 if last - first > 1 else first], mean))
    at = np.array(sorted(kept))
    return {
        "count": count,
        "x": line.x[at],
        "y": line.y[at],
        "low": None if line.low is None else np.fmin.reduceat(line.low, at),
        "high": None if line.high is None else np.fmax.reduceat(line.high, at),
        "trend": dict(zip("xy", map(np.array, zip(*trend, strict=True)), strict=True)),
    }


def _bucket(values: Array) -> tuple[list[int], float]:
    with np.errstate(all="ignore"):
        if np.isfinite(mean := values.mean()):
            return [int(values.argmin()), int(values.argmax())], mean
        odd = (np.isnan(values), values == np.inf, values == -np.inf)
        places = [int(mask.argmax()) for mask in odd if mask.any()]
        if len(at := np.flatnonzero(np.isfinite(values))):
            finite = values[at]
            places += [int(at[finite.argmin()]), int(at[finite.argmax()])]
            mean = finite.mean()
        return places, mean


def evenly(count: int, most: int) -> list[int]:
    """At most `most` of `count` places, the first and last among them."""
    return list(
        dict.fromkeys(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist())
    )
