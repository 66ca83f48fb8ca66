"""Which artifacts are taken for a model's weights."""

import re

from provtrack._format.events import Artifact

_WEIGHTS = re.compile(
    r"\.(pt|pth|ckpt|safetensors|bin|distcp|pth\.tar)$"
    r"|(ckpt|checkpoint|weights|model|state)[^/]*\.(pkl|pickle|npz|h5|tar)$"
)


def may_hold_weights(path: str) -> bool:
    return _WEIGHTS.search(path) is not None


def is_checkpoint(event: Artifact) -> bool:
    """Go by the kind or, where none was given, by the file's name."""
    if event.kind != "file":
        return event.kind in ("checkpoint", "model")
    name, path = event.name.lower(), event.path or ""
    if "ckpt" in name or "checkpoint" in name:
        return True
    is_data = path.endswith(".bin") and "model" not in name and "weights" not in name
    return may_hold_weights(path) and not is_data  # tokens are often saved as numbered .bin files
