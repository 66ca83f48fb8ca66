"""prov4ml's calls for models: their architecture, weights and FLOPs."""

import functools
import itertools
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from provtrack.integrations._adapter import warn_unsupported
from provtrack.integrations._calls import UnsupportedName, integer_step, tolerant, warn_ignored
from provtrack.integrations.prov4ml._files import COPY_ARG, ENTITY, output_fields, record_input
from provtrack.integrations.prov4ml._metrics import log_metric
from provtrack.integrations.prov4ml._names import as_context
from provtrack.integrations.prov4ml._runs import current_state
from provtrack.integrations.prov4ml._signatures import signatures

M = TypeVar("M")
_tolerant = tolerant("prov4ml")
_INFO_ARGS = "log_model_info log_model_layers"


@_tolerant
@signatures(
    f"model_name model | context {_INFO_ARGS} is_input",
    f"model_name model | context source {_INFO_ARGS} {COPY_ARG} is_input other_attrs",
    f"model | model_name {_INFO_ARGS} log_as_artifact",
)
def log_model(
    *,
    model: Any,
    model_name: str = "default",
    log_model_info: bool = True,
    log_model_layers: bool = False,
    log_as_artifact: bool = True,
    **saving: Any,
) -> None:
    """Record a model's architecture and size, and its weights as a checkpoint.

    Args:
        model, model_name: The model and its name.
        log_as_artifact: False leaves out the weights.
        log_model_info, log_model_layers: Ignored.
        **saving: Further arguments of `save_model_version`.
    """
    log_model_memory_footprint(model, model_name)
    if log_as_artifact:
        save_model_version(model=model, model_name=model_name, **saving)


@_tolerant
@signatures(
    "model_name model | context step incremental is_input",
    f"model_name model | context source step incremental is_input {COPY_ARG} other_attrs",
    "model model_name | context step timestamp",
)
def save_model_version(
    *,
    model: Any,
    model_name: str,
    context: Any = None,
    step: Any = None,
    incremental: bool = True,
    is_input: bool = False,
    log_copy_in_prov_directory: bool = True,
    **about: Any,
) -> UnsupportedName:
    """Store a model's `state_dict` as a checkpoint. Under FSDP2, each rank stores its shard.

    Args:
        model, model_name, context, step: The model, and the checkpoint's name, context and step.
        is_input, **about: As for `log_artifact`.
        incremental, log_copy_in_prov_directory: Ignored.

    Returns:
        A stand-in for prov4ml's entity, whose methods warn.
    """
    import torch

    run, state = current_state().run, model.state_dict()
    is_sharded = any(hasattr(value, "to_local") for value in state.values())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rank{run.rank}.pt" if is_sharded else "model.pt")
        torch.save(state, path)
        if is_input:
            record_input(path, model_name, "checkpoint", about)
        else:
            fields = output_fields(context, step, about)
            fields.update(name=model_name, kind="checkpoint", copy=True, shard=is_sharded)
            run.log_artifact(path, **fields)
    return ENTITY


@_tolerant
def log_model_memory_footprint(model: Any, model_name: str = "default") -> None:
    """Record a model's architecture and size.

    Args:
        model, model_name: The model and its name.
    """
    current_state().run.log_model(model, name=model_name)


@_tolerant
def log_model_layers_description(model: Any, model_name: str) -> None:
    """Record a model's architecture and size.

    Args:
        model, model_name: The model and its name.
    """
    log_model_memory_footprint(model, model_name)


@_tolerant
def log_flops_per_batch(
    label: str, model: Any, batch: Any, context: Any = None, step: Any = None
) -> None:
    """Add a batch's forward FLOPs to a running total, and log that. A multiply-add counts as two.

    Args:
        label, context, step: The metric's name, context and step.
        model, batch: The model, and its input or a sequence that starts with its input.
    """
    _add_flops(label, _forward_flops(model, _inputs_of(batch)), context, step)


@_tolerant
def log_flops_per_epoch(
    label: str, model: Any, dataset: Any, context: Any = None, step: Any = None
) -> None:
    """Add an epoch's forward FLOPs to a running total, and log that. A multiply-add counts as two.

    Args:
        label, context, step: The metric's name, context and step.
        model, dataset: The model, and a dataset whose first sample stands for all.
    """
    flops = _forward_flops(model, _inputs_of(dataset[0])[None]) * len(dataset)
    _add_flops(label, flops, context, step)


def ProvenanceTrackedModel(
    model_label: str, model: M, context: Any = None, chunk_size: int = 64, **more: Any
) -> M:
    """Record a model's architecture, and return the model itself. Activations are not recorded.

    Args:
        model_label, model: The model's name, and the model.
        context, chunk_size, **more: Ignored.
    """
    warn_ignored("prov4ml.ProvenanceTrackedModel", more)
    warn_unsupported("What passes between the layers of a prov4ml.ProvenanceTrackedModel")
    log_model_memory_footprint(model, model_label)
    return _with_close(model)


def WeightDistributionTrackedModel(
    model_label: str, model: M, context: Any = None, chunk_size: int = 64, **more: Any
) -> M:
    """Record a model's architecture, and return the model with a method `log_epoch(epoch)`.

    Args:
        model_label, model: The model's name, and the model.
        context: The context in which `log_epoch` logs a histogram of each weight.
        chunk_size, **more: Ignored.
    """
    warn_ignored("prov4ml.WeightDistributionTrackedModel", more)
    log_model_memory_footprint(model, model_label)
    vars(model)["log_epoch"] = functools.partial(log_epoch, model, model_label, context)
    return _with_close(model)


def _with_close(model: M) -> M:
    """Give a model the `close` of prov4ml's wrappers, unless it has one of its own."""
    if not hasattr(model, "close"):
        vars(model)["close"] = close
    return model


def close() -> None:
    """Do nothing, since all that a tracked model records is written as it comes."""


@_tolerant
def log_epoch(model: Any, label: str, context: Any, epoch: Any) -> None:
    run, step = current_state().run, integer_step(epoch)
    for name, weight in model.named_parameters():
        run.log_histogram(f"{label}/{name}", weight, step, context=as_context(context))


def _inputs_of(example: Any) -> Any:
    return example[0] if isinstance(example, list | tuple) else example


def _add_flops(label: str, flops: int, context: Any, step: Any) -> None:
    totals, key = current_state().counts, f"flops {label} {as_context(context)}"
    totals[key] += flops
    log_metric(label, float(totals[key]), context, step)


def _forward_flops(model: Any, inputs: Any) -> int:
    """Count on meta tensors, so that no statistic, random generator or other rank is touched."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        model = model.module
    tensors = itertools.chain(model.named_parameters(), model.named_buffers())
    meta_tensors = {name: torch.empty_like(tensor, device="meta") for name, tensor in tensors}
    with FlopCounterMode(display=False) as counter:
        torch.func.functional_call(model, meta_tensors, (inputs.to("meta"),))
    return int(counter.get_total_flops())
