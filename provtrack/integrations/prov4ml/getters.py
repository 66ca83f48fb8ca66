"""The getters of prov4ml's third generation.

`data` and `source` are a run's loaded provenance.json, the path of that file or its folder, or a
`RunView`. Activities and entities have the names of provtrack's graph.
"""

import os
from pathlib import Path
from typing import Any

import pandas as pd

import provtrack
from provtrack.integrations._calls import left_out
from provtrack.integrations.prov4ml._names import as_context
from provtrack.integrations.prov4ml._reading import (
    Data,
    NoMetricError,
    Series,
    all_series,
    as_document,
    as_view,
    read,
)

__all__ = [
    "get_metric",
    "get_parameter",
    "list_activities",
    "list_entities",
    "list_metric_paths",
    "list_metrics",
    "list_parameters",
    "list_provjson_in_proj",
    "list_runs_in_proj",
]

_NUMBERS = {"xsd:double": float, "xsd:int": int, "xsd:long": int, "xsd:integer": int}
_TYPES = {"provml:Metric": "pt:MetricSeries", "provml:HyperParameter": "pt:Parameter"}


def get_metric(
    data: Data,
    name: str | None = None,
    context: Any = None,
    source: Any = None,
    *,
    rank: int | None = None,
) -> pd.DataFrame:
    """Rank 0's `epoch`, `value` and `timestep` (ms), of the first series that fits.

    `name` is a metric's key, or one of the names that `list_metrics` gives.
    """
    view = as_view(data)
    known = _series(view, context, source)
    for entity, series in known.items():
        if name in (None, series.name, entity, *series.labels):
            return read(view, series, rank).rename(columns={"time": "timestep"})
    raise NoMetricError(f"Run {view.id} has no metric {name!r}. Use one of {list(known)[:20]}.")


def list_metrics(data: Data, context: Any = None, source: Any = None) -> pd.DataFrame:
    known = _series(as_view(data), context, source)
    index = pd.Index(list(known), name="metric_entity")
    return pd.DataFrame(list(known.values()), index, ["label", "context"])


def list_metric_paths(
    data: Data, context: Any = None, source: Any = None, file_type: str | None = None
) -> dict[str, str]:
    """The folder of Parquet files that holds each series, among others."""
    view = as_view(data)
    numbers = {Series(each["name"], each["context"]) for each in view.describe()["series"]}
    texts = set(view.texts()["name"].to_pylist())
    return {
        entity: str(
            view.path
            / ("metrics" if each in numbers else "texts" if each.name in texts else "arrays")
        )
        for entity, each in _series(view, context, source).items()
        if file_type in (None, "parquet")
    }


def list_activities(source: Data) -> list[str]:
    return list(as_document(source).get("activity", {}))


def list_entities(source: Data, entity_type: str | None = None) -> list[str]:
    wanted = _TYPES.get(entity_type or "", entity_type)
    return [
        name
        for name, record in as_document(source).get("entity", {}).items()
        if wanted is None or wanted in _types(record)
    ]


def list_parameters(data: Data, name: str | None = None, unwrap: bool = True) -> dict[str, Any]:
    """The attributes of the activity or entity with that id or label; without one, the params."""
    if name is None:
        return as_view(data).params
    document = as_document(data)
    records = document.get("activity", {}) | document.get("entity", {})
    labelled = (each for each in records.values() if each.get("prov:label") == name)
    if (record := records.get(name) or next(labelled, None)) is None:
        raise KeyError(f"Nothing is named {name!r}. See list_activities and list_entities.")
    return {key: _unwrapped(value) if unwrap else value for key, value in record.items()}


def get_parameter(source: Data, name: str, param: str, unwrap: bool = True) -> Any:
    """An attribute, with or without its prefix; else the run's param of that name; else None."""
    attributes = list_parameters(source, name, unwrap)
    for key, value in attributes.items():
        if param in (key, key.partition(":")[2]):
            return value
    return as_view(source).params.get(param)


def list_runs_in_proj(path: str | os.PathLike[str]) -> list[Path]:
    """The folders of a store's runs, oldest first."""
    return [view.path for view in reversed(provtrack.open_store(path).runs())]


def list_provjson_in_proj(path: str | os.PathLike[str]) -> list[Path]:
    documents = (folder / "provenance.json" for folder in list_runs_in_proj(path))
    return [each for each in documents if each.exists()]


def _series(view: provtrack.RunView, context: Any, source: Any) -> dict[str, Series]:
    left_out("A prov4ml getter", {"source": source})
    return {
        f"{each.name}//{each.context}": each
        for each in all_series(view)
        if context is None or each.context == as_context(context)
    }


def _types(record: dict[str, Any]) -> list[Any]:
    types = _unwrapped(record.get("prov:type"))
    return types if isinstance(types, list) else [types]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrapped(each) for each in value]
    if not (isinstance(value, dict) and "$" in value):
        return value
    convert = _NUMBERS.get(value.get("type", ""))
    return convert(value["$"]) if convert else value["$"]
