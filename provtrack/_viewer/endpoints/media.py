"""Texts, images and histograms, a frame index a time; and the console's log."""

import base64
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack import NotFoundError
from provtrack._api.series import Metric, RowGroups
from provtrack._api.text import short_repr
from provtrack._viewer.source import Snapshot, StoreSource

Kind = Literal["image", "histogram", "text"]
_KINDS: tuple[Kind, ...] = ("image", "histogram", "text")
_CONSOLE = [("stdout", "console"), ("stderr", "console")]
_MAX_CHARACTERS = 100_000
_MAX_LINES = 5_000
_MAX_LINE_LENGTH = 2_000


def media(source: StoreSource, run: str) -> list[dict[str, Any]]:
    snapshot = source.run(run)
    return [
        {"kind": kind, "metric": metric, "count": rows.num_rows}
        for kind in _KINDS
        for metric, rows in _frames(snapshot, kind).items()
        if kind != "text" or metric not in _CONSOLE
    ]


def frame(source: StoreSource, run: str, kind: Kind, metric: Metric, index: int) -> dict[str, Any]:
    rows = _frames(source.run(run), kind).get(metric)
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


def log(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the last lines, each as its stream, rank and text."""
    texts = _frames(source.run(run), "text")
    streams = [texts[key] for key in _CONSOLE if key in texts]
    lines: list[tuple[str, int, str]] = []
    if streams:
        rows = pa.concat_tables(streams).sort_by([("time", "ascending"), ("seq", "ascending")])
        last = rows.slice(max(rows.num_rows - _MAX_LINES - 1, 0))
        for index in reversed(range(last.num_rows)):
            stream, rank, text = (last[key][index].as_py() for key in ("name", "rank", "value"))
            last_lines = text.split("\n")[-_MAX_LINES - 1 :]
            lines += [(stream, rank, _cut(line)) for line in reversed(last_lines)]
            if len(lines) > _MAX_LINES:
                break
    return {"lines": lines[:_MAX_LINES][::-1], "is_cut": len(lines) > _MAX_LINES}


def _cut(line: str) -> str:
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}…"


def _frames(run: Snapshot, kind: Kind) -> RowGroups:
    def read() -> RowGroups:
        readers = {"image": run.view.images, "text": run.view.texts, "histogram": run.view.arrays}
        rows = readers[kind]()
        if kind == "histogram":
            rows = rows.filter(pc.equal(rows["dtype"], "histogram"))
        return RowGroups(rows.sort_by("step"), "name", "context")

    return run.cached(kind, read)
