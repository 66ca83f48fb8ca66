"""JSON Lines metric logs: an object a line."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from provtrack._errors import BadValueError
from provtrack._importers import rows
from provtrack._importers.literals import parse
from provtrack._importers.rows import Lines, Row, Table
from provtrack._importers.source import NewDraft
from provtrack._importers.text_files import open_text
from provtrack._recorder.calls import checks

FORMAT = "jsonl"
SUFFIXES = (".jsonl", ".ndjson")
# Strict JSON has to quote these.
_NOT_FINITE = ("NaN", "Infinity", "-Infinity", "nan", "inf", "-inf")
_LINES_LOOKED_AT = 20


def is_log(path: Path) -> bool:
    with open_text(path) as file:
        objects = map(_object, itertools.islice(file, _LINES_LOOKED_AT))
        return rows.has_steps(name for each in objects for name in each or ())


def read(path: Path, new_draft: NewDraft) -> None:
    with open_text(path) as file:
        table = Table(path, new_draft)
        table.read(_rows(file, table))


def _rows(file: TextIO, table: Table) -> Iterator[Row]:
    bad, n_good = Lines(), 0
    for number, line in enumerate(file, 1):
        if not line.strip(" \t\r\n\x1a"):
            continue
        if (found := _object(line)) is not None:
            n_good += 1
            cells = dict(_leaves(found, "", 1))
            if _quotes_numbers(cells):
                cells = {name: parse(v) if isinstance(v, str) else v for name, v in cells.items()}
            yield Row(number, cells)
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


def _quotes_numbers(cells: dict[str, Any]) -> bool:
    """As when it was made from a CSV."""
    texts = {name: value for name, value in cells.items() if isinstance(value, str)}
    return len(texts) == len(cells) or rows.has_steps(n for n in texts if texts[n].isdecimal())


def _object(line: str) -> dict[str, Any] | None:
    try:
        found = json.loads(line.lstrip("\ufeff").rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def _leaves(found: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    checks.nesting(depth, prefix)
    for key, value in found.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}/", depth + 1)
        elif isinstance(value, str) and value in _NOT_FINITE:
            yield prefix + key, float(value)
        elif value is not None and value != "":
            yield prefix + key, value
