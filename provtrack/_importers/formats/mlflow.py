"""Reads MLflow's stores: the `mlruns` folder, and the SQLite database."""

import contextlib
import functools
import json
import math
import shutil
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Artifact, EndStatus
from provtrack._format.paths import RUN_ID, stable_hex
from provtrack._importers.draft import Draft, ImportBatch, microseconds
from provtrack._importers.search import Search
from provtrack._importers.source import (
    LogSource,
    Snapshot,
    entries,
    read_yaml,
    sizes_under,
    snapshot_files,
)
from provtrack._probes.tree import file_state

Metric = tuple[str, float, int, int]  # name, value, step, time in milliseconds
_STATUSES: dict[str, EndStatus] = {"FINISHED": "finished", "FAILED": "failed"}
_LOCAL_SCHEMES = ("file:", "mlflow-artifacts:")
_USEFUL_TAGS = ("mlflow.source.name", "mlflow.source.git.commit", "mlflow.source.git.branch")
_STATUS_NAMES = {1: "RUNNING", 2: "SCHEDULED", 3: "FINISHED", 4: "FAILED", 5: "KILLED"}
_SQLITE_MAGIC = b"SQLite format 3\0"
_WAL_MODE = 2
_MAX_COPIES = 5
# SQL has no infinity, so MLflow writes the largest floats in its place.
_INFINITIES = {sys.float_info.max: math.inf, -sys.float_info.max: -math.inf}


def find(path: Path, search: Search) -> list[LogSource] | None:
    if path.is_dir():
        return _find_in_folder(path) if _is_run_folder(path) else None
    if _header(path).startswith(_SQLITE_MAGIC):
        return _find_in_database(path, search)
    return None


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


def _as_source(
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


def _find_artifacts(uri: str, owner_id: str, beside: Path) -> Path | None:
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


def _is_run_folder(folder: Path) -> bool:
    """Return whether a folder is a run's. A logged model's is alike, but begins with `m-`."""
    has_records = (folder / "metrics").is_dir() or (folder / "params").is_dir()
    return has_records and (folder / "meta.yaml").is_file() and not folder.name.startswith("m-")


def _find_in_folder(folder: Path) -> list[LogSource]:
    """Return the run in this folder, unless it has been deleted."""
    if b"lifecycle_stage: deleted" in (folder / "meta.yaml").read_bytes():
        return []

    def snapshot(run: MlflowRun) -> Snapshot:
        names = ("meta.yaml", "metrics", "params", "tags")
        return snapshot_files([folder / name for name in names], run.fingerprint())

    load = functools.partial(_load_run_folder, folder)
    return [
        _as_source(
            folder, load, snapshot, functools.partial(_read_metric_files, folder / "metrics")
        )
    ]


def _load_run_folder(folder: Path) -> MlflowRun:
    meta = read_yaml(folder / "meta.yaml")
    run_id = str(meta.get("run_id") or meta.get("run_uuid") or "")
    if not run_id:
        raise BadValueError(f"{folder / 'meta.yaml'} names no run_id. Restore it from a backup.")
    uri, status = str(meta.get("artifact_uri", "")), meta.get("status")
    artifacts: Path | None = folder / "artifacts"
    if not entries(folder / "artifacts"):
        artifacts = _find_artifacts(uri, run_id, folder.parent.parent.parent)
    return MlflowRun(
        id=run_id,
        name=str(meta.get("run_name") or meta.get("name") or ""),
        experiment=str(_meta(folder.parent).get("name") or folder.parent.name),
        user=str(meta.get("user_id") or ""),
        status=_STATUS_NAMES.get(status, "") if isinstance(status, int) else str(status),
        start_ms=meta.get("start_time"),
        end_ms=meta.get("end_time"),
        params=_values(folder / "params"),
        tags=_values(folder / "tags"),
        artifact_uri=uri,
        artifacts=artifacts,
        datasets=list(_datasets(folder)),
        models=_models(folder.parent / "models").get(run_id, []),
    )


def _models(folder: Path) -> dict[str, list[tuple[str, Path]]]:
    """Return the name and folder of each logged model, by the id of the run that made it."""
    return _models_as_of(folder, folder.stat().st_mtime_ns) if folder.is_dir() else {}


@functools.lru_cache(maxsize=1)  # Every run of an experiment asks for the same folder.
def _models_as_of(folder: Path, modified_ns: int) -> dict[str, list[tuple[str, Path]]]:
    models: dict[str, list[tuple[str, Path]]] = {}
    metas = [(_meta(path), path / "artifacts") for path in entries(folder)]
    for meta, files in sorted(metas, key=lambda pair: str(pair[0].get("creation_timestamp"))):
        if files.is_dir() and meta.get("lifecycle_stage") != "deleted":
            model = str(meta.get("name") or files.parent.name), files
            models.setdefault(str(meta.get("source_run_id")), []).append(model)
    return models


def _meta(folder: Path) -> dict[str, Any]:
    path = folder / "meta.yaml"
    return read_yaml(path) if path.is_file() else {}


def _keys(folder: Path) -> list[str]:
    """List the params, tags or metrics in a folder. Each is a file, and a slash makes a folder."""
    return [key for key in sizes_under(folder) if not Path(key).name.startswith(".")]


def _values(folder: Path) -> dict[str, str]:
    return {
        key: (folder / key).read_bytes().decode(errors="surrogateescape") for key in _keys(folder)
    }


def _datasets(folder: Path) -> Iterator[Dataset]:
    for use in map(_meta, entries(folder / "inputs")):
        dataset = _meta(folder.parent / "datasets" / Path(str(use.get("source_id"))).name)
        if dataset:
            context = (use.get("tags") or {}).get("mlflow.data.context")
            name, digest, source = (str(dataset.get(key)) for key in ("name", "digest", "source"))
            yield Dataset(name, digest, source, context and str(context))


def _is_whole(line: bytes, last_step: int) -> bool:
    """Return whether a line with no line end has its step, and that has lost no digits."""
    fields = line.split()
    return len(fields) > 2 and fields[2].isdigit() and int(fields[2]) >= last_step


def _read_metric_files(folder: Path, draft: Draft) -> Iterator[Metric]:
    """Yield the points of each metric. A line has the time, the value and, since 1.0, the step.

    `log_model` appends earlier points again. MLflow's databases keep one of each, and so does this.
    """
    for name in _keys(folder):
        seen: set[str] = set()
        last_step = 0
        with open(folder / name, "rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") and not _is_whole(line, last_step):
                    draft.cut_short(folder / name, f"line {number:,}")
                    break
                try:
                    time_ms, value, *rest = line.split()
                    metric = name, float(value), int(rest[0]) if rest else 0, int(time_ms)
                    last_step = metric[2]
                except ValueError:
                    draft.leave_out(f"damaged lines of metrics/{name}")
                    continue
                key = repr(metric[1:])  # This is text, since NaN is unequal to NaN.
                if key not in seen:
                    seen.add(key)
                    yield metric


def _header(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(20).ljust(20, b"\0")


def _find_in_database(path: Path, search: Search) -> list[LogSource]:
    """Return the runs that are not deleted, or none if the database is not MLflow's."""
    database = _Database(path, search)
    if not {"experiments", "runs", "metrics", "params", "tags"} <= database.tables:
        return []
    ids = database.rows(
        "select run_uuid from runs r join experiments e using (experiment_id) "
        "where 'deleted' not in (r.lifecycle_stage, e.lifecycle_stage) order by start_time, 1"
    )
    return [
        _as_source(
            path,
            functools.partial(database.load, run_id),
            database.snapshot,
            functools.partial(database.metrics, run_id),
        )
        for (run_id,) in list(ids)
    ]


class _Database:
    def __init__(self, path: Path, search: Search) -> None:
        self._path, real = path, path.resolve()
        self._logs = [real.with_name(real.name + suffix) for suffix in ("-wal", "-journal")]
        # SQLite makes files beside a database in WAL mode, even to read; and `immutable` would
        # miss the rows that are still in the log. So that is read from a copy.
        if _header(real)[18] == _WAL_MODE or any(log.exists() for log in self._logs):
            uri = self._copy(real, search.temporary_folder()).as_uri()
        else:
            uri = f"{real.as_uri()}?mode=ro"
        with self._explaining_errors():
            self._connection = sqlite3.connect(uri, uri=True, timeout=30)
        self._connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        search.stack.callback(self._connection.close)

    def _copy(self, path: Path, folder: Path) -> Path:
        """Copy the database and its logs. They fit together if the database did not change."""
        for _ in range(_MAX_COPIES):
            before = file_state(path.stat())
            shutil.copyfile(path, folder / path.name)
            for log in self._logs:
                (folder / log.name).unlink(missing_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(log, folder / log.name)
            if file_state(path.stat()) == before:
                return folder / path.name
        raise BadValueError(f"{path} keeps changing. Import it when its writer is less busy.")

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise BadValueError(
                f"{self._path} cannot be read: {error}. If it is damaged, try `.recover` in "
                "sqlite3; if it is from before MLflow 1.2, run `mlflow db upgrade` on a copy."
            ) from None

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        with self._explaining_errors():
            yield from self._connection.execute(query, values)

    @functools.cached_property
    def tables(self) -> set[str]:
        return {name for (name,) in self.rows("select name from sqlite_master")}

    @functools.cached_property
    def _inputs(self) -> list[Artifact]:
        return snapshot_files([self._path, *self._logs]).inputs

    def snapshot(self, run: MlflowRun) -> Snapshot:
        query = "select count(*), max(timestamp) from metrics where run_uuid = ?"
        return Snapshot(
            self._inputs, stable_hex(32, run.fingerprint(), list(self.rows(query, run.id)))
        )

    def load(self, run_id: str) -> MlflowRun:
        def pairs(table: str) -> dict[str, str]:
            query = f"select key, coalesce(value, '') from {table} where run_uuid = ? order by 1"
            return dict(self.rows(query, run_id))

        rows = self.rows(
            "select r.name, e.name, user_id, status, start_time, end_time, artifact_uri "
            "from runs r join experiments e using (experiment_id) where run_uuid = ?",
            run_id,
        )
        with self._explaining_errors():
            [(name, experiment, user, status, start_ms, end_ms, uri)] = rows
        run = MlflowRun(
            *(run_id, name, experiment, user, status, start_ms, end_ms),
            params=pairs("params"),
            tags=pairs("tags"),
            artifact_uri=uri or "",
            artifacts=_find_artifacts(uri or "", run_id, self._path.parent),
        )
        if "datasets" in self.tables:
            query = (
                "select d.name, digest, dataset_source, t.value from inputs i "
                "join datasets d on dataset_uuid = source_id left join input_tags t "
                "on t.input_uuid = i.input_uuid and t.name = 'mlflow.data.context' "
                "where destination_id = ? order by 1, 2"
            )
            run.datasets = [Dataset(*row) for row in self.rows(query, run_id)]
        if "logged_models" in self.tables:
            query = (
                "select model_id, name, artifact_location from logged_models where "
                "source_run_id = ? and lifecycle_stage != 'deleted' order by creation_timestamp_ms"
            )
            for model_id, name, location in self.rows(query, run_id):
                folder = _find_artifacts(location, model_id, self._path.parent)
                if folder is not None:
                    run.models.append((name, folder))
        return run

    def metrics(self, run_id: str, _: object) -> Iterator[Metric]:
        query = (
            "select key, cast(value as real), is_nan, cast(step as integer), "
            "cast(timestamp as integer) from metrics where run_uuid = ? order by timestamp, rowid"
        )
        for name, value, is_nan, step, time_ms in self.rows(query, run_id):
            yield name, math.nan if is_nan else _INFINITIES.get(value, value), step, time_ms
