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
    if event.kind == "file":
        is_named_so = re.search("ckpt|checkpoint", event.name, re.IGNORECASE) is not None
        return is_named_so or may_hold_weights(event.path or "")
    return event.kind in ("checkpoint", "model")
