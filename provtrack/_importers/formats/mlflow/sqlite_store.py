"""Reads MLflow's SQLite store, without leaving a trace beside it."""

import contextlib
import functools
import math
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from provtrack._errors import BadValueError
from provtrack._format.events import Artifact
from provtrack._format.paths import stable_hex
from provtrack._importers.formats.mlflow.run import (
    Dataset,
    Metric,
    MlflowRun,
    as_source,
    find_artifacts,
)
from provtrack._importers.search import Search
from provtrack._importers.source import LogSource, Snapshot, snapshot_files
from provtrack._probes.tree import file_state

_MAGIC = b"SQLite format 3\0"
_WAL_MODE = 2
_MAX_COPIES = 5
# SQL has no infinity, so MLflow writes the largest floats in its place.
_INFINITIES = {sys.float_info.max: math.inf, -sys.float_info.max: -math.inf}


def is_database(path: Path) -> bool:
    return _header(path).startswith(_MAGIC)


def _header(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(20).ljust(20, b"\0")


def find(path: Path, search: Search) -> list[LogSource]:
    """Return the runs that are not deleted, or none if the database is not MLflow's."""
    database = _Database(path, search)
    if not {"experiments", "runs", "metrics", "params", "tags"} <= database.tables:
        return []
    ids = database.rows(
        "select run_uuid from runs r join experiments e using (experiment_id) "
        "where 'deleted' not in (r.lifecycle_stage, e.lifecycle_stage) order by start_time, 1"
    )
    return [
        as_source(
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
            artifacts=find_artifacts(uri or "", run_id, self._path.parent),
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
                folder = find_artifacts(location, model_id, self._path.parent)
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
