"""Ranks a run's samples by their loss: as it was logged, or as the losses of batches imply it."""

import numpy as np
import pyarrow as pa

from provtrack._analysis.outliers.batch_loss import from_batch_loss
from provtrack._analysis.outliers.scores import from_sample_loss
from provtrack._analysis.outliers.source import LossSource, choose_source
from provtrack._errors import BadValueError, warn
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.columns import from_numpy, from_strings


def find_outliers(
    record: RunRecord, top: int, *, loss: str | None, ids: str | None, context: str | None
) -> pa.Table:
    """Return the `top` worst samples, worst first. Ties are in the order of their first visits."""
    if top < 1:
        raise BadValueError(f"top={top} asks for no samples. Pass 1 or more.")
    source = choose_source(record, loss=loss, ids=ids, context=context)
    rows, cautions = rank_samples(record, source, top)
    for caution in cautions:
        warn(caution)
    return rows


def rank_samples(record: RunRecord, source: LossSource, top: int) -> tuple[pa.Table, list[str]]:
    """Return the rows of `find_outliers`, and what their reader should know of them."""
    method = from_sample_loss if source.is_per_sample else from_batch_loss
    scores = method(record, source)

    # A run that has diverged is non-finite on whatever it is given, which is no sample's fault.
    failures = scores.failures
    always_failed = (scores.non_finite == scores.visits) & (scores.visits > 1)
    is_blamed = scores.is_blamed | (always_failed & (2 * failures.count < failures.total))
    score = np.where(is_blamed, np.inf, scores.score)
    order = np.lexsort((-scores.score, -scores.non_finite * is_blamed, -score))
    order = order[scores.visits[order] > 0][:top]

    cautions = []
    if failures.first is not None:
        cautions.append(
            f"{source.loss!r} was NaN or infinite for the whole of {failures.count:,} of "
            f"{failures.total:,} batches, first at step {failures.first[0]} on rank "
            f"{failures.first[1]}. The scores leave those out, and non_finite counts them."
        )
    twins = np.zeros(len(order), np.int64) if scores.twins is None else scores.twins[order]
    if twins.any():
        cautions.append(
            f"Batch losses cannot tell {np.count_nonzero(twins)} of these {len(order)} samples "
            "from others that were always in the same batches. Shuffle and train for more epochs, "
            'or add log_samples(ids, {"loss": losses}, step=step).'
        )

    def repeated(label: str | None) -> pa.Array:
        return from_strings([label]).take(from_numpy(np.zeros(len(order), np.int64)))

    mean = np.full(len(order), np.nan) if scores.mean is None else scores.mean[order]
    columns = {
        "sample": scores.ids.take(from_numpy(order)),
        "score": from_numpy(score[order]),
        "mean_loss": from_numpy(mean, ~np.isnan(mean)),
        "visits": from_numpy(scores.visits[order]),
        "non_finite": from_numpy(scores.non_finite[order]),
        "twins": from_numpy(twins),
        "method": repeated("sample-loss" if source.is_per_sample else "batch-loss"),
        "name": repeated(source.loss),
        "context": repeated(source.context),
    }
    return pa.Table.from_arrays(list(columns.values()), names=list(columns)), cautions
