"""Estimates each sample's loss from the mean losses of the batches that it was in.

1. `pairing` finds each batch's loss.
2. The median of the 31 losses around it on its rank is taken off. The few most extreme results are
   capped, so that a single spike does not put its whole batch on top.
3. A ridge regression with no negative coefficients fits these to who was in each batch. A batch
   counts by its size.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from provtrack._analysis.outliers.calls import Calls, Keys
from provtrack._analysis.outliers.pairing import pair
from provtrack._analysis.outliers.ridge import Membership, fit
from provtrack._analysis.outliers.scores import MAX_LOSS, Failures, Scores
from provtrack._analysis.outliers.source import LossSource
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Floats, Ints, Mask, to_numpy

_HALF_WINDOW = 15
_MEDIANS_AT_ONCE = 1 << 16


def from_batch_loss(record: RunRecord, source: LossSource) -> Scores:
    keys, loss = _losses(record, source)
    calls = Calls(record, source)
    parts, chunks = [], []
    for chunk in calls:
        parts.append(chunk.keys)
        chunks.append((chunk.sizes, chunk.samples))
    batch = pair(Keys.joined(parts), keys, source)
    members = Membership(chunks, batch, n_batches=len(loss), n_samples=len(calls.ids))

    is_paired, is_finite = members.sizes > 0, np.isfinite(loss)
    failures = Failures()
    failures.add(~is_finite[is_paired], keys.step[is_paired], keys.rank[is_paired])
    visits = members.by_sample(is_paired.astype(float)).astype(np.int64)
    non_finite = members.by_sample((~is_finite).astype(float)).astype(np.int64)

    score = np.full(len(visits), np.nan)
    if (is_used := is_paired & is_finite).any():
        excess = np.where(is_used, _above_trend(loss, keys.rank), 0.0)
        typical_visits = int(np.median(visits[visits > 0]))
        excess = _capped(excess, members.sizes, is_used, typical_visits // 2)
        score = np.where(visits > non_finite, fit(members, excess, is_used), np.nan)
    no_one = np.zeros(len(visits), bool)
    return Scores(calls.ids, score, visits, non_finite, no_one, failures, twins=_twins(members))


def _losses(record: RunRecord, source: LossSource) -> tuple[Keys, Floats]:
    rows = read_rows(record, "metrics", [source.loss], context=source.loss_context)
    is_wanted = columns.is_in(rows["context"], [source.loss_context])
    rows = rows.select([*Keys._fields, "value"]).filter(is_wanted)
    return Keys.of(rows), to_numpy(rows["value"])


def _above_trend(loss: Floats, rank: Ints) -> Floats:
    """Each finite loss, less the median of its neighbours on that rank."""
    result = np.zeros(len(loss))
    finite = np.flatnonzero(np.isfinite(loss))
    order, starts, _ = columns.group(rank[finite])
    for own in np.split(finite[order], starts[1:]):
        values = np.clip(loss[own], -MAX_LOSS, MAX_LOSS)
        result[own] = values - _running_median(values)
    return result


def _running_median(values: Floats) -> Floats:
    """The window narrows at both ends and stays centred, so it follows the first steep fall."""
    n, half = len(values), _HALF_WINDOW
    result = np.empty(n)
    for at in range(half, n - half, _MEDIANS_AT_ONCE):
        windows = sliding_window_view(
            values[at - half : at + _MEDIANS_AT_ONCE + half], 2 * half + 1
        )
        result[at : at + len(windows)] = np.median(windows, axis=1)
    for at in {*range(min(half, n)), *range(max(n - half, 0), n)}:
        reach = min(at, n - 1 - at)
        result[at] = np.median(values[at - reach : at + reach + 1])
    return result


def _capped(excess: Floats, sizes: Floats, is_used: Mask, count: int) -> Floats:
    """Cut the `count` greatest excesses down to the next, and so for the least.

    A bad sample raises its batch at every visit, so it loses little by this. A spike that came
    once would otherwise put its whole batch at the top.
    """
    total = excess * sizes
    ranked = np.sort(total[is_used])
    count = min(count, len(ranked) // 20)
    return np.clip(total, ranked[count], ranked[-1 - count]) / np.maximum(sizes, 1)


def _twins(members: Membership) -> Ints:
    """Samples of the same batches get the same sum of random numbers, and no others do."""
    marks = members.by_sample(np.random.default_rng(0).random(len(members.sizes)))
    _, which, counts = np.unique(marks, return_inverse=True, return_counts=True)
    return counts[which] - 1
