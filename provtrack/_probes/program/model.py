"""Describes a model's architecture and size from shapes alone."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from provtrack._errors import BadTypeError, short_repr
from provtrack._format.events import Model

if TYPE_CHECKING:
    from torch import Tensor, dtype
    from torch.nn import Module

MAX_ARCHITECTURE_BYTES = 64 * 1024
_ELLIPSIS = "\n..."

# How a wrapper's class name ends, and the child that it wraps. Going by name needs no import.
_WRAPPERS = (
    ("FullyShardedDataParallel", "_fsdp_wrapped_module"),
    ("DataParallel", "module"),
    ("Engine", "module"),
    ("OptimizedModule", "_orig_mod"),
    ("CheckpointWrapper", "_checkpoint_wrapped_module"),
    ("FabricModule", "_forward_module"),
)
_FSDP2 = "FSDPModule"


class _Size(NamedTuple):
    """A tensor as it is in the whole, unsharded model."""

    elements: int
    dtype: "dtype"
    trainable: bool


def describe_model(model: object, name: str) -> Model:
    """Describe the model inside any wrappers, without reading a value or calling a collective."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise BadTypeError(
            f"Cannot describe {short_repr(model)}, of type {type(model).__name__}, as a model. "
            "Pass the torch.nn.Module itself; record saved weights with log_artifact(path)."
        )
    inner, wrappers = unwrap(model)
    parameters = list(_parameters(model))
    by_dtype: Counter[str] = Counter()
    for size in parameters:
        by_dtype[str(size.dtype).removeprefix("torch.")] += size.elements
    tensors = [*parameters, *map(_size, inner.buffers())]
    return Model(
        name=name,
        class_name=_class_name(inner),
        architecture=_architecture(inner),
        parameters=by_dtype.total(),
        trainable_parameters=sum(size.elements for size in parameters if size.trainable),
        parameters_by_dtype={dtype: count for dtype, count in by_dtype.items() if count},
        memory_bytes=sum(size.elements * size.dtype.itemsize for size in tensors),
        wrappers=wrappers,
    )


def unwrap(module: "Module") -> tuple["Module", list[str]]:
    """Return the module inside any wrappers, and their class names, outermost first."""
    wrappers = []
    while (child := _wrapped(module)) is not None:
        wrappers.append(_class_name(module))
        module = child
    if any(map(_is_fsdp2, module.modules())):
        wrappers.append(_FSDP2)
    return module, wrappers


def _wrapped(module: "Module") -> "Module | None":
    children = dict(module.named_children())
    for ending, child in _WRAPPERS:
        # With a second child it is a model in its own right, whatever it is called.
        if children.keys() == {child} and any(
            base.__name__.endswith(ending) for base in type(module).__mro__
        ):
            return children[child]
    return None


def _is_fsdp2(module: "Module") -> bool:
    return type(module).__bases__[0].__name__ == _FSDP2


def _class_name(module: "Module") -> str:
    # FSDP2 wraps nothing: it gives the module a new class, derived from its mixin and the old one.
    return (type(module).__bases__[-1] if _is_fsdp2(module) else type(module)).__name__


def _architecture(module: "Module") -> str:
    try:
        text = repr(module)
    except Exception:  # a custom `extra_repr` may need weights that are sharded or not yet made
        return _class_name(module)
    encoded = text.encode(errors="replace")
    if len(encoded) <= MAX_ARCHITECTURE_BYTES:
        return text
    return encoded[: MAX_ARCHITECTURE_BYTES - len(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS


def _parameters(model: "Module") -> Iterator[_Size]:
    """Yield each parameter once, however many modules share it."""
    flattened: set[tuple[int, str]] = set()
    for flat in _flat_parameters(model):
        originals = flat._params or [flat] * len(flat._numels)
        for elements, original in zip(flat._numels, originals, strict=True):
            yield _Size(elements, flat.dtype, original.requires_grad)
        for info in (*flat._param_infos, *flat._shared_param_infos):
            flattened.add((id(info.module), info.param_name))
    distinct = {
        id(parameter): parameter
        for module in model.modules()
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False)
        if (id(module), name) not in flattened and not hasattr(parameter, "_is_flat_param")
    }
    yield from map(_size, distinct.values())


def _flat_parameters(model: "Module") -> Iterator[Any]:
    """FSDP1 swaps a unit's parameters for a shard of one flat tensor, which keeps their sizes."""
    for module in model.modules():
        flat = getattr(vars(module).get("_handle"), "flat_param", None)
        if flat is not None:
            yield flat


def _size(tensor: "Tensor") -> _Size:
    if sys.modules["torch"].nn.parameter.is_lazy(tensor):
        return _Size(0, tensor.dtype, trainable=False)
    # ZeRO-3 empties a parameter and notes its size. A DTensor's own `numel` is already global.
    elements = getattr(tensor, "ds_numel", None) or tensor.numel()
    return _Size(elements, tensor.dtype, tensor.requires_grad)
