"""What the names of phases mean."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._storage.tables.columns import Mask, to_numpy

# In the order of a training step. A name is matched by its words, so `data_wait` is data.
_KINDS = {
    "step": r"^(train(ing)? )?(step|iter(ation)?|batch)$",
    "evaluation": r"\b(val|valid|validate|validation|eval|evaluate|evaluation|test|dev)\b",
    "checkpoint": r"\b(checkpoint(ing)?|ckpt|save)\b",
    "communication": r"\b(comms?|communication|all ?reduce|all ?gather|all ?to ?all|reduce|agg|sync"
    r"|barrier|broadcast|send|recv|receive|p2p)\b",
    "data": r"\b(data|load|loader|loading|dataload(er|ing)?|fetch|input|preprocess|h2d)\b",
    "forward": r"\b(forward|fwd|loss)\b",
    "backward": r"\b(backward|bwd|backprop)\b",
    "optimiser": r"\b(opt|optim|optimi[sz]er?|update)\b",
}
PARTS_OF_A_STEP = ("data", "forward", "backward", "communication", "optimiser")


def kind_of(name: str | None) -> str | None:
    """Classify a name as one of `PARTS_OF_A_STEP`, `step`, `evaluation`, `checkpoint` or None."""
    words = " ".join(re.findall("[a-z0-9]+", (name or "").lower()))
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, words)), None)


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
