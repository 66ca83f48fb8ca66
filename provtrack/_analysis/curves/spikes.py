"""Finds the steps at which a loss diverged, or stood furthest above its neighbours."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from provtrack._analysis.curves.chunked_array import Array
from provtrack._analysis.curves.thinning import ThinnedLine
from provtrack._format.derived import Summary

_MAX_SPIKES = 5
_NEIGHBOURS = 15  # on each side


def training_loss(summaries: Iterable[Summary]) -> Summary | None:
    """Choose the longest series that has "loss" in its name."""
    losses = [series for series in summaries if "loss" in series.name.lower()]
    return max(losses, key=lambda series: (series.count, series.name == "loss"), default=None)


def spike_steps(loss: ThinnedLine) -> list[int]:
    """Return the first step that is not finite, and then the highest peaks.

    Thinning keeps every extreme, so a thinned line has the spikes of the whole one.
    """
    is_finite = np.isfinite(loss.y)
    steps = loss.x[~is_finite][:1].tolist()
    if is_finite.any():
        steps += loss.x[is_finite][_peaks(loss.y[is_finite])].tolist()
    return list(dict.fromkeys(steps))[:_MAX_SPIKES]


def _peaks(y: Array) -> Array:
    """Rank local maxima by their height above the median around them, in units of its spread."""
    around = sliding_window_view(np.pad(y, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
    with np.errstate(all="ignore"):
        median = np.median(around, axis=1)
        spread = np.median(abs(around - median[:, None]), axis=1)
        score = (y - median) / (spread + np.median(spread) + 1e-12)
    is_peak = (y > around[:, _NEIGHBOURS - 1]) & (y >= around[:, _NEIGHBOURS + 1]) & (score > 0)
    is_peak[0] = False  # A falling curve begins at its highest.
    return np.flatnonzero(is_peak)[np.argsort(-score[is_peak], kind="stable")][:_MAX_SPIKES]
