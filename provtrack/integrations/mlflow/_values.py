"""MLflow's calls for params, metrics and tags."""

from collections.abc import Mapping
from typing import Any

from provtrack.integrations._calls import tolerant
from provtrack.integrations.mlflow._entities import RunOperations
from provtrack.integrations.mlflow._runs import record_for

_tolerant = tolerant("mlflow")


@_tolerant
def log_param(key: str, value: Any, synchronous: bool | None = None) -> Any:
    """Record a param, with its type, and return `value`. A param keeps its first value.

    Args:
        key, value: Its name and value.
        synchronous: With False, this and the calls below return an object that has `wait()`.
    """
    record_for(None).log_params({key: value})
    return _operations(synchronous) or value


@_tolerant
def log_params(
    params: Mapping[str, Any], synchronous: bool | None = None, run_id: str | None = None
) -> RunOperations | None:
    """Record several params.

    Args:
        params: The values by name.
        synchronous: As for `log_param`.
        run_id: A run other than the active one. If it has ended, the call is a further attempt.
    """
    record_for(run_id).log_params(params)
    return _operations(synchronous)


@_tolerant
def log_metric(
    key: str,
    value: Any,
    step: int | None = None,
    synchronous: bool | None = None,
    timestamp: int | None = None,
    run_id: str | None = None,
) -> RunOperations | None:
    """Record a number. A tensor on a GPU is not waited for.

    Args:
        key, value: Its name and value.
        step: The step. It defaults to 0, or under `provtrack run` to the training step.
        synchronous, run_id: As for `log_params`.
        timestamp: When it was measured, in Unix milliseconds.
    """
    record_for(run_id).log_metrics({key: value}, step, timestamp)
    return _operations(synchronous)


@_tolerant
def log_metrics(
    metrics: Mapping[str, Any],
    step: int | None = None,
    synchronous: bool | None = None,
    run_id: str | None = None,
    timestamp: int | None = None,
) -> RunOperations | None:
    """Record several numbers.

    Args:
        metrics: The values by name.
        step, synchronous, run_id, timestamp: As for `log_metric`.
    """
    record_for(run_id).log_metrics(metrics, step, timestamp)
    return _operations(synchronous)


@_tolerant
def set_tag(key: str, value: Any, synchronous: bool | None = None) -> RunOperations | None:
    """Give the run the tag `key=value`, in place of an earlier one with that key.

    Args:
        key, value: The tag. `mlflow.runName` renames the run.
        synchronous: As for `log_param`.
    """
    record_for(None).set_tags({key: value})
    return _operations(synchronous)


@_tolerant
def set_tags(tags: Mapping[str, Any], synchronous: bool | None = None) -> RunOperations | None:
    """Set several tags.

    Args:
        tags: The values by key.
        synchronous: As for `log_param`.
    """
    record_for(None).set_tags(tags)
    return _operations(synchronous)


@_tolerant
def delete_tag(key: str) -> None:
    """Remove a tag.

    Args:
        key: Its key.
    """
    record_for(None).delete_tag(key)


def _operations(synchronous: bool | None) -> RunOperations | None:
    return RunOperations() if synchronous is False else None
