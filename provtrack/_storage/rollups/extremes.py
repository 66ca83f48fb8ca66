"""Sums up the current points of all series of a group, mostly from what each chunk has noted."""

import functools

import numpy as np

from provtrack._storage.rollups.chunk import Chunk, Extremes, extremes_of
from provtrack._storage.rollups.current import CurrentGroup
from provtrack._storage.tables.columns import Mask


def current_extremes(current: CurrentGroup) -> Extremes:
    """The group must have a current point. Only a chunk that is partly replaced is read whole."""
    return functools.reduce(_merged, (_of_chunk(current, *chunk) for chunk in current.chunks()))


def _of_chunk(current: CurrentGroup, index: int, span: slice, mask: Mask | None) -> Extremes:
    group, chunk = current.group, current.group.chunks[index]
    if not isinstance(chunk, Chunk):
        if mask is None:
            return current.files.extremes(chunk, group.series)
        chunk = current.files.chunk(chunk, group.series)
    means, positions = chunk.means(), np.arange(span.start, span.stop)
    if mask is not None:
        means, positions = means[:, mask], positions[mask]
    return extremes_of(means, positions)


def _merged(earlier: Extremes, later: Extremes) -> Extremes:
    is_first = np.isnan(earlier.low) & ~np.isnan(later.low)
    is_lower = is_first | (later.low < earlier.low)
    is_higher = is_first | (later.high > earlier.high)
    return Extremes(
        low=np.where(is_lower, later.low, earlier.low),
        high=np.where(is_higher, later.high, earlier.high),
        last=later.last,
        low_at=np.where(is_lower, later.low_at, earlier.low_at),
        high_at=np.where(is_higher, later.high_at, earlier.high_at),
    )
