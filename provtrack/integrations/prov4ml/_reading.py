"""What the getters share: finding a run, and its series in prov4ml's form."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

import provtrack
from provtrack.integrations.prov4ml._names import STORE_PARAM, spellings

Data = dict[str, Any] | str | os.PathLike[str] | provtrack.RunView


class NoRunError(provtrack.ProvtrackError, LookupError):
    """The document or path is not that of a run which can be found."""


class NoMetricError(provtrack.ProvtrackError, AttributeError):
    """An AttributeError, as prov4ml raises."""


class Series(NamedTuple):
    name: str
    context: str | None

    @property
    def labels(self) -> list[str]:
        return [f"{self.name}_{each}" for each in spellings(self.context)]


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
        return dict(json.loads((path / "provenance.json" if path.is_dir() else path).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise NoRunError(
            f"Cannot read {path} as a PROV-JSON document: {error}. Pass a run's provenance.json, "
            'or the run: provtrack.open_store(provenance_save_dir).run("latest").'
        ) from None


def all_series(view: provtrack.RunView) -> list[Series]:
    found = [Series(each["name"], each["context"]) for each in view.describe()["series"]]
    for table in (view.arrays(), view.texts()):
        pairs = table.group_by(["name", "context"], use_threads=False).aggregate([])
        found += [Series(**each) for each in pairs.to_pylist()]
    return list(dict.fromkeys(found))


def read(view: provtrack.RunView, series: Series, rank: int | None) -> pd.DataFrame:
    """`epoch`, `value` and `time` in Unix milliseconds, in logging order. Lists are strings.

    Without a rank, it is the lowest that logged the series.
    """
    tables = [view.arrays(series.name), view.texts(series.name)]
    if any((each["name"], each["context"]) == series for each in view.describe()["series"]):
        tables.append(view.metrics(series.name))
    rows = [row for table in tables for row in _rows(table) if row["context"] == series.context]
    rank = min((row["rank"] for row in rows), default=0) if rank is None else rank
    rows = sorted(
        (row for row in rows if row["rank"] == rank), key=lambda row: (row["attempt"], row["seq"])
    )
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
    runs = [
        each
        for each in document.get("activity", {}).values()
        if "pt:status" in each and "pt:runId" in each
    ]
    if not runs:
        raise NoRunError(
            "This is not the provenance.json of a provtrack run. If prov4ml wrote it, bring it "
            "in with `provtrack import PATH`, and pass the run that this makes."
        )
    run_id = runs[0]["pt:runId"]
    entities = document.get("entity", {}).values()
    told = [
        each["prov:value"]
        for each in entities
        if each.get("prov:label") == STORE_PARAM and "prov:value" in each
    ]
    # A store that was moved is often in the working directory, under its old name.
    for store in [*told, None, *(Path(each).name for each in told)]:
        with contextlib.suppress(provtrack.ProvtrackError):
            if (view := provtrack.open_store(store).run(run_id)).id == run_id:
                return view
    raise NoRunError(
        f"The tables of run {run_id} are not in {' or '.join([*told, 'the default store'])}. Pass "
        "the path of its provenance.json instead of the loaded document, or set PROVTRACK_STORE."
    )
