"""MLflow's calls that start, end and find runs. Each thread has its own stack of nested runs."""

import atexit
import contextlib
import copy
import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import provtrack
from provtrack.integrations._adapter import warn_on_error
from provtrack.integrations._calls import warn_ignored
from provtrack.integrations.mlflow import _experiments
from provtrack.integrations.mlflow._entities import MlflowException, Run, experiment_name
from provtrack.integrations.mlflow._record import (
    NAME_TAG,
    NOTE_TAG,
    PARENT_TAG,
    RECORDS,
    STATUSES,
    Record,
)


class ActiveRun(Run):
    """A run that `start_run` has begun, with `info` and `data`. Leaving it by `with` ends it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if any(run.info.run_id == self.info.run_id for run in _thread.stack):
            _end("FAILED" if kind else "FINISHED")


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stack: list[ActiveRun] = []
        self.last_ended: str | None = None


_thread = _PerThread()
os.register_at_fork(after_in_child=lambda: _thread.stack.clear())


def start_run(
    run_id: str | None = None,
    experiment_id: str | None = None,
    run_name: str | None = None,
    nested: bool = False,
    parent_run_id: str | None = None,
    tags: Mapping[str, Any] | None = None,
    description: str | None = None,
    log_system_metrics: bool | None = None,
    **more: Any,
) -> ActiveRun:
    """Start a run. The first inside a run of provtrack's logs to that, and later ones are children.

    Args:
        run_id: A run to go on with, as its next attempt. It defaults to `MLFLOW_RUN_ID`.
        experiment_id: The experiment. It defaults to that of `set_experiment`.
        run_name: The run's name.
        nested: Whether to start a child of this thread's open run.
        parent_run_id: The parent, if that is not this thread's open run.
        tags: As for `set_tags`.
        description: Kept as the text `description`.
        log_system_metrics: Ignored, since system stats are always sampled.
        **more: Ignored, with a warning.

    Returns:
        The run.

    Raises:
        MlflowException: A run is open and `nested` is false, or there is no such run or parent.
        ProvtrackError: The store cannot be used.
    """
    stack = _thread.stack
    open_id = stack[-1].info.run_id if stack else None
    if open_id and not nested:
        raise MlflowException(
            f"Run {open_id} is already active. Call mlflow.end_run() first, or pass nested=True."
        )
    warn_ignored("mlflow.start_run", more)
    tags = dict(tags or {}) | ({NOTE_TAG: description} if description else {})
    if run_name:
        tags[NAME_TAG] = run_name
    run_id = run_id or os.environ.pop("MLFLOW_RUN_ID", None)
    if run_id:
        record = find_record(run_id)
        record.resume()
        RECORDS[record.info.run_id] = record
    else:
        if parent_run_id and open_id not in (None, parent_run_id):
            raise MlflowException(
                f"Run {open_id} is open, so {parent_run_id} cannot be the parent."
            )
        parent = parent_run_id or open_id or tags.get(PARENT_TAG)
        tags.pop(PARENT_TAG, None)
        experiment = _experiments.current_experiment()
        record = Record.start(
            experiment if experiment_id is None else experiment_name(experiment_id),
            str(tags[NAME_TAG]) if tags.get(NAME_TAG) else None,
            find_record(parent).info.run_id if parent else None,
        )
        tags.setdefault("mlflow.source.name", sys.argv[0] if sys.argv else "<console>")
    with warn_on_error("mlflow.start_run(tags=)"):
        record.set_tags(tags)
    stack.append(ActiveRun(copy.copy(record.info), record.data(with_metrics=bool(run_id))))
    return stack[-1]


def end_run(status: str = "FINISHED") -> None:
    """End this thread's innermost run, if it has one.

    Args:
        status: `"FINISHED"`, `"FAILED"`, or `"KILLED"`, which is recorded as `interrupted`.

    Raises:
        MlflowException: MLflow has no such status.
    """
    if _thread.stack:
        _end(status or "FINISHED")


def active_run() -> ActiveRun | None:
    """Return this thread's innermost run, as it was at its start, or None."""
    return _thread.stack[-1] if _thread.stack else None


def last_active_run() -> Run | None:
    """Return the active run, else the one that this thread ended last, else None."""
    return active_run() or (get_run(_thread.last_ended) if _thread.last_ended else None)


def get_run(run_id: str) -> Run:
    """Return a run of the store as it is now.

    Args:
        run_id: Its id. MLflow's own id finds a run that was imported.

    Raises:
        MlflowException: There is no such run.
    """
    record = find_record(run_id)
    return Run(copy.copy(record.info), record.data())


def get_parent_run(run_id: str) -> Run | None:
    """Return the run that a run is nested in, or None.

    Args:
        run_id: As for `get_run`.
    """
    parent = find_record(run_id).tags.get(PARENT_TAG)
    return get_run(parent) if parent else None


def get_artifact_uri(artifact_path: str | None = None) -> str:
    """Return a folder for the script to write to. What it holds is recorded when the run ends.

    Args:
        artifact_path: A path within the folder.
    """
    record = record_for(None)
    folder = Path(record.info.artifact_uri)
    if not folder.exists():
        folder.mkdir(parents=True, exist_ok=True)
        atexit.register(_log_own_folder, record)
    return str(folder / (artifact_path or ""))


def record_for(run_id: str | None) -> Record:
    """Return the record of this id, else the active run's. As in MLflow, that may start one."""
    return find_record(run_id or (active_run() or start_run()).info.run_id)


def find_record(run_id: str) -> Record:
    if run_id in RECORDS:
        return RECORDS[run_id]
    store = _experiments.find_store()
    for stored_id in (run_id, f"mlflow-{run_id}"):
        with contextlib.suppress(provtrack.NotFoundError):
            view = store.run(stored_id) if store else None
            if view is not None and view.id == stored_id:  # and not just a name or a prefix
                return RECORDS.get(view.id) or Record.read(view)
    raise MlflowException(
        f"Run {run_id!r} is not in provtrack's store. Bring MLflow's runs in with "
        "`provtrack import`.",
        "RESOURCE_DOES_NOT_EXIST",
    )


def _end(status: str) -> None:
    _thread.last_ended = _thread.stack.pop().info.run_id
    record = RECORDS[_thread.last_ended]
    _log_own_folder(record)
    record.end(status if status in STATUSES else "KILLED")
    if status not in STATUSES:
        raise MlflowException(f"{status!r} is not a status. Pass FINISHED, FAILED or KILLED.")


def _log_own_folder(record: Record) -> None:
    if record.info.status == "RUNNING" and os.path.isdir(record.info.artifact_uri):
        with warn_on_error("The folder of mlflow.get_artifact_uri"):
            record.log_artifacts(record.info.artifact_uri, None)
