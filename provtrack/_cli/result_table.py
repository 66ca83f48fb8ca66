"""Prints the result of a query, whatever its columns, as a table or as JSON."""

import base64
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa

from provtrack._api import formatting
from provtrack._cli import as_json as strict_json
from provtrack._cli.screen import Cell, Column, Screen, Styled

_BATCH_ROWS = 10_000
_TEXT_ROOM = 12
_MAX_ITEMS = 8
_NULL = Styled("NULL", "dim")


def print_result(table: pa.Table, *, as_json: bool, limit: int) -> None:
    """Print `limit` rows from the two ends of the table, or all for 0. JSON is always whole."""
    names = _distinct(table.column_names)
    if as_json:
        strict_json.print_list(dict(zip(names, row, strict=True)) for row in _rows(table))
        return

    screen, notes, total = Screen(), {}, table.num_rows
    if total == 0:
        screen.line("No rows.")
        return
    if 0 < limit < total:
        tail = limit // 2
        table = pa.concat_tables([table.slice(0, limit - tail), table.slice(total - tail)])
        left_out = formatting.count(total - limit, "more row")
        notes[limit - tail] = f"{screen.ellipsis} {left_out}; `--limit 0` shows all"
    columns = [_column(screen, *column) for column in zip(names, table.columns, strict=True)]
    screen.table(columns, indent=0, notes=notes)


def _distinct(names: Sequence[str]) -> list[str]:
    """Number the names that repeat, as after a join, since a JSON object can hold only one."""
    result: list[str] = []
    for name in names:
        unique, number = name, 0
        while unique in result or (number and unique in names):
            number += 1
            unique = f"{name}_{number}"
        result.append(unique)
    return result


def _rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    for batch in table.to_batches(_BATCH_ROWS):
        columns = ([_json_value(value) for value in _values(column)] for column in batch.columns)
        yield from zip(*columns, strict=True)


def _values(column: pa.Array | pa.ChunkedArray) -> list[object]:
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):  # Python's dates cannot hold every year.
        return [_value(scalar) for scalar in column]


def _value(scalar: pa.Scalar) -> object:
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        return getattr(scalar, "value", None)


def _json_value(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).isoformat(timespec="microseconds")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, pa.MonthDayNano):
        return (value.months * 30 + value.days) * 86_400 + value.nanoseconds / 1e9
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    return str(value)


def _column(screen: Screen, name: str, values: pa.ChunkedArray) -> Column:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    is_number = any(is_kind(values.type) for is_kind in kinds)
    cells = [_cell(screen, value) for value in _values(values)]
    return Column(name, cells, right=is_number, least=None if is_number else _TEXT_ROOM)


def _cell(screen: Screen, value: object) -> Cell:
    if value is None:
        return _NULL
    return Styled('""', "dim") if value == "" else screen.digests(_text(value))


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | float):
        return formatting.number(value)
    if isinstance(value, datetime):
        return formatting.timestamp(value) if value.tzinfo else str(value)
    if isinstance(value, bytes):
        return f"<{formatting.size(len(value))}>"
    if isinstance(value, pa.MonthDayNano | timedelta):
        return f"{_text(_json_value(value))}s"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_text, value[:_MAX_ITEMS]))
        more = len(value) - _MAX_ITEMS
        return f"[{items} and {more:,} more]" if more > 0 else f"[{items}]"
    return _text(_json_value(value))
