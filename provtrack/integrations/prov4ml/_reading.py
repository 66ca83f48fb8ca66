"""Finds a run for the getters, and reads its series in prov4ml's form."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

import provtrack
from provtrack.integrations.prov4ml._names import STORE_PARAM, context_spellings

Data = dict[str, Any] | str | os.PathLike[str] | provtrack.RunView


class NoRunError(provtrack.ProvtrackError, LookupError):
    """The document or path is not that of a run which can be found."""


class NoMetricError(provtrack.ProvtrackError, AttributeError):
    """The run has no such metric. This is an AttributeError, because prov4ml raises one."""


class Series(NamedTuple):
    name: str
    context: str | None

    @property
    def labels(self) -> list[str]:
        """The names that prov4ml may give the series, such as `Loss_Context.TRAINING`."""
        return [f"{self.name}_{spelling}" for spelling in context_spellings(self.context)]


def as_view(data: Data) -> provtrack.RunView:
    if isinstance(data, provtrack.RunView):
        return data
    if isinstance(data, dict):
        return _view_of_document(data)
    path = Path(data).absolute()
    for folder in (path, path.parent):
        if folder.parent.name == "runs" and (folder.parent.parent / "store.json").exists():
            return provtrack.open_store(folder.parent.parent).run(folder.name)
    return _view_of_document(as_document(path))


def as_document(data: Data) -> dict[str, Any]:
    if isinstance(data, dict):
        return data
    if isinstance(data, provtrack.RunView):
        return dict(json.loads(data.prov().serialize() or ""))
    path = Path(data)
    try:
        file = path / "provenance.json" if path.is_dir() else path
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise NoRunError(
            f"Cannot read {path} as a PROV-JSON document: {error}. Pass a run's provenance.json, "
            'or the run: provtrack.open_store(provenance_save_dir).run("latest").'
        ) from None


def metric_series(view: provtrack.RunView) -> list[Series]:
    return [Series(entry["name"], entry["context"]) for entry in view.describe()["series"]]


def all_series(view: provtrack.RunView) -> list[Series]:
    """List the series of metrics, arrays and texts, all of which are metrics to prov4ml."""
    series = metric_series(view)
    for table in (view.arrays(), view.texts()):
        pairs = table.group_by(["name", "context"], use_threads=False).aggregate([])
        series += [Series(**pair) for pair in pairs.to_pylist()]
    return list(dict.fromkeys(series))


def read_series(view: provtrack.RunView, series: Series, rank: int | None) -> pd.DataFrame:
    """Return `epoch`, `value` and `time` in Unix milliseconds, in logging order.

    A list is given as a string. The default rank is the lowest that logged the series.
    """
    tables = [view.arrays(series.name), view.texts(series.name)]
    if series in metric_series(view):
        tables.append(view.metrics(series.name))
    rows = [row for table in tables for row in _rows(table) if row["context"] == series.context]
    if rank is None:
        rank = min((row["rank"] for row in rows), default=0)
    rows = [row for row in rows if row["rank"] == rank]
    rows.sort(key=lambda row: (row["attempt"], row["seq"]))
    return pd.DataFrame(
        [(row["step"], _value(row), row["ms"]) for row in rows], columns=["epoch", "value", "time"]
    )


def _rows(table: pa.Table) -> list[dict[str, Any]]:
    ms = table["time"].cast(pa.timestamp("ms", "UTC"), safe=False).cast(pa.int64())
    return list(table.drop_columns("time").append_column("ms", ms).to_pylist())


def _value(row: dict[str, Any]) -> Any:
    if "shape" not in row:
        return row["value"] if row.get("int_value") is None else row["int_value"]
    items = row["text_value"] or row["int_value"] or row["value"] or []
    array = np.array(items, bool if row["dtype"] == "bool" else object)
    return str(array.reshape(row["shape"]).tolist())


def _view_of_document(document: dict[str, Any]) -> provtrack.RunView:
    activities = document.get("activity", {}).values()
    runs = [record for record in activities if "pt:status" in record and "pt:runId" in record]
    if not runs:
        raise NoRunError(
            "This is not the provenance.json of a provtrack run. If prov4ml wrote it, bring it "
            "in with `provtrack import PATH`, and pass the run that this makes."
        )
    run_id = runs[0]["pt:runId"]
    recorded_stores = [
        record["prov:value"]
        for record in document.get("entity", {}).values()
        if record.get("prov:label") == STORE_PARAM and "prov:value" in record
    ]
    # A store that was moved is often in the working directory, under its old name.
    moved_stores = [Path(store).name for store in recorded_stores]
    for store in [*recorded_stores, None, *moved_stores]:
        with contextlib.suppress(provtrack.ProvtrackError):
            view = provtrack.open_store(store).run(run_id)
            if view.id == run_id:
                return view
    searched = " or ".join([*recorded_stores, "the default store"])
    raise NoRunError(
        f"The tables of run {run_id} are not in {searched}. Pass the path of its provenance.json "
        "instead of the loaded document, or set PROVTRACK_STORE."
    )
