"""Logs the norms of a model's weights and gradients as its optimiser steps."""

import importlib
import sys
import weakref
from typing import TYPE_CHECKING, Any

from provtrack._errors import BadTypeError, short_repr
from provtrack._recorder.calls.dynamo import untraced
from provtrack._recorder.calls.values import local_tensor

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer


class Watch:
    """Hooks the optimiser, not the model: gradients are then reduced, unscaled and complete.

    It keeps neither alive.
    """

    def __init__(self, model: Any, writer: "Writer", every: int) -> None:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(model, torch.nn.Module):
            raise BadTypeError(f"Cannot watch {short_repr(model)}. Pass a torch.nn.Module.")
        self._model = weakref.ref(model)
        self._writer, self._every = writer, every
        self._steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        hooks = importlib.import_module("torch.optim.optimizer")
        self._handle = hooks.register_optimizer_step_pre_hook(self.before_step)

    def remove(self) -> None:
        self._handle.remove()

    @untraced
    def before_step(self, optimiser: Any, *_: object) -> None:
        self._steps[optimiser] = (count := self._steps.get(optimiser, 0)) + 1
        step = self._writer.rewound_to + count
        if step % self._every == 0 and (model := self._model()) is not None:
            try:
                if norms := _norms(model, optimiser):
                    self._writer.points.log(norms, step, "train")
            except Exception as error:
                self._writer.channel.notice("watch", f"Norms are not logged: {error!r}")


def _norms(model: Any, optimiser: Any) -> dict[str, Any]:
    torch = sys.modules["torch"]
    stepped = {id(weight) for group in optimiser.param_groups for weight in group["params"]}
    # A fused optimiser is handed gradients that are still scaled, and the scale.
    scale = getattr(optimiser, "grad_scale", None)
    norms: dict[str, dict[str, Any]] = {"weight_norm": {}, "grad_norm": {}}
    for name, weight in model.named_parameters():
        for kind, tensor in zip(norms, (weight, weight.grad), strict=True):
            if id(weight) in stepped and tensor is not None:
                tensor = tensor.detach().coalesce().values() if tensor.is_sparse else tensor
                wide = torch.promote_types(tensor.dtype, torch.float32)
                norm = torch.linalg.vector_norm(local_tensor(name, tensor), dtype=wide)
                if kind == "grad_norm" and scale is not None:
                    norm = norm / scale.to(norm.device)
                norms[kind][name] = norm
    values = {}
    for kind, each in norms.items():
        if each:
            device = next(iter(each.values())).device
            values[kind] = torch.stack(
                [n.to(device, non_blocking=True) for n in each.values()]
            ).norm()
            values |= {f"{kind}/{name}": norm for name, norm in each.items()}
    return values
