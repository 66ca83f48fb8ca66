"""The getters of prov4ml's third generation. They need pandas.

A run is given as a `RunView`, or as its `provenance.json`: loaded, or the path of that file or its
folder. prov4ml's own files can be read only after `provtrack import`. Activities and entities have
the names of provtrack's graph.
"""

import math
import os
from pathlib import Path
from typing import Any

import pandas as pd

import provtrack
from provtrack.integrations._calls import warn_ignored
from provtrack.integrations.prov4ml import _reading
from provtrack.integrations.prov4ml._names import SENSOR_KEYS, as_context
from provtrack.integrations.prov4ml._reading import Data, Series, as_document, as_view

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

_NUMBER_TYPES = {"xsd:double": float, "xsd:int": int, "xsd:long": int, "xsd:integer": int}
_ENTITY_TYPES = {"provml:Metric": "pt:MetricSeries", "provml:HyperParameter": "pt:Parameter"}


def get_metric(
    data: Data,
    name: str | None = None,
    context: Any = None,
    source: Any = None,
    *,
    rank: int | None = None,
) -> pd.DataFrame:
    """Return the `epoch`, `value` and `timestep` (ms) of the first series that fits.

    Args:
        data, context: The run, and the context to look in.
        name: A metric's key, or a name that `list_metrics` gives. Lists come back as strings.
            A key of `log_system_metrics` that had no sensor gives NaN.
        source: Ignored, with a warning.
        rank: Whose rows to give. The default is rank 0, else the lowest that logged the series.

    Raises:
        AttributeError: No series fits.
    """
    view = as_view(data)
    by_entity = _series_by_entity(view, context, source)
    for entity, series in by_entity.items():
        if name in (None, series.name, entity, *series.labels):
            return _reading.read_series(view, series, rank).rename(columns={"time": "timestep"})
    if name in SENSOR_KEYS and any(each.name == "cpu_usage_pct" for each in by_entity.values()):
        return get_metric(view, "cpu_usage_pct", context, rank=rank).assign(value=math.nan)
    raise _reading.NoMetricError(
        f"Run {view.id} has no metric {name!r}. Use one of {list(by_entity)[:20]}."
    )


def list_metrics(data: Data, context: Any = None, source: Any = None) -> pd.DataFrame:
    """Return the `label`, `context` and `source` (None) of each series, indexed by its name.

    Args:
        data, context, source: As for `get_metric`.
    """
    by_entity = _series_by_entity(as_view(data), context, source)
    index = pd.Index(list(by_entity), name="metric_entity")
    frame = pd.DataFrame(list(by_entity.values()), index, ["label", "context"])
    return frame.assign(source=None)


def list_metric_paths(
    data: Data, context: Any = None, source: Any = None, file_type: str | None = None
) -> dict[str, str]:
    """Return, for each series, the folder of Parquet files that holds it among others.

    Args:
        data, context, source: As for `get_metric`.
        file_type: Any but `"parquet"` finds nothing.
    """
    view = as_view(data)
    by_entity = _series_by_entity(view, context, source)
    if file_type not in (None, "parquet"):
        return {}
    metrics, texts = set(_reading.metric_series(view)), set(view.texts()["name"].to_pylist())
    folders = {}
    for entity, series in by_entity.items():
        if series in metrics:
            table = "metrics"
        elif series.name in texts:
            table = "texts"
        else:
            table = "arrays"
        folders[entity] = str(view.path / table)
    return folders


def list_activities(source: Data) -> list[str]:
    """Return the ids of the activities in a run's graph.

    Args:
        source: The run.
    """
    return list(as_document(source).get("activity", {}))


def list_entities(source: Data, entity_type: str | None = None) -> list[str]:
    """Return the ids of the entities in a run's graph.

    Args:
        source, entity_type: The run, and a type to keep, such as `provml:Metric`.
    """
    wanted = _ENTITY_TYPES.get(entity_type or "", entity_type)
    return [
        name
        for name, record in as_document(source).get("entity", {}).items()
        if wanted is None or wanted in _types(record)
    ]


def list_parameters(data: Data, name: str | None = None, unwrap: bool = True) -> dict[str, Any]:
    """Return the attributes of an activity or entity or, without a name, the run's params.

    Args:
        data, name: The run, and the id or label of the activity or entity.
        unwrap: Whether typed literals become plain values.
    """
    if name is None:
        return as_view(data).params
    document = as_document(data)
    records = document.get("activity", {}) | document.get("entity", {})
    labelled = (record for record in records.values() if record.get("prov:label") == name)
    record = records.get(name) or next(labelled, None)
    if record is None:
        raise KeyError(f"Nothing is named {name!r}. See list_activities and list_entities.")
    return {key: _unwrapped(value) if unwrap else value for key, value in record.items()}


def get_parameter(source: Data, name: str, param: str, unwrap: bool = True) -> Any:
    """Return an attribute of an activity or entity, else the run's param of that name, else None.

    Args:
        source, name, unwrap: The run, and the rest as for `list_parameters`.
        param: The attribute, with or without its prefix.
    """
    attributes = list_parameters(source, name, unwrap)
    for key, value in attributes.items():
        if param in (key, key.partition(":")[2]):
            return value
    return as_view(source).params.get(param)


def list_runs_in_proj(path: str | os.PathLike[str]) -> list[Path]:
    """Return the folders of a store's runs, oldest first.

    Args:
        path: The store.
    """
    return [view.path for view in reversed(provtrack.open_store(path).runs())]


def list_provjson_in_proj(path: str | os.PathLike[str]) -> list[Path]:
    """Return the path of each run's provenance.json, oldest first.

    Args:
        path: The store.
    """
    documents = (folder / "provenance.json" for folder in list_runs_in_proj(path))
    return [document for document in documents if document.exists()]


def _series_by_entity(view: provtrack.RunView, context: Any, source: Any) -> dict[str, Series]:
    warn_ignored("A prov4ml getter", {"source": source})
    return {
        f"{series.name}//{series.context}": series
        for series in _reading.all_series(view)
        if context is None or series.context == as_context(context)
    }


def _types(record: dict[str, Any]) -> list[Any]:
    types = _unwrapped(record.get("prov:type"))
    return types if isinstance(types, list) else [types]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return [_unwrapped(item) for item in value]
    if not (isinstance(value, dict) and "$" in value):
        return value
    convert = _NUMBER_TYPES.get(value.get("type", ""))
    return convert(value["$"]) if convert else value["$"]
