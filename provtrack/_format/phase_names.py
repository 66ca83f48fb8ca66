"""What the names of phases mean."""

import re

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
