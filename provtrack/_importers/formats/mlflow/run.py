"""Turns an MLflow run into a draft, whichever kind of store it is in."""

import contextlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Artifact, EndStatus
from provtrack._format.paths import RUN_ID, stable_hex
from provtrack._importers.draft import Draft, ImportBatch, microseconds
from provtrack._importers.source import LogSource, Snapshot, entries, sizes_under

Metric = tuple[str, float, int, int]  # name, value, step, time in milliseconds
_STATUSES: dict[str, EndStatus] = {"FINISHED": "finished", "FAILED": "failed"}
_LOCAL_SCHEMES = ("file:", "mlflow-artifacts:")
_USEFUL_TAGS = ("mlflow.source.name", "mlflow.source.git.commit", "mlflow.source.git.branch")


@dataclass
class Dataset:
    """An input. Its repr is part of stored fingerprints, so these names must not change."""

    name: str
    digest: str
    source: str
    context: str | None


@dataclass
class MlflowRun:
    id: str
    name: str | None
    experiment: str
    user: str | None
    status: str
    start_ms: Any
    end_ms: Any
    params: dict[str, str]
    tags: dict[str, str]
    artifact_uri: str
    artifacts: Path | None
    datasets: list[Dataset] = field(default_factory=list)
    models: list[tuple[str, Path]] = field(default_factory=list)

    def fingerprint(self) -> str:
        """Hash all but the metrics, leaving out whatever changes when the store is moved."""
        folders = [self.artifacts, *(path for _, path in self.models)]
        sizes = [sizes_under(folder) for folder in folders if folder]
        fields = self.id, self.name, self.experiment, self.status, self.end_ms, self.datasets
        return stable_hex(32, fields, sorted(self.params.items()), sorted(self.tags.items()), sizes)


def as_source(
    path: Path,
    load: Callable[[], MlflowRun],
    snapshot: Callable[[MlflowRun], Snapshot],
    metrics: Callable[[Draft], Iterable[Metric]],
) -> LogSource:
    def read(batch: ImportBatch) -> None:
        draft = batch.new_draft()
        _fill_draft(load(), draft)
        for name, value, step, time_ms in metrics(draft):
            draft.add(name, value, step, time_ms * 1000)

    return LogSource(path, lambda: snapshot(load()), read)


def _fill_draft(run: MlflowRun, draft: Draft) -> None:
    draft.run_id, tags = _run_id(run.id), run.tags
    draft.identity_keys.add(run.id)
    draft.name = run.name or tags.get("mlflow.runName") or run.id
    draft.experiment, draft.user = run.experiment, run.user or tags.get("mlflow.user")
    if tags.get("mlflow.parentRunId"):
        draft.parent = _run_id(tags["mlflow.parentRunId"])
    draft.status = _STATUSES.get(run.status, "interrupted")
    if run.status in ("RUNNING", "SCHEDULED"):
        draft.warn("MLflow has no end for this run, so it shows as interrupted until it has one.")
    draft.started_us, draft.ended_us = _time(run.start_ms), _time(run.end_ms)
    draft.params = dict(run.params)
    draft.tags = [
        f"{key}={value}" if value else key
        for key, value in sorted(tags.items())
        if key in _USEFUL_TAGS or not key.startswith("mlflow.")
    ]
    if tags.get("mlflow.note.content"):
        draft.add("description", tags["mlflow.note.content"], None, draft.started_us)
    for dataset in run.datasets:
        event = Artifact(role="input", name=dataset.name, kind="dataset", context=dataset.context)
        update = {"path": _uri(dataset.source), "metadata": {"mlflow_digest": dataset.digest}}
        draft.artifacts.append((0, event.model_copy(update=update), None))
    for path in entries(run.artifacts) if run.artifacts else []:
        draft.add_output(path, path.name)
    for name, path in run.models:
        draft.add_output(path, name, "model")
    if run.artifacts is None and "://" in run.artifact_uri.removeprefix("file://"):
        event = Artifact(role="output", name="artifacts", kind="file", path=run.artifact_uri)
        draft.artifacts.append((0, event, None))
        draft.warn("Its artifacts are not on this disk, so only their address is recorded.")


def _run_id(mlflow_id: str) -> str:
    run_id = f"mlflow-{mlflow_id}"
    if not RUN_ID.fullmatch(run_id):
        raise BadValueError(
            f"{short_repr(mlflow_id)} is not an MLflow run id. The store is damaged."
        )
    return run_id


def _time(milliseconds: object) -> int | None:
    return microseconds(milliseconds / 1000) if isinstance(milliseconds, int) else None


def _uri(source: str) -> str | None:
    with contextlib.suppress(ValueError, AttributeError):
        described = json.loads(source)
        uri = described.get("uri") or described.get("url")
        if isinstance(uri, str):
            return uri
    return None


def find_artifacts(uri: str, owner_id: str, beside: Path) -> Path | None:
    """Find an artifact folder near the store, which may have moved, or else where it was.

    Only a folder named for its owner counts, so that a store cannot point at just any files.
    """
    path = Path(unquote(uri.partition(":")[2]) if uri.startswith(_LOCAL_SCHEMES) else uri)
    if ".." in path.parts or path.parts[-2:] != (owner_id, "artifacts"):
        return None
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts) - 1)]
    roots = beside, beside / "mlartifacts"
    places = [root / tail for tail in tails for root in roots] + [beside / path]
    return next((place for place in places if place.is_dir()), None)
