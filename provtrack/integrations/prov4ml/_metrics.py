"""prov4ml's calls for metrics, params and contexts."""

import re
import time
from collections.abc import Callable
from typing import Any

from provtrack.integrations._adapter import warn_on_error, warn_unsupported
from provtrack.integrations._calls import integer_step, tolerant, warn_ignored
from provtrack.integrations.prov4ml._names import Context, as_context
from provtrack.integrations.prov4ml._runs import current_state

_tolerant = tolerant("prov4ml")
_SAMPLE_IDS = re.compile(r"((sample|batch|example)[_ ]?)?(ind[ie][cx]es|index|idxs?|ids)", re.I)
_MAX_TIMESTAMP_S = 1e11  # a later time is in milliseconds


@_tolerant
def log_metric(
    key: str,
    value: Any,
    context: Any = None,
    step: Any = 0,
    source: Any = None,
    timestamp: float | None = None,
) -> None:
    """Log a metric, or a list as an array.

    Args:
        key, value: Its name and its value. A list under a key such as `Indices`, `idx` or
            `sample_ids` is also logged as the batch's samples.
        context, step, timestamp: The context, the step, and the Unix time in seconds or ms.
        source: Ignored, with a warning.
    """
    if source is not None:
        warn_unsupported("A prov4ml source=", "Give series of different sources different keys.")
    if timestamp is not None and timestamp > _MAX_TIMESTAMP_S:
        timestamp /= 1000
    run, step, context = current_state().run, integer_step(step), as_context(context)
    with warn_on_error(f"The value {key!r}"):
        run.log({key: value}, step, context=context, time=timestamp or None)
        if _SAMPLE_IDS.fullmatch(key) and _are_ids(value):
            run.log_samples(value, step=step, context=context)


@_tolerant
def log_param(
    key: str, value: Any, context: Any = None, source: Any = None, is_input: bool = False
) -> None:
    """Log a param.

    Args:
        key, value: Its name and its value.
        context: If the key was first logged in another context, it becomes `<context>.<key>`.
        source, is_input: Ignored, the first with a warning.
    """
    warn_ignored("prov4ml.log_param", {"source": source})
    state, context = current_state(), as_context(context)
    is_first_context = state.param_contexts.setdefault(key, context) == context
    with warn_on_error(f"The param {key!r}"):
        state.run.log_param(key if is_first_context else f"{context or 'run'}.{key}", value)


@_tolerant
def log_current_execution_time(label: str, context: Any = None, step: Any = None) -> None:
    """Log the time, in Unix seconds, as a metric.

    Args:
        label, context, step: The metric's name, context and step.
    """
    log_metric(label, time.time(), context, step)


@_tolerant
def log_execution_start_time() -> None:
    """Log the time, in Unix seconds, as the param `execution_start_time`."""
    log_param("execution_start_time", time.time())


@_tolerant
def log_execution_end_time() -> None:
    """Log the time, in Unix seconds, as the param `execution_end_time`."""
    log_param("execution_end_time", time.time())


@_tolerant
def log_execution_command(cmd: str, path: Any = None) -> None:
    """Log the param `execution_command`.

    Args:
        cmd, path: The command, and a script's path to put after it.
    """
    log_param("execution_command", cmd if path is None else f"{cmd} {path}")


@_tolerant
def register_final_metric(
    metric_name: str, initial_value: Any, fold_operation: Callable[[Any, Any], Any]
) -> None:
    """Have `end_run` fold a metric's values into the param `<metric_name>_final`.

    Args:
        metric_name, initial_value: The metric, and the value that the fold starts from.
        fold_operation: A `FoldOperation`, or any function of two values.
    """
    state = current_state()
    state.folds[metric_name] = initial_value, getattr(fold_operation, "value", fold_operation)
    if fold_operation in (min, max):
        state.run.define_metric(metric_name, best="min" if fold_operation is min else "max")


@_tolerant
def log_context(context: Any, is_subcontext_of: Any = None, source_of_data: Any = None) -> None:
    """Keep a context's relations as params. Contexts need no declaring, and do not nest.

    Args:
        context, is_subcontext_of, source_of_data: The context, its parent, and its data's source.
    """
    relations = {"parent": as_context(is_subcontext_of), "source": as_context(source_of_data)}
    relations = {key: value for key, value in relations.items() if value}
    if relations:
        current_state().run.log_params({"contexts": {as_context(context): relations}})


@_tolerant
def create_context(context: str, is_subcontext_of: Any = None) -> None:
    """Add a context, which can then be written `Context.<context>`.

    Args:
        context, is_subcontext_of: Its name and its parent.
    """
    if not hasattr(Context, context):
        setattr(Context, context, context)
    log_context(context, is_subcontext_of)


class ProvenanceTrackedFunction:
    """Wraps a function, and logs each result as a metric with the function's name.

    Args:
        func, context: The function, and the metric's context.
        **more: Ignored, with a warning.
    """

    def __init__(self, func: Callable[..., Any], context: Any = None, **more: Any) -> None:
        warn_ignored("prov4ml.ProvenanceTrackedFunction", more)
        self._function, self._context = func, context
        self._name = getattr(func, "__name__", type(func).__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = self._function(*args, **kwargs)
        log_metric(self._name, result, self._context, step=None)
        return result


def _are_ids(value: Any) -> bool:
    """Return whether the value is a sequence of ints or strings, or a vector of ints."""
    if not isinstance(value, list | tuple | range):
        return _is_integer_array(value, ndim=1)
    return bool(value) and (type(value[0]) in (int, str) or _is_integer_array(value[0], ndim=0))


def _is_integer_array(value: Any, ndim: int) -> bool:
    return hasattr(value, "dtype") and "int" in str(value.dtype) and value.ndim == ndim
