"""Writes one MLflow run to a run of provtrack, as importing it would.

The drop-in uses it, and so does `provtrack run` for a script that has the real MLflow.
"""

import contextlib
import getpass
import os
import posixpath
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import provtrack
from provtrack.integrations._adapter import (
    Attachment,
    attach_to_command,
    log_each,
    next_trial_id,
    store_path,
    warn_on_error,
    warn_once,
    warn_unsupported,
)
from provtrack.integrations._calls import UnsupportedName, integer_step, new_run_id
from provtrack.integrations.mlflow._entities import Experiment, RunData, RunInfo, experiment_name

NAME_TAG, PARENT_TAG, NOTE_TAG = "mlflow.runName", "mlflow.parentRunId", "mlflow.note.content"
_KEPT_SYSTEM_TAGS = ("mlflow.source.name", "mlflow.source.git.commit", "mlflow.source.git.branch")
STATUSES: dict[str, Literal["finished", "failed", "interrupted"]] = {
    "FINISHED": "finished",
    "FAILED": "failed",
    "KILLED": "interrupted",
    "RUNNING": "interrupted",
    "SCHEDULED": "interrupted",
}
_MLFLOW_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "running": "RUNNING"}

RECORDS: dict[str, "Record"] = {}  # those of this process, by the id of provtrack's run
_starting = threading.RLock()


class Record:
    """One MLflow run. As in MLflow, it can still be logged to after its end."""

    def __init__(self, attachment: Attachment, info: RunInfo, store: Path) -> None:
        self.attachment, self.info, self._store = attachment, info, store
        self.id = attachment.run.id  # of provtrack's run; it is empty if that records nothing
        self.params: dict[str, str] = {}
        self.tags = {NAME_TAG: info.run_name}

    @classmethod
    def start(cls, experiment: str, name: str | None, parent: str | None) -> "Record":
        """Begin a run. `parent` is the id of the run that it is nested in."""
        with _starting:
            attachment = _attach(experiment, name=name, parent=parent)
            run = attachment.run
            run_id = run.id or new_run_id()
            info = _new_info(run_id, name or experiment, experiment, time.time())
            around = [each for each in RECORDS.values() if each.is_open and each.id != run.id]
            record = RECORDS[run_id] = cls(attachment, info, store_path(run))
        # A trial has the tags of the run around it, but an MLflow run has only its own.
        with warn_on_error("The tags"):
            record._retag([], [label for each in around for label in _labels(each.tags.copy())])
        if parent:
            record.tags[PARENT_TAG] = parent
        return record

    @classmethod
    def read(cls, view: provtrack.RunView) -> "Record":
        """Return the record of a run that another process has written."""
        facts = view.describe(check=False)
        started = datetime.fromisoformat(facts["started"]).timestamp()
        info = _new_info(view.id, view.name, view.experiment, started)
        info.status = _MLFLOW_STATUSES.get(view.status, "KILLED")
        if info.status != "RUNNING":
            info.end_time = info.start_time + int(1000 * (facts["duration_s"] or 0))
        record = cls(Attachment(provtrack.Run(), is_owner=False), info, view.path.parent.parent)
        record.id = view.id
        record.params = {key: str(value) for key, value in view.params.items()}
        record.tags |= dict(tag.partition("=")[::2] for tag in view.tags)
        if view.parent:
            record.tags[PARENT_TAG] = view.parent
        return record

    @property
    def is_open(self) -> bool:
        run = self.attachment.run
        return run.is_open and run.id == self.id

    def resume(self) -> None:
        """Go on with the run. If it has ended, that is its next attempt."""
        self.info.status = "RUNNING"
        if not self.is_open:
            with _starting:
                experiment = experiment_name(self.info.experiment_id)
                self.attachment = _attach(experiment, **self._reopening())
                self.attachment.run.rewind(None)  # MLflow keeps every value of a step
                self.id = self.attachment.run.id
                RECORDS[self.id] = self

    def end(self, status: str) -> None:
        self.info.status, self.info.end_time = status, int(time.time() * 1000)
        # MLflow calls a block failed that Ctrl-C or any `sys.exit` leaves. provtrack tells which.
        is_exit = status == "FAILED" and isinstance(sys.exception(), KeyboardInterrupt | SystemExit)
        self.attachment.close(None if is_exit else STATUSES[status])

    def log_params(self, params: Mapping[Any, Any]) -> None:
        """Record params with their types. As in MLflow, each keeps its first value."""
        with self._run() as run:
            for key, value in params.items():
                with warn_on_error(f"The param {key!r}"):
                    self._log_param(run, str(key), value)

    def log_metrics(
        self, metrics: Mapping[str, Any], step: int | None, time_ms: float | None
    ) -> None:
        numbers = {}
        for key, value in metrics.items():
            with warn_on_error(f"The metric {key!r}"):
                numbers[key] = _as_number(value)
        with self._run() as run:
            log_each(run, numbers, integer_step(step or 0), time=_seconds(time_ms))

    def log_image(self, key: str, image: object, step: int | None) -> None:
        with self._run() as run:
            run.log_image(key, image, integer_step(step or 0))

    def set_tags(self, tags: Mapping[Any, Any]) -> None:
        """Record tags as `key=value`, in place of earlier ones with those keys."""
        changed = {}
        for key, value in tags.items():
            with warn_on_error(f"The tag {key!r}"):
                if self.tags.get(str(key)) != str(value):
                    changed[str(key)] = str(value)
                    self._apply_system_tag(str(key), str(value))
        replaced = _labels({key: self.tags[key] for key in changed.keys() & self.tags})
        self.tags |= changed
        self._retag(_labels(changed), replaced)

    def delete_tag(self, key: str) -> None:
        if key not in self.tags:
            raise LookupError(f"The run has no tag {key!r}.")
        self._retag([], _labels({key: self.tags.pop(key)}))

    def log_artifact(self, path: Any, folder: Any, *, copy: bool | None = None) -> None:
        """Record a file or directory, under the path that it has among MLflow's artifacts."""
        name = posixpath.join(folder or "", os.path.basename(os.path.abspath(path)))
        self._save(path, name, copy, "file")

    def log_artifacts(
        self, path: Any, folder: Any, *, copy: bool | None = None, kind: str = "file"
    ) -> None:
        """Record what a directory holds: as one artifact `folder`, or else each entry as one."""
        if posixpath.normpath(folder or "") != ".":
            self._save(path, folder, copy, kind)
            return
        for entry in sorted(Path(path).iterdir()):
            with warn_on_error(f"The artifact {entry}"):
                self._save(entry, entry.name, copy, kind)

    def find_artifact(self, name: str) -> Path | None:
        """Return the last file that was recorded under this name, if there is one."""
        with contextlib.suppress(provtrack.NotFoundError):
            return self._view().artifact_path(posixpath.normpath(name)) if self.id else None
        return None

    def data(self, *, with_metrics: bool = True) -> RunData:
        points = []
        if self.id and with_metrics:
            points = [row for row in self._view().metrics().to_pylist() if row["context"] is None]
        points.sort(key=lambda row: (row["step"], row["time"], row["value"]))
        latest = {row["name"]: row["value"] for row in points}
        return RunData(latest, dict(self.params), dict(self.tags))

    def _log_param(self, run: provtrack.Run, key: str, value: object) -> None:
        text = str(value)
        if key not in self.params:
            try:
                run.log_param(key, value)
            except provtrack.ProvtrackError:
                run.log_param(key, text)  # MLflow takes whatever has a `str`
            self.params[key] = text
        elif self.params[key] != text:
            warn_once(
                f"param {key}",
                f"The param {key!r} was logged again with another value, which MLflow refuses. "
                "It keeps its first. Log what changes as a metric or a tag.",
            )

    def _apply_system_tag(self, key: str, value: str) -> None:
        if key == NAME_TAG:
            self.info.run_name = value
            if self.id:
                self._view().rename(value)
        elif key == NOTE_TAG and value:
            with self._run() as run:
                run.log({"description": value})
        elif key == PARENT_TAG:
            warn_unsupported("A parent that is set after the start", "Pass it to start_run.")

    def _retag(self, add: list[str], remove: list[str]) -> None:
        if not self.id or not (add or remove):
            return
        view = self._view()
        try:
            view.tag(*add, remove=remove)
        except provtrack.ProvtrackError:
            view.tag(remove=remove)
            for label in add:
                with warn_on_error(f"The tag {label.partition('=')[0]!r}"):
                    view.tag(label)

    def _save(self, path: Any, name: Any, copy: bool | None, kind: str) -> None:
        with self._run() as run:
            run.log_artifact(path, name=posixpath.normpath(name), kind=kind, copy=copy)

    def _view(self) -> provtrack.RunView:
        if self.is_open:
            self.attachment.run.flush()
        return provtrack.open_store(self._store).run(self.id)

    def _reopening(self) -> dict[str, Any]:
        return {"run_id": self.id, "resume": "allow", "store": self._store}

    @contextlib.contextmanager
    def _run(self) -> Iterator[provtrack.Run]:
        """Give the run to log to. One that MLflow has ended is opened just for this."""
        if not self.is_open and self.info.status == "RUNNING":
            self.resume()
        if self.is_open:
            yield self.attachment.run
            return
        experiment = experiment_name(self.info.experiment_id)
        run = provtrack.start_run(experiment, activate=False, **self._reopening())
        try:
            run.rewind(None)
            yield run
        finally:
            run.end(STATUSES[self.info.status])


def _attach(experiment: str, **options: Any) -> Attachment:
    """Find or start the run for an MLflow run. No run holds two of them."""
    source = "nested mlflow" if options.get("parent") else "mlflow"
    in_command = attach_to_command(source, {"experiment": experiment, **options})
    if in_command is not None:
        return in_command
    active = provtrack.active_run(strict=False)
    if active is not None and not options.get("parent") and "run_id" not in options:
        holder = RECORDS.get(active.id)
        if holder is None:
            return Attachment(active, is_owner=False)
        if not holder.attachment.is_owner:
            options["parent"] = active.id
    options["run_id"] = options.get("run_id") or next_trial_id()
    activate = active is None
    return Attachment(provtrack.start_run(experiment, activate=activate, **options), is_owner=True)


def _new_info(run_id: str, name: str, experiment: str, started_s: float) -> RunInfo:
    user = "unknown"
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    folder = os.path.abspath(os.path.join("mlartifacts", run_id))
    experiment_id = Experiment(experiment).experiment_id
    return RunInfo(run_id, name, experiment_id, user, folder, int(started_s * 1000))


def _labels(tags: Mapping[str, str]) -> list[str]:
    return [
        f"{key}={value}" if value else key
        for key, value in tags.items()
        if key in _KEPT_SYSTEM_TAGS or not key.startswith("mlflow.")
    ]


def _as_number(value: Any) -> Any:
    """Return what MLflow would make a float of. A tensor stays one, so no GPU is waited for."""
    if isinstance(value, UnsupportedName):
        raise TypeError(f"It comes from {value!r}, which provtrack does not have.")
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return value.reshape(())
    return float(value.item() if hasattr(value, "item") else value)


def _seconds(time_ms: float | None) -> float | None:
    return None if time_ms is None else time_ms / 1000
