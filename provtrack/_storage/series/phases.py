"""What the names of phases mean."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._storage.tables.columns import Mask, to_numpy

# In the order of a training step. A name is matched by its words, so `data_wait` is data.
_KINDS = {
    "step": r"^(train(ing)? )?(step|iter(ation)?|batch)$",
    "evaluation": r"\b(val|valid|validate|validation|eval|evaluate|evaluation|test|dev)\b",
    "checkpoint": r"\b(checkpoint(ing)?|ckpt|save)\b",
    "communication": r"\b(comms?|communication|all ?reduce|all ?gather|reduce|agg|sync|barrier)\b",
    "data": r"\b(data|load|loader|loading|dataload(er|ing)?|fetch|input|preprocess|h2d)\b",
    "forward": r"\b(forward|fwd|loss)\b",
    "backward": r"\b(backward|bwd|backprop)\b",
    "optimiser": r"\b(opt|optim|optimi[sz]er?|update)\b",
}
PARTS_OF_A_STEP = ("data", "forward", "backward", "communication", "optimiser")


def kind_of(name: str | None) -> str | None:
    """One of `PARTS_OF_A_STEP`, `step`, `evaluation` or `checkpoint`; None for any other name."""
    words = " ".join(re.findall("[a-z0-9]+", (name or "").lower()))
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, words)), None)


def is_training(phases: pa.Table) -> Mask:
    """False for the phases of validation and test, by their context, name or parent."""
    context, name, parent = (
        _where(phases[column], lambda kind: kind == "evaluation")
        for column in ("context", "name", "parent")
    )
    return ~(context | name | parent)


def is_step_time(phases: pa.Table) -> Mask:
    """Rows that add up to the time in training steps: whole steps if timed, else their parts."""
    training = is_training(phases)
    whole = training & _where(phases["name"], lambda kind: kind == "step")
    if whole.any():
        return whole
    is_part, in_part = (
        _where(phases[column], lambda kind: kind in PARTS_OF_A_STEP)
        for column in ("name", "parent")
    )
    return training & is_part & ~in_part


def _where(names: pa.ChunkedArray, test: Callable[[str | None], bool]) -> Mask:
    distinct = pc.unique(names)
    passes = np.array([test(kind_of(name)) for name in distinct.to_pylist()], bool)
    return passes.take(to_numpy(pc.index_in(names, value_set=distinct)))
