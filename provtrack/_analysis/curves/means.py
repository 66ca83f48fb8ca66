"""The mean of lines whose points need not share their x, such as those of a group of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from provtrack._analysis.curves.lines import BUCKETS, Array, Line, Span, bucket_means, sorted_by_x
from provtrack._storage.tables.columns import run_starts

_MAX_EXACT_POINTS = 2 * BUCKETS


@dataclass(frozen=True)
class GroupLine:
    """The mean of several lines. Each array has an entry for each bucket of the axis."""

    lines: int  # that have any point
    count: int  # the points of the longest
    x: Array
    y: Array
    low: Array
    high: Array
    n_lines: Array  # that are in the mean
    start: Array  # the least x of the bucket's points
    end: Array  # the greatest
    non_finite: dict[str, Array]  # the `x` and `y` of points that the mean leaves out


def mean_of_lines(lines: Sequence[Line], span: Span | None = None) -> GroupLine:
    """Average the lines, each with the same weight, in a band that spans all of their points.

    The axis is cut into buckets: one for each distinct x if there are few, and else equal ones. A
    line counts with the mean of its finite points in a bucket, and is interpolated where it has no
    point. It counts only from its first x to its last, and only where it is finite.
    """
    lines = [line.within(span) for line in lines if len(line.x)]
    if not lines:
        none = np.empty(0)
        return GroupLine(0, 0, none, none, none, none, none, none, none, {"x": none, "y": none})
    lines = [Line(np.asarray(line.x, float), np.asarray(line.y), sums=line.sums) for line in lines]
    edges = bucket_edges(lines, span)
    members = [_by_bucket(line, edges) for line in lines]

    start, end = bucket_extents(lines, edges)
    x = start / 2 + end / 2

    total, n_lines = np.zeros(len(edges)), np.zeros(len(edges), np.int64)
    low, high = np.full((2, len(edges)), np.nan)
    with np.errstate(all="ignore"):
        for buckets, member in members:
            y = np.interp(x, member.x, member.y)
            y[buckets] = member.y
            counts = np.isfinite(y)
            counts[: buckets[0]] = counts[buckets[-1] + 1 :] = False
            total[counts] += y[counts]
            n_lines += counts
            for band, extremes, outer in ((low, member.low, np.fmin), (high, member.high, np.fmax)):
                y[buckets] = extremes
                band[counts] = outer(band[counts], y[counts])
        mean = total / n_lines
    has_points = np.isfinite(x)
    return GroupLine(
        lines=len(lines),
        count=max(line.n_points for line in lines),
        x=x[has_points],
        y=mean[has_points],
        low=low[has_points],
        high=high[has_points],
        n_lines=n_lines[has_points],
        start=start[has_points],
        end=end[has_points],
        non_finite=_non_finite(lines, edges),
    )


def _non_finite(lines: Sequence[Line], edges: Array) -> dict[str, Array]:
    """Find the first point of each bucket that is not finite, on any line."""
    bad = [line.take(~np.isfinite(line.y)) for line in lines]
    x, y = np.concatenate([line.x for line in bad]), np.concatenate([line.y for line in bad])
    joined = sorted_by_x(Line(x, y))
    firsts = joined.take(rows_by_bucket(joined, edges)[1])
    return {"x": firsts.x, "y": firsts.y}


def pooled_mean(line: Line, n_buckets: int) -> Line:
    """Average a line that mixes the points of many sources, in a band that spans them."""
    return _by_bucket(line, np.linspace(line.x[0], line.x[-1], n_buckets, endpoint=False))[1]


def bucket_edges(
    lines: Sequence[Line],
    span: Span | None,
    *,
    max_exact: int = _MAX_EXACT_POINTS,
    buckets: int = BUCKETS,
) -> Array:
    """Return the least x of each bucket. Up to `max_exact` distinct x have one each."""
    distinct: Array = np.empty(0)
    for line in lines:
        # One more than the limit is enough to know that there are too many.
        distinct = np.union1d(distinct, line.x[run_starts(line.x)[: max_exact + 1]])
        if len(distinct) > max_exact:
            break
    else:
        return distinct
    first, last = min(line.x[0] for line in lines), max(line.x[-1] for line in lines)
    # The points to either side of a span may lie far off, so they get buckets of their own.
    start, end = np.clip(span or (first, last), first, last)
    return np.union1d([first], np.linspace(start, end, buckets + 1))


def rows_by_bucket(line: Line, edges: Array) -> tuple[Array, Array, Array]:
    """Return the buckets in which the line has points, and where their rows start and end."""
    bounds = np.append(np.searchsorted(line.x, edges), len(line.x))
    buckets = np.flatnonzero(np.diff(bounds))
    return buckets, bounds[buckets], bounds[buckets + 1]


def bucket_extents(lines: Sequence[Line], edges: Array) -> tuple[Array, Array]:
    """Return the least and the greatest x in each bucket, which are NaN if it has no point."""
    start, end = np.full((2, len(edges)), np.nan)
    for line in lines:
        buckets, firsts, ends = rows_by_bucket(line, edges)
        start[buckets] = np.fmin(start[buckets], line.x[firsts])
        end[buckets] = np.fmax(end[buckets], line.x[ends - 1])
    return start, end


def _by_bucket(line: Line, edges: Array) -> tuple[Array, Line]:
    """Return the buckets in which the line has points, and its mean and range in each.

    As in thinning, a mean is of the finite values if the bucket has any.
    """
    buckets, starts, ends = rows_by_bucket(line, edges)
    mean, is_finite = bucket_means(line.y, line.sums, starts), np.isfinite(line.y)
    finite = line.y if is_finite.all() else np.where(is_finite, line.y, np.nan)
    x = line.x[starts] / 2 + line.x[ends - 1] / 2
    low, high = np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts)
    return buckets, Line(x, mean, low, high)
