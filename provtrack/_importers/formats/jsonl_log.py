"""Reads JSON Lines metric logs, which have one object on each line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from provtrack._errors import BadValueError
from provtrack._format.decoding import as_text
from provtrack._importers.draft import ImportBatch
from provtrack._importers.table import SAMPLE_ROWS, LineNumbers, Row, Table, has_steps
from provtrack._importers.values import parse
from provtrack._recorder.calls import checks

# Strict JSON has to quote these.
_NOT_FINITE = ("NaN", "Infinity", "-Infinity", "nan", "inf", "-inf")
_SAMPLE_CHARACTERS = 1 << 20


def sample(path: Path) -> list[Row]:
    with open(path, "rb") as binary, as_text(binary) as file:
        lines = file.read(_SAMPLE_CHARACTERS).replace("\r", "\n").split("\n", SAMPLE_ROWS)
    records = enumerate(map(_parse_object, lines), 1)
    return [as_row(number, record) for number, record in records if record]


def is_log(path: Path) -> bool:
    return has_steps(name for row in sample(path) for name in row.cells)


def read(path: Path, batch: ImportBatch) -> None:
    with open(path, "rb") as binary, as_text(binary) as file:
        table = Table(path, batch)
        table.read(_rows(file, table))


def _rows(file: TextIO, table: Table) -> Iterator[Row]:
    bad, n_good = LineNumbers(), 0
    for number, line in enumerate(file, 1):
        if not line.strip(" \t\r\n\x1a]}"):  # The rows may be those of a list, which ends here.
            continue
        record = _parse_object(line)
        if record is not None:
            n_good += 1
            yield as_row(number, record)
        elif not line.endswith(("\n", "\r")) and n_good:
            table.cut_short(number)
        else:
            bad.add(number)
    if len(bad) > n_good:
        raise BadValueError(
            f"Line {bad.first[0]:,} is not a JSON object. Write one whole object on each line, as "
            "`jq -c '.[]'` does with a list."
        )
    if bad:
        table.warn(f"Lines that are not JSON objects are left out: {bad}.")


def as_row(line: int, record: dict[str, Any]) -> Row:
    cells = dict(flatten(record))
    if _quotes_numbers(cells):
        cells = {name: parse(v) if isinstance(v, str) else v for name, v in cells.items()}
    return Row(line, cells)


def _quotes_numbers(cells: dict[str, Any]) -> bool:
    """Return whether a row has its numbers in quotes, as when it was made from a CSV."""
    texts = {name: value for name, value in cells.items() if isinstance(value, str)}
    return len(texts) == len(cells) or has_steps(n for n in texts if texts[n].isdecimal())


def _parse_object(line: str) -> dict[str, Any] | None:
    try:
        record = json.loads(line.lstrip("\ufeff").rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def flatten(record: dict[str, Any], prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield the values that are not empty, with nested names joined by slashes."""
    checks.nesting(depth, prefix)
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}/", depth + 1)
        elif isinstance(value, str) and value in _NOT_FINITE:
            yield prefix + key, float(value)
        elif value is not None and value != "":
            yield prefix + key, value
