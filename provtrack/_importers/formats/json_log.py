"""Reads a JSON list of rows, which is the whole file or the value of `history` or `log_history`."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from provtrack._errors import BadValueError
from provtrack._format.decoding import as_text
from provtrack._importers.draft import ImportBatch
from provtrack._importers.formats.jsonl_log import as_row
from provtrack._importers.sniffing import head_text
from provtrack._importers.table import Row, Table, has_steps

_START = re.compile(r'\A\s*\[\s*(?=\{)|\A\s*\{.*?"(log_)?history"\s*:\s*\[\s*(?=\{)', re.DOTALL)
_SEPARATOR = re.compile(r"\s*,?\s*")


def sample(path: Path) -> list[Row]:
    return list(_rows(head_text(path), lambda _: None))


def is_log(path: Path) -> bool:
    return has_steps(name for row in sample(path) for name in row.cells)


def read(path: Path, batch: ImportBatch) -> None:
    with open(path, "rb") as binary, as_text(binary) as file:
        text = file.read()
    table = Table(path, batch)
    table.read(_rows(text, table.cut_short))


def _rows(text: str, cut_short: Callable[[int], None]) -> Iterator[Row]:
    """Decode one row at a time, so that the start of a file gives the rows that it has."""
    start = _START.match(text)
    if start is None:
        raise BadValueError('It is not a JSON list of rows, such as [{"step": 1, "loss": 0.5}].')
    decoder, position = json.JSONDecoder(), start.end()
    line = 1 + text.count("\n", 0, position)
    while not text.startswith("]", position):
        try:
            record, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            cut_short(line)
            return
        if not isinstance(record, dict):
            raise BadValueError(f"Line {line:,} is not a JSON object. Mend it.")
        yield as_row(line, record)
        separator = _SEPARATOR.match(text, end)
        end = separator.end() if separator else end
        line += text.count("\n", position, end)
        position = end
