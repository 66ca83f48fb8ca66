"""The kinds of value that an imported point can have, and their conversion to Arrow tables."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from provtrack._format.paths import WriterId
from provtrack._format.text import escape
from provtrack._storage.tables.schemas import SCHEMAS


class Array(NamedTuple):
    values: NDArray[Any]
    dtype: str


class Image(NamedTuple):
    png: bytes
    height: int
    width: int


Value = float | int | str | Array | Image
Point = tuple[int, int | None, int, Any]  # seq, step, time in microseconds, value
Series = dict[tuple[str, str | None], list[Point]]
TABLE_BY_TYPE: dict[type, str] = {
    float: "metrics",
    int: "metrics",
    bool: "metrics",
    str: "texts",
    Array: "arrays",
    Image: "images",
}


def as_array(items: list[Any]) -> Array | None:
    """Convert nested lists, or return None unless they are a regular block of numbers or text."""
    try:
        cells = np.array(items, object)
        kinds = set(map(type, cells.flat))
        if kinds == {str}:
            return Array(cells, "str")
        for dtype, fits in (("bool", {bool}), ("int64", {int})):
            if kinds == fits:
                return Array(cells.astype(dtype), dtype)
        if kinds <= {bool, int, float}:
            return Array(cells.astype("float64"), "float64")
    except (ValueError, OverflowError, RuntimeError):
        pass
    return None


def size_of(value: str | Array | Image) -> int:
    if isinstance(value, str):
        return len(value)
    return len(value.png) if isinstance(value, Image) else 16 * value.values.size


def to_table(table: str, series: Series, writer: WriterId) -> pa.Table:
    points = list(itertools.chain.from_iterable(series.values()))
    series_index = np.repeat(np.arange(len(series)), list(map(len, series.values())))
    names = [escape(name) for name, _ in series]
    contexts = [None if context is None else escape(context) for _, context in series]
    columns = {
        "name": pa.array(names, pa.string()).take(series_index),
        "context": pa.array(contexts, pa.string()).take(series_index),
        "seq": [point[0] for point in points],
        "step": [point[1] for point in points],
        "time": [point[2] for point in points],
        "rank": np.full(len(points), writer.rank, np.int32),
        "writer": pa.repeat(str(writer), len(points)),
        "generation": np.full(len(points), writer.generation, np.int32),
        **_value_columns(table, [point[3] for point in points]),
    }
    return pa.Table.from_pydict(columns, SCHEMAS[table])


def _value_columns(table: str, values: list[Any]) -> dict[str, Any]:
    if table == "metrics":
        exact = [None if type(value) is float else int(value) for value in values]
        return {"value": np.array(values, np.float64), "int_value": exact}
    if table == "texts":
        return {"value": list(map(escape, values))}
    if table == "images":
        return dict(zip(("value", "height", "width"), zip(*values, strict=True), strict=True))
    flat = [array.values.ravel() for array in values]
    return {
        "value": [None if a.dtype == object else a.astype(np.float64) for a in flat],
        "int_value": [a.astype(np.int64) if a.dtype.kind in "biu" else None for a in flat],
        "text_value": [list(map(escape, a)) if a.dtype == object else None for a in flat],
        "shape": [list(array.values.shape) for array in values],
        "dtype": [array.dtype for array in values],
    }
