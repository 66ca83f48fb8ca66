"""Finds the batch loss that belongs to each call that logged ids."""

import numpy as np

from provtrack._analysis.outliers.calls import Keys
from provtrack._analysis.outliers.source import LossSource
from provtrack._errors import NotFoundError, warn
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Ints


def pair(calls: Keys, losses: Keys, source: LossSource) -> Ints:
    """For each call, the index of its loss, or -1.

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
    starts = columns.run_starts(attempt, rank, step)  # each group: its losses, then its calls
    n_calls = np.add.reduceat(is_call[order], starts, dtype=np.int64)
    n_losses = np.diff(starts, append=len(order)) - n_calls

    k = np.arange(n_calls.sum()) - np.repeat(np.cumsum(n_calls) - n_calls, n_calls)
    k *= np.repeat((n_losses != 1) | (not source.has_steps), n_calls)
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
    if source.has_steps:  # a kill may cut a rank's last step anywhere
        is_uneven[columns.run_starts(attempt[starts], rank[starts]) - 1] = False
    else:
        is_uneven &= abs(n_calls - n_losses) > 1
    if is_uneven.any():
        at = is_uneven.argmax()
        place = f" at step {step[starts[at]]}" * source.has_steps
        warn(
            f"Rank {rank[starts[at]]} logged {n_calls[at]:,} lists of ids but {n_losses[at]:,} "
            f"points of {source.loss!r}{place}. They were paired in order, which may be wrong: "
            "give each batch its own step=."
        )
    if len(silent := np.setdiff1d(calls.rank, losses.rank)):
        warn(
            f"{len(silent)} of the ranks, such as rank {silent[0]}, logged ids but no "
            f"{source.loss!r}, so their batches are left out. Log each rank's own loss."
        )
    return result
