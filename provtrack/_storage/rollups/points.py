"""The points of one reduced series, at full resolution or with only what a chart must not lose."""

import numpy as np
from numpy.typing import NDArray

from provtrack._storage.rollups.chunk import Chunk

BUCKET = 256  # positions
# `low` and `high` span the ranks. The last three fields describe the means that a point stands
# for: how many there are, how many of them are finite, and the sum of those.
POINT = np.dtype(
    [(name, "<i8") for name in ("position", "step", "time")]
    + [(name, "<f8") for name in ("mean", "low", "high", "count", "n_finite", "total")]
)
Points = NDArray[np.void]


def points_of(chunk: Chunk, start: int) -> Points:
    """Give every point of a chunk that has one series, and begins at the position `start`."""
    mean, cells = chunk.means()[0], chunk.cells
    is_finite = np.isfinite(mean)
    points = np.empty(chunk.size, POINT)
    points["position"] = start + np.arange(chunk.size)
    points["step"], points["time"], points["mean"] = chunk.steps(start), chunk.calls.time, mean
    points["low"], points["high"] = (band[0] for band in cells[1:] or cells * 2)
    points["count"], points["n_finite"] = 1, is_finite
    points["total"] = np.where(is_finite, mean, 0)
    return points


def coarse(points: Points) -> Points:
    """Keep of each bucket its least mean, its greatest, and the first NaN and infinities.

    Each kept point has its bucket's band, and the first of them stands for all of its means.
    """
    starts = np.arange(0, len(points), BUCKET)
    # The last bucket is filled up with copies of its last mean, which are never the first.
    means = np.pad(points["mean"], (0, -len(points) % BUCKET), "edge").reshape(-1, BUCKET)
    finite = np.where(np.isfinite(means), means, np.nan)
    marks = [finite == pick.reduce(finite, axis=1)[:, None] for pick in (np.fmin, np.fmax)]
    marks += [np.isnan(means), means == np.inf, means == -np.inf]
    picks = [(starts + mark.argmax(axis=1))[mark.any(axis=1)] for mark in marks]
    rows = np.unique(np.concatenate(picks))

    kept: Points = points[rows]
    bucket = rows // BUCKET
    kept["low"] = np.fmin.reduceat(points["low"], starts)[bucket]
    kept["high"] = np.fmax.reduceat(points["high"], starts)[bucket]
    is_first = np.diff(bucket, prepend=-1) > 0
    with np.errstate(all="ignore"):
        for field in ("count", "n_finite", "total"):
            kept[field] = np.where(is_first, np.add.reduceat(points[field], starts)[bucket], 0)
    return kept
