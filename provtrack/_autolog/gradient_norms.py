"""Finds the norm of a step's gradients, where that costs next to nothing."""

import math
import sys
from typing import Any

from provtrack._recorder.health.schedule import next_count

_SHARD_ATTRIBUTES = ("_is_flat_param", "_fsdp_flattened", "placements", "ds_id")


class GradientNorms:
    """Keeps what the script's own clipping returned. Without that, it measures now and then."""

    def __init__(self) -> None:
        self.norm: Any = None  # of the step that is under way
        self.n_clips = 0
        self.due: float = 0  # the count of steps at which to measure

    def note_clipping(self, norm: Any, norm_type: object) -> None:
        self.n_clips += 1
        self.due = math.inf
        # Of several calls, each has only a part of the gradients. So has the shard of a DTensor.
        is_whole = self.n_clips == 1 and type(norm) is sys.modules["torch"].Tensor
        self.norm = None
        if is_whole and norm_type == 2 and not norm.ndim:
            self.norm = norm.item() if norm.is_cpu else norm.detach()

    def measure(self, optimiser: Any, n_steps: int) -> None:
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        self.due = next_count(n_steps, weights)
        if not any(hasattr(weight, name) for weight in weights for name in _SHARD_ATTRIBUTES):
            self.norm = _norm_of_gradients(weights, getattr(optimiser, "grad_scale", None))


def _norm_of_gradients(weights: list[Any], scale: Any) -> Any:
    """`scale` is that of a fused optimiser, which is handed gradients that are still scaled."""
    torch = sys.modules["torch"]
    gradients = [weight.grad.detach() for weight in weights if weight.grad is not None]
    kinds = {(type(each), each.layout, each.device) for each in gradients}
    if len(kinds) != 1 or kinds.pop()[:2] != (torch.Tensor, torch.strided):
        return None
    if not (gradients[0].is_cpu or gradients[0].is_cuda):
        return None
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)).float())
    norm = norm if scale is None else norm / scale.reshape(()).to(norm.device)
    return norm.item() if norm.is_cpu else norm
