"""Logs the norms of a model's weights and gradients as its optimiser steps."""

import importlib
import sys
import weakref
from typing import TYPE_CHECKING, Any

from provtrack._errors import BadTypeError, short_repr
from provtrack._recorder.calls.cuda import is_capturing
from provtrack._recorder.calls.dynamo import untraced
from provtrack._recorder.calls.values import local_tensor

if TYPE_CHECKING:
    from provtrack._recorder.writer import Writer


class Watch:
    """Logs one model's norms. It keeps neither the model nor an optimiser alive.

    It hooks the optimiser, because by its step the gradients are reduced, unscaled and complete.
    """

    def __init__(self, model: Any, writer: "Writer", every: int, number: int) -> None:
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(model, torch.nn.Module):
            raise BadTypeError(f"Cannot watch {short_repr(model)}. Pass a torch.nn.Module.")
        self._model = weakref.ref(model)
        self._writer, self._every, self.number = writer, every, number
        self._steps: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        hooks = importlib.import_module("torch.optim.optimizer")
        self._handle = hooks.register_optimizer_step_pre_hook(self.before_step)

    def is_of(self, model: object) -> bool:
        return self._model() is model

    def remove(self) -> None:
        self._handle.remove()

    @untraced
    def before_step(self, optimiser: Any, *_: object) -> None:
        count = self._steps.get(optimiser, 0)
        self._steps[optimiser] = count + 1
        step = self._writer.rewound_to + count
        model = None if step % self._every else self._model()
        if model is not None:
            try:
                if is_capturing():  # the norms would become a part of the graph
                    raise RuntimeError("the step is being captured into a CUDA graph")
                norms = _norms(model, optimiser, self.number)
                if norms:
                    self._writer.points.log(norms, step, "train")
            except Exception as error:
                self._writer.channel.notice("watch", f"Norms are not logged: {error!r}")


def set_watch(model: object, writer: "Writer", every: int | None) -> None:
    """Start, change or stop the watch of a model. A model keeps its number, and so its series."""
    number = max((watch.number + 1 for watch in writer.watches.values()), default=1)
    earlier = writer.watches.get(id(model))
    if earlier is not None:
        earlier.remove()
        if earlier.is_of(model):  # else it was of a model that is gone, and had the same id
            number = earlier.number
    if every is not None:
        writer.watches[id(model)] = Watch(model, writer, every, number)


def _norms(model: Any, optimiser: Any, number: int) -> dict[str, Any]:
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
    suffix, prefix = (str(number), f"model{number}/") if number > 1 else ("", "")
    for kind, by_name in norms.items():
        if by_name:
            device = next(iter(by_name.values())).device
            gathered = [norm.to(device, non_blocking=True) for norm in by_name.values()]
            values[kind + suffix] = torch.stack(gathered).norm()
            values |= {f"{kind}/{prefix}{name}": norm for name, norm in by_name.items()}
    return values
