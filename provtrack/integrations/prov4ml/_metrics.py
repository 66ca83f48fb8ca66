"""Metrics, params and contexts."""

import re
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any

from provtrack.integrations._adapter import unsupported, warn_on_error
from provtrack.integrations._calls import left_out, tolerant, whole_step
from provtrack.integrations.prov4ml._names import Context, as_context
from provtrack.integrations.prov4ml._runs import current

_tolerant = tolerant("prov4ml")
_SAMPLE_IDS = re.compile(r"((sample|batch|example)[_ ]?)?(ind[ie][cx]es|index|idxs?|ids)", re.I)
_LATEST_SECONDS = 1e11  # a later time is in milliseconds


@_tolerant
def log_metric(
    key: str,
    value: Any,
    context: Any = None,
    step: Any = 0,
    source: Any = None,
    timestamp: float | None = None,
) -> None:
    """A list under a name such as `Indices` or `sample_ids` is also the batch's samples."""
    if source is not None:
        unsupported("A prov4ml source=", "Give series of different sources different keys.")
    if timestamp is not None and timestamp > _LATEST_SECONDS:
        timestamp /= 1000
    run, step, context = current().run, whole_step(step), as_context(context)
    with warn_on_error(f"The value {key!r}"):
        run.log({key: value}, step, context=context, time=timestamp)
        if _SAMPLE_IDS.fullmatch(key) and _are_ids(value):
            run.log_samples(value, step=step, context=context)


@_tolerant
def log_param(
    key: str, value: Any, context: Any = None, source: Any = None, is_input: bool = False
) -> None:
    """A key that was first logged in another context is kept apart, as `<context>.<key>`."""
    left_out("prov4ml.log_param", {"source": source})
    state, context = current(), as_context(context)
    is_own = state.param_contexts.setdefault(key, context) == context
    state.run.log_param(key if is_own else f"{context or 'run'}.{key}", value)


@_tolerant
def log_system_metrics(context: Any = None, step: Any = 0) -> None:
    """prov4ml's keys, as metrics: percentages, degrees Celsius and watts."""
    import psutil

    disk = shutil.disk_usage("/")
    values = {
        "cpu_usage": psutil.cpu_percent(),
        "memory_usage": psutil.virtual_memory().percent,
        "disk_usage": 100 * disk.used / disk.total,
    }
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        values |= {"gpu_usage": 0.0, "gpu_memory_usage": 0.0}
    else:
        with warn_on_error("The GPU's share of prov4ml.log_system_metrics"):
            free, total = torch.cuda.mem_get_info()
            values["gpu_memory_usage"] = 100 * (1 - free / total)
            values["gpu_usage"] = torch.cuda.utilization()
            values["gpu_temperature"] = torch.cuda.temperature()
            values["gpu_power_usage"] = torch.cuda.power_draw() / 1000
    current().run.log(values, whole_step(step), context=as_context(context))


@_tolerant
def log_carbon_metrics(context: Any = None, step: Any = None) -> None:
    unsupported(
        "prov4ml.log_carbon_metrics", "The run's energy and CO2e are: see `provtrack show`."
    )


@_tolerant
def log_current_execution_time(label: str, context: Any = None, step: Any = None) -> None:
    """In Unix seconds."""
    log_metric(label, time.time(), context, step)


@_tolerant
def log_execution_start_time() -> None:
    log_param("execution_start_time", time.time())


@_tolerant
def log_execution_end_time() -> None:
    log_param("execution_end_time", time.time())


@_tolerant
def log_execution_command(cmd: str, path: Any = None) -> None:
    log_param("execution_command", cmd if path is None else f"{cmd} {path}")


@_tolerant
def register_final_metric(
    metric_name: str, initial_value: Any, fold_operation: Callable[[Any, Any], Any]
) -> None:
    """`end_run` folds the metric's values into the param `<metric_name>_final`."""
    state = current()
    state.folds[metric_name] = initial_value, getattr(fold_operation, "value", fold_operation)
    if fold_operation in (min, max):
        state.run.define_metric(metric_name, best="min" if fold_operation is min else "max")


@_tolerant
def log_context(context: Any, is_subcontext_of: Any = None, source_of_data: Any = None) -> None:
    """Contexts need no declaring, and do not nest: how they relate is kept as params."""
    about = {"parent": as_context(is_subcontext_of), "source": as_context(source_of_data)}
    if given := {key: value for key, value in about.items() if value}:
        current().run.log_params({"contexts": {as_context(context): given}})


@_tolerant
def create_context(context: str, is_subcontext_of: Any = None) -> None:
    """Afterwards it can be written `Context.<context>`."""
    if not hasattr(Context, context):
        setattr(Context, context, context)
    log_context(context, is_subcontext_of)


class ProvenanceTrackedFunction:
    """Calls `func`, and logs each result under its name."""

    def __init__(self, func: Callable[..., Any], context: Any = None, **more: Any) -> None:
        left_out("prov4ml.ProvenanceTrackedFunction", more)
        self._function, self._context = func, context
        self._name = getattr(func, "__name__", type(func).__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._function(*args, **kwargs)
        log_metric(self._name, result, self._context, step=None)
        return result


def _are_ids(value: Any) -> bool:
    first: Any = value[0] if isinstance(value, list | tuple | range) and value else value
    if hasattr(first, "dtype"):
        return "int" in str(first.dtype) and first.ndim == (first is value)
    return first is not value and type(first) in (int, str)
