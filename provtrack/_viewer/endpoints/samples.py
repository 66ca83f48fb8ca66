"""The samples that hurt, the spikes of the loss, and the way from one to the other."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from provtrack import ProvtrackError
from provtrack._viewer.chunked_array import Array
from provtrack._viewer.endpoints.series import series
from provtrack._viewer.source import Snapshot, StoreSource
from provtrack._viewer.thinning import Line, by_x, thin

_TOP = 20
_SPIKES = 5
_WINDOW = 15
_MAX_SHOWN = 200
_MAX_BYTES_AT_ONCE = 4 << 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # as Python writes it: "007" is another id than 7


def outliers(source: StoreSource, run: str) -> dict[str, Any]:
    found = source.run(run)

    def read() -> dict[str, Any]:
        try:
            return {"rows": found.view.outliers(_TOP).to_pylist()}
        except ProvtrackError as error:
            return {"rows": [], "why_not": str(error)}

    return found.keep("outliers", read)


def spikes(source: StoreSource, run: str) -> dict[str, Any]:
    """The training loss, and the steps at which it stands furthest above its neighbours."""
    losses = [s for s in source.run(run).outline["series"] if "loss" in s["name"].lower()]
    if not losses:
        return {"metric": None, "steps": []}
    loss = max(losses, key=lambda each: (each["count"], each["name"] == "loss"))
    metric = loss["name"], loss["context"]
    found: dict[int, None] = {}
    for line in series(source, run, metric)["lines"]:
        y, is_finite = line["y"], np.isfinite(line["y"])
        found |= dict.fromkeys(line["x"][~is_finite][:1].tolist())  # where it diverged
        if is_finite.any():
            found |= dict.fromkeys(line["x"][is_finite][_peaks(y[is_finite])].tolist())
    return {"metric": metric, "steps": list(found)[:_SPIKES]}


def _peaks(y: Array) -> Array:
    """Local maxima, by how far they stand above the median around them, in units of its spread."""
    around = sliding_window_view(np.pad(y, _WINDOW, "reflect"), 2 * _WINDOW + 1)
    with np.errstate(all="ignore"):
        median = np.median(around, axis=1)
        spread = np.median(abs(around - median[:, None]), axis=1)
        score = (y - median) / (spread + np.median(spread) + 1e-12)
    is_peak = (y > around[:, _WINDOW - 1]) & (y >= around[:, _WINDOW + 1]) & (score > 0)
    is_peak[0] = False  # a falling curve begins at its highest
    return np.flatnonzero(is_peak)[np.argsort(-score[is_peak], kind="stable")][:_SPIKES]


def batch(source: StoreSource, run: str, step: int) -> dict[str, Any]:
    """A step's samples, worst first."""
    rows, name = _of_one_value(_samples(source.run(run), "step", step))
    # NaN is the worst, and a sample that has no value sorts last.
    value = pc.fill_null(rows["value"], -np.inf).to_numpy()
    order = np.argsort(-np.nan_to_num(value, nan=np.inf), kind="stable")[:_MAX_SHOWN]
    shown = rows.select(["sample", "value", "rank", "context"]).take(order)
    return {"name": name, "count": rows.num_rows, "rows": shown.to_pydict()}


def visits(source: StoreSource, run: str, sample: str) -> dict[str, Any]:
    """A sample's value at each step that saw it. An integer id comes as text, to stay exact."""
    found = source.run(run)
    is_integer = _INTEGER.fullmatch(sample) and -(2**63) <= int(sample) < 2**63
    rows = _samples(found, "sample", int(sample)) if is_integer else None
    if rows is None or rows.num_rows == 0:
        rows = _samples(found, "sample", sample)
    rows, name = _of_one_value(rows)
    line = Line(rows["step"].to_numpy(), rows["value"].to_numpy().astype(float))
    return {"name": name, **thin(by_x(line))}


def is_small(run: Snapshot) -> bool:
    """Whether its samples are read once and held, rather than filtered from disk each time."""
    return run.size_bytes <= _MAX_BYTES_AT_ONCE


def _samples(run: Snapshot, column: str, value: Any) -> pa.Table:
    if not is_small(run):
        return run.view.samples(**{column: value})
    rows = run.keep("samples", run.view.samples)
    return rows.filter(pc.equal(rows[column].cast(pa.string()), str(value)))


def _of_one_value(rows: pa.Table) -> tuple[pa.Table, str | None]:
    """The rows of the loss, else of the first value, else of the bare ids."""
    names = rows["name"].unique().drop_null().to_pylist()
    name = min(names, key=lambda n: (n.lower() != "loss", "loss" not in n.lower()), default=None)
    return (rows if name is None else rows.filter(pc.equal(rows["name"], name))), name
