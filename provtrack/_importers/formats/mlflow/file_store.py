"""Reads MLflow's file store, which has a folder for each run: `mlruns/<experiment>/<run>/`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft
from provtrack._importers.formats.mlflow.run import (
    Dataset,
    Metric,
    MlflowRun,
    as_source,
    find_artifacts,
)
from provtrack._importers.source import (
    LogSource,
    Snapshot,
    entries,
    read_yaml,
    sizes_under,
    snapshot_files,
)

_STATUSES = {1: "RUNNING", 2: "SCHEDULED", 3: "FINISHED", 4: "FAILED", 5: "KILLED"}


def is_run(folder: Path) -> bool:
    """Return whether a folder is a run's. A logged model's is alike, but begins with `m-`."""
    has_records = (folder / "metrics").is_dir() or (folder / "params").is_dir()
    return has_records and (folder / "meta.yaml").is_file() and not folder.name.startswith("m-")


def find(folder: Path) -> list[LogSource]:
    """Return the run in this folder, unless it has been deleted."""
    if b"lifecycle_stage: deleted" in (folder / "meta.yaml").read_bytes():
        return []

    def snapshot(run: MlflowRun) -> Snapshot:
        names = ("meta.yaml", "metrics", "params", "tags")
        return snapshot_files([folder / name for name in names], run.fingerprint())

    load = functools.partial(_load, folder)
    return [as_source(folder, load, snapshot, functools.partial(_metrics, folder / "metrics"))]


def _load(folder: Path) -> MlflowRun:
    meta = read_yaml(folder / "meta.yaml")
    run_id = str(meta.get("run_id") or meta.get("run_uuid") or "")
    if not run_id:
        raise BadValueError(f"{folder / 'meta.yaml'} names no run_id. Restore it from a backup.")
    uri, status = str(meta.get("artifact_uri", "")), meta.get("status")
    artifacts: Path | None = folder / "artifacts"
    if not entries(folder / "artifacts"):
        artifacts = find_artifacts(uri, run_id, folder.parent.parent.parent)
    return MlflowRun(
        id=run_id,
        name=str(meta.get("run_name") or meta.get("name") or ""),
        experiment=str(_meta(folder.parent).get("name") or folder.parent.name),
        user=str(meta.get("user_id") or ""),
        status=_STATUSES.get(status, "") if isinstance(status, int) else str(status),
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


def _metrics(folder: Path, draft: Draft) -> Iterator[Metric]:
    """Yield the points of each metric. A line has the time, the value and, since 1.0, the step.

    `log_model` appends earlier points again. MLflow's databases keep one of each, and so does this.
    """
    for name in _keys(folder):
        seen: set[str] = set()
        with open(folder / name, "rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    draft.cut_short(folder / name, f"line {number:,}")
                    break
                try:
                    time_ms, value, *rest = line.split()
                    metric = name, float(value), int(rest[0]) if rest else 0, int(time_ms)
                except ValueError:
                    draft.leave_out(f"damaged lines of metrics/{name}")
                    continue
                key = repr(metric[1:])  # This is text, since NaN is unequal to NaN.
                if key not in seen:
                    seen.add(key)
                    yield metric
