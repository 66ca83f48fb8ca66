"""The values of imported points: parsing them from text, and converting them to Arrow tables.

Text is parsed as Python or JSON prints it, and is never evaluated.
"""

import ast
import contextlib
import itertools
import json
import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from provtrack._format.paths import WriterId
from provtrack._format.text import escape
from provtrack._storage.tables.schemas import SCHEMAS

_NAMES = {"nan": math.nan, "inf": math.inf}
_AS_JSON = {"True": "true", "False": "false", "None": "null", "nan": "NaN", "inf": "Infinity"}
_WORD = re.compile(rf"\b({'|'.join(_AS_JSON)})\b")
# NumPy and torch print their values inside a call of one of these.
_WRAPPER = re.compile(r"tensor|array|(u?int|float)[0-9]+|bool_?|str_")
_GRAD_FN = re.compile(r",\s+grad_fn=<[\w<>:]+>(?=\))")


class Array(NamedTuple):
    values: NDArray[Any]
    dtype: str


class Image(NamedTuple):
    png: bytes
    height: int
    width: int


class SystemStat(NamedTuple):
    value: float
    host: str | None
    device: str | None
    scope: str | None


Value = float | int | str | Array | Image | SystemStat
Point = tuple[int, int | None, int, Any]  # seq, step, time in microseconds, value
Series = dict[tuple[str, str | None], list[Point]]
TABLE_BY_TYPE: dict[type, str] = {
    float: "metrics",
    int: "metrics",
    bool: "metrics",
    str: "texts",
    Array: "arrays",
    Image: "images",
    SystemStat: "system",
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


def size_of(value: str | Array | Image | SystemStat) -> int:
    if isinstance(value, SystemStat):
        return 0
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
    if table == "system":
        return dict(zip(SystemStat._fields, zip(*values, strict=True), strict=True))
    flat = [array.values.ravel() for array in values]
    return {
        "value": [None if a.dtype == object else a.astype(np.float64) for a in flat],
        "int_value": [a.astype(np.int64) if a.dtype.kind in "biu" else None for a in flat],
        "text_value": [list(map(escape, a)) if a.dtype == object else None for a in flat],
        "shape": [list(array.values.shape) for array in values],
        "dtype": [array.dtype for array in values],
    }


def parse(text: str) -> Any:
    """Return the number, list or constant that the text spells, or else the text itself."""
    with contextlib.suppress(ValueError, RecursionError):
        has_strings = '"' in text or "'" in text
        return json.loads(text if has_strings else _WORD.sub(lambda m: _AS_JSON[m[0]], text))
    try:
        with warnings.catch_warnings(action="ignore"):
            return _literal(ast.parse(_GRAD_FN.sub("", text.strip()), mode="eval").body)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None):
            return node.value
        case ast.List() | ast.Tuple():
            return [_literal(item) for item in node.elts]
        case ast.Name() if node.id in _NAMES:
            return _NAMES[node.id]
        case ast.UnaryOp(op=ast.USub()):
            operand = _literal(node.operand)
            if isinstance(operand, int | float):
                return -operand
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[argument]):
            if _WRAPPER.fullmatch(name):
                return _literal(argument)
    raise ValueError("not a literal")


def as_value(parsed: Any) -> Value | None:
    """Convert a parsed value for `Draft.add`. A list that is no regular array becomes JSON."""
    if parsed is None or isinstance(parsed, int | float | str):
        return parsed
    array = as_array(parsed) if isinstance(parsed, list) else None
    return array or json.dumps(parsed, ensure_ascii=False)
