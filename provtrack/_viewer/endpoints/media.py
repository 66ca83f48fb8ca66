"""Texts, images and histograms, a frame at a time."""

import base64
from typing import Any

import numpy as np
import pyarrow as pa

from provtrack import NotFoundError
from provtrack._api.media import (
    KINDS,
    HistogramMap,
    Kind,
    RowGroups,
    is_console,
    map_of,
    read_frames,
)
from provtrack._api.series import Metric
from provtrack._api.text import short_repr
from provtrack._viewer.source import StoreSource

_MAX_CHARACTERS = 100_000


def media(source: StoreSource, run: str) -> list[dict[str, Any]]:
    return [
        {"kind": kind, "metric": metric, "count": rows.num_rows}
        for kind in KINDS
        for metric, rows in _series(source, run, kind).items()
        if not is_console(*metric)
    ]


def frames(source: StoreSource, run: str, kind: Kind, metric: Metric) -> dict[str, Any]:
    """Give the step of each frame, in the order of their indices."""
    return {"steps": _rows(source, run, kind, metric)["step"].to_numpy()}


def frame(source: StoreSource, run: str, kind: Kind, metric: Metric, index: int) -> dict[str, Any]:
    rows = _series(source, run, kind).get(metric)
    if rows is None or not 0 <= index < rows.num_rows:
        raise NotFoundError(f"Run {run} has no {kind} {index} of {short_repr(metric[0])}. Reload.")
    (row,) = rows.slice(index, 1).to_pylist()
    value, origin = row["value"], {"step": row["step"], "rank": row["rank"]}
    if kind == "image":
        return origin | {"png": base64.b64encode(value).decode(), "width": row["width"]}
    if kind == "histogram":
        left, right, count = np.reshape(value, (-1, 3)).T
        return origin | {"left": left, "right": right, "count": count}
    return origin | {"text": value[:_MAX_CHARACTERS], "length": len(value)}


def histogram_map(source: StoreSource, run: str, metric: Metric) -> HistogramMap:
    rows = _rows(source, run, "histogram", metric)
    return source.run(run).cached(("histogram map", metric), lambda: map_of(rows))


def _rows(source: StoreSource, run: str, kind: Kind, metric: Metric) -> pa.Table:
    rows = _series(source, run, kind).get(metric)
    if rows is None:
        raise NotFoundError(f"Run {run} has no {kind} named {short_repr(metric[0])}. Reload.")
    return rows


def _series(source: StoreSource, run: str, kind: Kind) -> RowGroups:
    snapshot = source.run(run)
    return snapshot.cached(kind, lambda: read_frames(snapshot.view, kind))
