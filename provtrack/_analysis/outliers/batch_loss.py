"""Estimates each sample's loss from the mean losses of the batches that it was in.

1. Each call that logged ids is paired with its batch's loss.
2. The median of the 31 losses around it on its rank is taken off. The few most extreme results are
   capped, so that a single spike does not put its whole batch on top.
3. A ridge regression with no negative coefficients fits these to who was in each batch. A batch
   counts by its size.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from provtrack._analysis.outliers.calls import Calls, Keys
from provtrack._analysis.outliers.ridge import Membership, fit
from provtrack._analysis.outliers.scores import MAX_LOSS, Failures, Scores
from provtrack._analysis.outliers.source import LossSource
from provtrack._errors import NotFoundError, warn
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
    batch = _pair(Keys.joined(parts), keys, source)
    members = Membership(chunks, batch, n_batches=len(loss), n_samples=len(calls.ids))

    is_paired, is_finite = members.sizes > 0, np.isfinite(loss)
    failures = Failures()
    failures.add(~is_finite[is_paired], keys.step[is_paired], keys.rank[is_paired])
    visits = members.by_sample(is_paired.astype(float)).astype(np.int64)
    non_finite = members.by_sample((~is_finite).astype(float)).astype(np.int64)

    score = np.full(len(visits), np.nan)
    is_used = is_paired & is_finite
    if is_used.any():
        excess = np.where(is_used, _above_trend(loss, keys.rank), 0.0)
        typical_visits = int(np.median(visits[visits > 0]))
        excess = _capped(excess, members.sizes, is_used, typical_visits // 2)
        score = np.where(visits > non_finite, fit(members, excess, is_used), np.nan)
    is_blamed = np.zeros(len(visits), bool)
    return Scores(calls.ids, score, visits, non_finite, is_blamed, failures, twins=_twins(members))


def _losses(record: RunRecord, source: LossSource) -> tuple[Keys, Floats]:
    rows = read_rows(record, "metrics", [source.loss], context=source.loss_context)
    is_wanted = columns.is_in(rows["context"], [source.loss_context])
    rows = rows.select([*Keys._fields, "value"]).filter(is_wanted)
    return Keys.of(rows), to_numpy(rows["value"])


def _pair(calls: Keys, losses: Keys, source: LossSource) -> Ints:
    """Return, for each call, the index of its loss, or -1.

    Within an attempt, a rank's k-th call at a step goes with its k-th loss at that step. A step's
    only loss covers all its calls, as with gradient accumulation.
    """
    both = Keys.joined([losses, calls])
    # Steps that were left out are positions, which a kill between the two calls puts out of line.
    step = both.step if source.has_steps else np.zeros_like(both.step)
    is_call = np.arange(len(step)) >= len(losses.step)
    order = np.lexsort((both.seq, is_call, step, both.rank, both.attempt))
    attempt, rank, step = both.attempt[order], both.rank[order], step[order]
    del both
    starts = columns.run_starts(attempt, rank, step)  # A group has its losses, then its calls.
    n_calls = np.add.reduceat(is_call[order], starts, dtype=np.int64)
    n_losses = np.diff(starts, append=len(order)) - n_calls

    k = np.arange(n_calls.sum()) - np.repeat(np.cumsum(n_calls) - n_calls, n_calls)
    if source.has_steps:
        k[np.repeat(n_losses == 1, n_calls)] = 0
    is_paired = k < np.repeat(n_losses, n_calls)
    if not is_paired.any():
        raise NotFoundError(
            f"No point of {source.loss!r} has sample ids at its step and rank. "
            "Log the two with the same step=, on the same rank."
        )
    result = np.full(len(k), -1)
    call = order[is_call[order]] - len(losses.step)
    result[call[is_paired]] = order[(np.repeat(starts, n_calls) + k)[is_paired]]

    is_uneven = (n_calls != n_losses) & (n_calls > 0) & (n_losses > 1)
    if source.has_steps:  # A kill may cut a rank's last step anywhere.
        is_uneven[columns.run_starts(attempt[starts], rank[starts]) - 1] = False
    else:
        is_uneven &= abs(n_calls - n_losses) > 1
    if is_uneven.any():
        at = is_uneven.argmax()
        place = f" at step {step[starts[at]]}" if source.has_steps else ""
        warn(
            f"Rank {rank[starts[at]]} logged {n_calls[at]:,} lists of ids but {n_losses[at]:,} "
            f"points of {source.loss!r}{place}. They were paired in order, which may be wrong: "
            "give each batch its own step=."
        )
    lacking = np.setdiff1d(calls.rank, losses.rank)
    if len(lacking):
        warn(
            f"{len(lacking)} of the ranks, such as rank {lacking[0]}, logged ids but no "
            f"{source.loss!r}, so their batches are left out. Log each rank's own loss."
        )
    return result


def _above_trend(loss: Floats, rank: Ints) -> Floats:
    """Return each finite loss, less the median of its neighbours on that rank."""
    result = np.zeros(len(loss))
    finite = np.flatnonzero(np.isfinite(loss))
    order, starts, _ = columns.group(rank[finite])
    for of_rank in np.split(finite[order], starts[1:]):
        values = np.clip(loss[of_rank], -MAX_LOSS, MAX_LOSS)
        result[of_rank] = values - _running_median(values)
    return result


def _running_median(values: Floats) -> Floats:
    # The window narrows at both ends and stays centred, so it follows the first steep fall.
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
    # Samples of the same batches get the same sum of random numbers, and no others do.
    marks = members.by_sample(np.random.default_rng(0).random(len(members.sizes)))
    _, which, counts = np.unique(marks, return_inverse=True, return_counts=True)
    return counts[which] - 1
