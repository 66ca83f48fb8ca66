"""Scores each sample by the mean of its own losses plus their standard deviation, in one pass.

A sample that is merely hard has a steady loss. That of a wrong label climbs while the model learns
the true one, and falls if it memorises the wrong one, so the deviation helps to tell them apart.
"""

import numpy as np

from provtrack._analysis.outliers.calls import Calls
from provtrack._analysis.outliers.scores import MAX_LOSS, Failures, Scores
from provtrack._analysis.outliers.source import LossSource
from provtrack._storage.run import RunRecord


def from_sample_loss(record: RunRecord, source: LossSource) -> Scores:
    calls, failures = Calls(record, source), Failures()
    visits, non_finite = np.zeros(0, np.int64), np.zeros(0, np.int64)
    total, squares, is_blamed = np.zeros(0), np.zeros(0), np.zeros(0, bool)
    for keys, sizes, samples, losses in calls:
        if new := len(calls.ids) - len(visits):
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
