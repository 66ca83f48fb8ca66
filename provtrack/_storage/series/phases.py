"""Tells which rows of the table of phases are training."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._format.phase_names import PARTS_OF_A_STEP, kind_of
from provtrack._storage.tables.columns import Mask, to_numpy


def is_training(phases: pa.Table) -> Mask:
    """Mark the phases whose context, name and parent say nothing of validation or test."""
    context, name, parent = (
        _is_kind(phases[column], "evaluation") for column in ("context", "name", "parent")
    )
    return ~(context | name | parent)


def is_step_time(phases: pa.Table) -> Mask:
    """Mark the rows that add up to training time: whole steps if timed, else their parts."""
    training = is_training(phases)
    whole = training & _is_kind(phases["name"], "step")
    if whole.any():
        return whole
    is_part = _is_kind(phases["name"], *PARTS_OF_A_STEP)
    in_part = _is_kind(phases["parent"], *PARTS_OF_A_STEP)
    return training & is_part & ~in_part


def _is_kind(names: pa.ChunkedArray, *kinds: str) -> Mask:
    distinct = pc.unique(names)
    passes = np.array([kind_of(name) in kinds for name in distinct.to_pylist()], bool)
    return passes.take(to_numpy(pc.index_in(names, value_set=distinct)))
