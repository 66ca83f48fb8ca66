"""Counts a forward pass's FLOPs with torch's own counter, on a copy that holds no data."""

import copy
import itertools
import random
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from provtrack._probes.program.model import unwrap


def count_flops(model: Any, example: Any) -> int:
    """Count on `example`, which is the argument, a tuple of them, or a mapping of keywords.

    The model, its buffers and the random generators are left as they were. It may raise anything.
    """
    torch = sys.modules["torch"]
    from torch.utils._pytree import tree_map_only
    from torch.utils.flop_counter import FlopCounterMode

    module, wrappers = unwrap(model)
    tensors = list(itertools.chain(module.parameters(), module.buffers()))
    if any(hasattr(tensor, "to_local") for tensor in tensors) or "Sharded" in "".join(wrappers):
        raise ValueError("a sharded model's forward pass needs its peers. Log it before sharding")

    def on_meta(tensor: Any) -> Any:
        empty = torch.empty_like(tensor, device="meta")
        is_weight = isinstance(tensor, torch.nn.Parameter)
        return torch.nn.Parameter(empty, tensor.requires_grad) if is_weight else empty

    meta_model = copy.deepcopy(module, {id(tensor): on_meta(tensor) for tensor in tensors})
    for part in meta_model.modules():  # the user's hooks expect real values
        part._forward_hooks.clear()
    arguments: Any = example if isinstance(example, tuple) else (example,)
    keywords: Any = {}
    if isinstance(example, Mapping) and example:
        arguments, keywords = (), dict(example)
    arguments, keywords = tree_map_only(torch.Tensor, on_meta, (arguments, keywords))
    state = random.getstate()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
            torch.enable_grad(),  # or attention takes a fused path that the counter does not know
            FlopCounterMode(display=False) as counter,
        ):
            meta_model(*arguments, **keywords)
    finally:
        random.setstate(state)
    return int(counter.get_total_flops())


def count_samples(example: Any) -> int | None:
    """Return the first dimension of the example's first tensor, which is its batch's size."""
    from torch.utils._pytree import tree_leaves

    leaves = tree_leaves(dict(example) if isinstance(example, Mapping) else example)
    return next((int(leaf.shape[0]) for leaf in leaves if getattr(leaf, "ndim", 0) > 1), None)
