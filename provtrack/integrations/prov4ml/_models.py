"""Models: their architecture, weights and FLOPs."""

import functools
import itertools
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from provtrack.integrations._adapter import unsupported
from provtrack.integrations._calls import left_out, tolerant, whole_step
from provtrack.integrations.prov4ml._files import record_file
from provtrack.integrations.prov4ml._metrics import log_metric
from provtrack.integrations.prov4ml._names import as_context
from provtrack.integrations.prov4ml._runs import current
from provtrack.integrations.prov4ml._shapes import shapes

M = TypeVar("M")
_tolerant = tolerant("prov4ml")
_INFO = "log_model_info log_model_layers"
_COPY = "log_copy_in_prov_directory"


@_tolerant
@shapes(
    f"model_name model | context {_INFO} is_input",
    f"model_name model | context source {_INFO} {_COPY} is_input other_attrs",
    f"model | model_name {_INFO} log_as_artifact",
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
    """Its architecture and size and, unless `log_as_artifact` is false, its weights."""
    log_model_memory_footprint(model, model_name)
    if log_as_artifact:
        save_model_version(model=model, model_name=model_name, **saving)


@_tolerant
@shapes(
    "model_name model | context step incremental is_input",
    f"model_name model | context source step incremental is_input {_COPY} other_attrs",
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
) -> None:
    """Store the `state_dict` as a checkpoint. Of a sharded one, each rank stores its part."""
    import torch

    state = model.state_dict()
    is_sharded = any(hasattr(value, "to_local") for value in state.values())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"rank{current().run.rank}.pt" if is_sharded else "model.pt")
        torch.save(state, path)
        record_file(
            path,
            model_name,
            "checkpoint",
            context,
            step,
            about,
            copy=True,
            is_input=is_input,
            shard=is_sharded,
        )


@_tolerant
def log_model_memory_footprint(model: Any, model_name: str = "default") -> None:
    current().run.log_model(model, name=model_name)


@_tolerant
def log_model_layers_description(model: Any, model_name: str) -> None:
    log_model_memory_footprint(model, model_name)


@_tolerant
def log_flops_per_batch(
    label: str, model: Any, batch: Any, context: Any = None, step: Any = None
) -> None:
    """The running total of forward FLOPs, with this batch's added."""
    _add_flops(label, _forward_flops(model, _inputs_of(batch)), context, step)


@_tolerant
def log_flops_per_epoch(
    label: str, model: Any, dataset: Any, context: Any = None, step: Any = None
) -> None:
    """The running total of forward FLOPs, with the first sample's added for each in the dataset."""
    flops = _forward_flops(model, _inputs_of(dataset[0])[None]) * len(dataset)
    _add_flops(label, flops, context, step)


def ProvenanceTrackedModel(
    model_label: str, model: M, context: Any = None, chunk_size: int = 64, **more: Any
) -> M:
    """Records the architecture, and returns the model itself."""
    left_out("prov4ml.ProvenanceTrackedModel", more)
    unsupported("What passes between the layers of a prov4ml.ProvenanceTrackedModel")
    log_model_memory_footprint(model, model_label)
    return model


def WeightDistributionTrackedModel(
    model_label: str, model: M, context: Any = None, chunk_size: int = 64, **more: Any
) -> M:
    """Returns the model itself, with a `log_epoch(epoch)` that logs each weight's histogram."""
    left_out("prov4ml.WeightDistributionTrackedModel", more)
    log_model_memory_footprint(model, model_label)
    vars(model)["log_epoch"] = functools.partial(log_epoch, model, model_label, context)
    return model


@_tolerant
def log_epoch(model: Any, label: str, context: Any, epoch: Any) -> None:
    run = current().run
    for name, weight in model.named_parameters():
        run.log_histogram(f"{label}/{name}", weight, whole_step(epoch), context=as_context(context))


def _inputs_of(example: Any) -> Any:
    return example[0] if isinstance(example, list | tuple) else example


def _add_flops(label: str, flops: int, context: Any, step: Any) -> None:
    totals, key = current().counts, f"flops {label} {as_context(context)}"
    totals[key] += flops
    log_metric(label, float(totals[key]), context, step)


def _forward_flops(model: Any, inputs: Any) -> int:
    """On tensors with no data, so that no statistic, generator or other rank is touched."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        model = model.module
    named = itertools.chain(model.named_parameters(), model.named_buffers())
    empty = {name: torch.empty_like(tensor, device="meta") for name, tensor in named}
    with FlopCounterMode(display=False) as counter:
        torch.func.functional_call(model, empty, (inputs.to("meta"),))
    return int(counter.get_total_flops())
