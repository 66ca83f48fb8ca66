"""The samples that hurt, the spikes of the loss, and the way from one to the other."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack import ProvtrackError
from provtrack._api.series import Spikes, line_by_step
from provtrack._viewer.source import Snapshot, StoreSource

_TOP = 20
_MAX_SHOWN = 200
_MAX_BYTES_AT_ONCE = 4 << 20
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # as Python writes it: "007" is another id than 7


def outliers(source: StoreSource, run: str) -> dict[str, Any]:
    snapshot = source.run(run)

    def read() -> dict[str, Any]:
        try:
            return {"rows": snapshot.view.outliers(_TOP).to_pylist()}
        except ProvtrackError as error:
            return {"rows": [], "why_not": str(error)}

    return snapshot.cached("outliers", read)


def spikes(source: StoreSource, run: str) -> Spikes:
    return source.run(run).series.loss_spikes()


def batch(source: StoreSource, run: str, step: int) -> dict[str, Any]:
    """Give a step's samples, worst first."""
    rows, name = _of_one_value(_samples(source.run(run), "step", step))
    # NaN is the worst, and a sample that has no value sorts last.
    value = pc.fill_null(rows["value"], -np.inf).to_numpy()
    order = np.argsort(-np.nan_to_num(value, nan=np.inf), kind="stable")[:_MAX_SHOWN]
    shown = rows.select(["sample", "value", "rank", "context"]).take(order)
    return {"name": name, "count": rows.num_rows, "rows": shown.to_pydict()}


def visits(source: StoreSource, run: str, sample: str) -> dict[str, Any]:
    """Give a sample's value at each step. An integer id comes as text, to stay exact."""
    snapshot = source.run(run)
    is_integer = _INTEGER.fullmatch(sample) and -(2**63) <= int(sample) < 2**63
    rows = _samples(snapshot, "sample", int(sample)) if is_integer else None
    if rows is None or rows.num_rows == 0:
        rows = _samples(snapshot, "sample", sample)
    rows, name = _of_one_value(rows)
    return {"name": name, **vars(line_by_step(rows))}


def is_small(run: Snapshot) -> bool:
    """Tell whether the run's samples are read once and held, and not filtered from disk."""
    return run.size_bytes <= _MAX_BYTES_AT_ONCE


def _samples(run: Snapshot, column: str, value: Any) -> pa.Table:
    if not is_small(run):
        return run.view.samples(**{column: value})
    rows = run.cached("samples", run.view.samples)
    return rows.filter(pc.equal(rows[column].cast(pa.string()), str(value)))


def _of_one_value(rows: pa.Table) -> tuple[pa.Table, str | None]:
    """Keep the rows of the loss, else of the first value, else of the bare ids."""
    names = rows["name"].unique().drop_null().to_pylist()
    name = min(names, key=lambda n: (n.lower() != "loss", "loss" not in n.lower()), default=None)
    return (rows if name is None else rows.filter(pc.equal(rows["name"], name))), name
