"""MLflow's calls for experiments and for where runs go."""

import os
from collections.abc import Mapping
from typing import Any

import provtrack
from provtrack.integrations._adapter import store_path
from provtrack.integrations._calls import warn_ignored
from provtrack.integrations.mlflow._entities import (
    DEFAULT_EXPERIMENT,
    Experiment,
    MlflowException,
    experiment_name,
)

_known = {DEFAULT_EXPERIMENT}  # these may have no run yet
_current: str | None = None
_tracking_uri: str | None = None


def set_experiment(
    experiment_name: str | None = None, experiment_id: str | None = None, **more: Any
) -> Experiment:
    """Choose the experiment of the runs that follow, and return it.

    Args:
        experiment_name, experiment_id: Exactly one of them.
        **more: Ignored, with a warning.

    Raises:
        MlflowException: Both were given, or neither.
    """
    global _current
    if (experiment_name is None) == (experiment_id is None):
        raise MlflowException(
            "Give exactly one of experiment_name and experiment_id.", "INVALID_PARAMETER_VALUE"
        )
    warn_ignored("mlflow.set_experiment", more)
    _current = str(experiment_name or get_experiment(str(experiment_id)).name)
    _known.add(_current)
    return Experiment(_current)


def create_experiment(
    name: str,
    artifact_location: str | None = None,
    tags: Mapping[str, Any] | None = None,
    **more: Any,
) -> str:
    """Return the id of a new experiment. It is in the store once it has a run.

    Args:
        name: Its name.
        artifact_location, tags, **more: Ignored, with a warning.

    Raises:
        MlflowException: It exists already.
    """
    if get_experiment_by_name(name) is not None:
        raise MlflowException(
            f"The experiment {name!r} exists. Use set_experiment.", "RESOURCE_ALREADY_EXISTS"
        )
    ignored = {"artifact_location": artifact_location, "tags": tags or None, **more}
    warn_ignored("mlflow.create_experiment", ignored)
    _known.add(name)
    return Experiment(name).experiment_id


def get_experiment(experiment_id: str) -> Experiment:
    """Return an experiment.

    Args:
        experiment_id: Its id. One that an MLflow server gave is taken for a name.
    """
    return Experiment(experiment_name(experiment_id))


def get_experiment_by_name(name: str) -> Experiment | None:
    """Return the experiment, or None if it was not created here and has no run in the store.

    Args:
        name: Its name.
    """
    store = find_store()
    exists = name in _known or (store is not None and bool(store.runs(experiment=name)))
    return Experiment(name) if exists else None


def set_tracking_uri(uri: Any) -> None:
    """Keep the address for `get_tracking_uri`. Runs go to provtrack's store all the same.

    Args:
        uri: MLflow's address. Nothing connects to it.
    """
    global _tracking_uri
    _tracking_uri = uri.resolve().as_uri() if hasattr(uri, "as_uri") else uri


def is_tracking_uri_set() -> bool:
    """Return whether `set_tracking_uri` or `MLFLOW_TRACKING_URI` has given an address."""
    return bool(get_tracking_uri())


def get_tracking_uri() -> str:
    """Return the address that `set_tracking_uri` or `MLFLOW_TRACKING_URI` gave, or else `""`."""
    return _tracking_uri or os.environ.get("MLFLOW_TRACKING_URI", "")


def current_experiment() -> str:
    """Return the name of the experiment for a run that names none."""
    by_id = experiment_name(os.environ.get("MLFLOW_EXPERIMENT_ID") or DEFAULT_EXPERIMENT)
    return _current or os.environ.get("MLFLOW_EXPERIMENT_NAME") or by_id


def find_store() -> provtrack.Store | None:
    """Return the active run's store, else the default one, if that exists yet."""
    active = provtrack.active_run(strict=False)
    try:
        return provtrack.open_store(store_path(active) if active and active.id else None)
    except provtrack.ProvtrackError:
        return None
