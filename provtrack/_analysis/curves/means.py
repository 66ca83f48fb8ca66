"""The mean of lines whose points need not share their x, such as those of a group of runs."""

from collections.abc import Sequence

import numpy as np

from provtrack._analysis.curves.lines import BUCKETS, Array, Line, Span, ThinnedLine, bucket_means
from provtrack._storage.tables.columns import run_starts

_MAX_EXACT_POINTS = 2 * BUCKETS


def mean_of_lines(lines: Sequence[Line], span: Span | None = None) -> ThinnedLine:
    """Average the lines, each with the same weight, in a band that spans all of their points.

    The axis is cut into buckets: one for each distinct x if there are few, and else equal ones. A
    line counts with the mean of its points in a bucket, and is interpolated where it has none. It
    counts only from its first x to its last.
    """
    lines = [line.within(span) for line in lines if len(line.x)]
    if not lines:
        return ThinnedLine(0, np.empty(0), np.empty(0))
    lines = [Line(np.asarray(line.x, float), np.asarray(line.y), sums=line.sums) for line in lines]
    edges = _bucket_edges(lines, span)
    members = [_by_bucket(line, edges) for line in lines]

    first_x, last_x = np.full((2, len(edges)), np.nan)
    for buckets, member in members:
        first_x[buckets] = np.fmin(first_x[buckets], member.x)
        last_x[buckets] = np.fmax(last_x[buckets], member.x)
    x = first_x / 2 + last_x / 2

    total, n_lines = np.zeros((2, len(edges)))
    low, high = np.full((2, len(edges)), np.nan)
    with np.errstate(all="ignore"):
        for buckets, member in members:
            covered = slice(buckets[0], buckets[-1] + 1)
            y = np.interp(x, member.x, member.y)
            y[buckets] = member.y
            total[covered] += y[covered]
            n_lines[covered] += 1
            for band, extremes, outer in ((low, member.low, np.fmin), (high, member.high, np.fmax)):
                y[buckets] = extremes
                band[covered] = outer(band[covered], y[covered])
        mean = Line(x, total / n_lines, low, high).take(np.isfinite(x))
    return ThinnedLine(max(line.n_points for line in lines), mean.x, mean.y, mean.low, mean.high)


def pooled_mean(line: Line, n_buckets: int) -> Line:
    """Average a line that mixes the points of many sources, in a band that spans them."""
    return _by_bucket(line, np.linspace(line.x[0], line.x[-1], n_buckets, endpoint=False))[1]


def _bucket_edges(lines: Sequence[Line], span: Span | None) -> Array:
    """Return the least x of each bucket."""
    distinct: Array = np.empty(0)
    for line in lines:
        # One more than the limit is enough to know that there are too many.
        distinct = np.union1d(distinct, line.x[run_starts(line.x)[: _MAX_EXACT_POINTS + 1]])
    if len(distinct) <= _MAX_EXACT_POINTS:
        return distinct
    first, last = distinct[0], max(line.x[-1] for line in lines)
    # The points to either side of a span may lie far off, so they get buckets of their own.
    start, end = np.clip(span or (first, last), first, last)
    return np.union1d([first], np.linspace(start, end, BUCKETS + 1))


def _by_bucket(line: Line, edges: Array) -> tuple[Array, Line]:
    """Return the buckets in which the line has points, and its mean and range in each.

    As in thinning, a mean is of the finite values if the bucket has any.
    """
    bounds = np.append(np.searchsorted(line.x, edges), len(line.x))
    buckets = np.flatnonzero(np.diff(bounds))
    starts, ends = bounds[buckets], bounds[buckets + 1]
    mean, is_finite = bucket_means(line.y, line.sums, starts), np.isfinite(line.y)
    finite = line.y if is_finite.all() else np.where(is_finite, line.y, np.nan)
    x = line.x[starts] / 2 + line.x[ends - 1] / 2
    low, high = np.fmin.reduceat(finite, starts), np.fmax.reduceat(finite, starts)
    return buckets, Line(x, mean, low, high)
