"""Converts the columns of a selection of runs to an Arrow table."""

from typing import Any

import pyarrow as pa

from provtrack._analysis.query.run_row import FIELDS, as_text
from provtrack._analysis.query.selection import Columns
from provtrack._storage.tables.schemas import TIME

_ARROW_TYPES = {
    "VARCHAR": pa.string(),
    "VARCHAR[]": pa.list_(pa.string()),
    "TIMESTAMPTZ": TIME,
    "DOUBLE": pa.float64(),
    "BIGINT": pa.int64(),
}
FIELD_TYPES = {name: _ARROW_TYPES[kind] for name, kind in FIELDS.items()}


def as_table(columns: Columns) -> pa.Table:
    """Make a table, in which a column whose values share no type holds them as text."""
    return pa.table(
        {name: _array(values, FIELD_TYPES.get(name)) for name, values in columns.items()}
    )


def _array(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    kinds = {type(value) for value in values if value is not None}
    if kind is not None or (len(kinds) < 2 and dict not in kinds) or kinds == {int, float}:
        try:
            return pa.array(values, kind)
        except (pa.ArrowException, OverflowError):
            pass
    return pa.array([None if value is None else as_text(value) for value in values], pa.string())
