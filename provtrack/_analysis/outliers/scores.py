"""The scores that a method gives to samples, and the method that uses their own losses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._analysis.outliers.calls import Calls
from provtrack._analysis.outliers.source import LossSource
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.columns import Floats, Ints, Mask

# This is far beyond any loss that means something, and small enough to be squared.
MAX_LOSS = 1e100


@dataclass
class Failures:
    """The batches that had no finite loss at all."""

    count: int = 0
    total: int = 0  # The number of all batches.
    first: tuple[int, int] | None = None  # The step and the rank of the earliest.

    def add(self, has_failed: Mask, step: Ints, rank: Ints) -> None:
        self.count += int(has_failed.sum())
        self.total += len(has_failed)
        if has_failed.any():
            at = step[has_failed].argmin()
            first = int(step[has_failed][at]), int(rank[has_failed][at])
            self.first = min(first, self.first or first)


class Scores(NamedTuple):
    """Each array has an element for each sample."""

    ids: pa.Array
    score: Floats  # It comes from finite losses, and is NaN where there were none.
    visits: Ints
    non_finite: Ints
    is_blamed: Mask  # Its loss was non-finite while another's in the batch was not.
    failures: Failures
    mean: Floats | None = None  # The mean of its own finite losses.
    twins: Ints | None = None  # How many others were in exactly the same batches.


def from_sample_loss(record: RunRecord, source: LossSource) -> Scores:
    """Score each sample by the mean of its own losses plus their standard deviation, in one pass.

    A sample that is merely hard has a steady loss. That of a wrong label climbs while the model
    learns the true one, and falls if it memorises the wrong one, so the deviation tells them apart.
    """
    calls, failures = Calls(record, source), Failures()
    visits, non_finite = np.zeros(0, np.int64), np.zeros(0, np.int64)
    total, squares, is_blamed = np.zeros(0), np.zeros(0), np.zeros(0, bool)
    for keys, sizes, samples, losses in calls:
        new = len(calls.ids) - len(visits)
        if new:
            visits, non_finite = np.pad(visits, (0, new)), np.pad(non_finite, (0, new))
            total, is_blamed = np.pad(total, (0, new)), np.pad(is_blamed, (0, new))
            squares = np.pad(squares, (0, new))
        is_finite = np.isfinite(losses)
        has_finite = np.logical_or.reduceat(is_finite, np.cumsum(sizes) - sizes)
        failures.add(~has_finite, keys.step, keys.rank)
        np.add.at(visits, samples, 1)
        if not is_finite.all():
            np.add.at(non_finite, samples[~is_finite], 1)
            is_blamed[samples[~is_finite & np.repeat(has_finite, sizes)]] = True
            samples, losses = samples[is_finite], losses[is_finite]
        losses = np.clip(losses, -MAX_LOSS, MAX_LOSS)
        np.add.at(total, samples, losses)
        np.add.at(squares, samples, losses * losses)
    with np.errstate(invalid="ignore"):
        mean = total / (visits - non_finite)
        score = mean + np.sqrt(np.maximum(squares / (visits - non_finite) - mean * mean, 0))
    return Scores(calls.ids, score, visits, non_finite, is_blamed, failures, mean=mean)
