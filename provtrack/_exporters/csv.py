"""The metrics as CSV that is safe to open in a spreadsheet."""

import codecs
import functools
import re
from collections.abc import Sequence
from datetime import datetime
from typing import BinaryIO

import pyarrow as pa

from provtrack._api.run_view import RunView
from provtrack._exporters.parquet import metrics_of
from provtrack._format.strict_json import json_number

# What starts a formula, in its full-width forms too. A leading ' is doubled, so it can be undone.
_FORMULA = re.compile("['\t\r\n]|[\\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_BATCH_ROWS = 20_000


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    tables = [metrics_of(view) for view in views]
    # Excel needs the mark to read UTF-8; other readers trip on it, so ASCII goes without.
    if not all(map(_is_ascii, tables)):
        file.write(codecs.BOM_UTF8)
    file.write(f"{','.join(tables[0].column_names)}\r\n".encode())
    for batch in (batch for table in tables for batch in table.to_batches(_BATCH_ROWS)):
        columns = [map(_cell, column.to_pylist()) for column in batch.columns]
        file.write("".join(f"{','.join(row)}\r\n" for row in zip(*columns, strict=True)).encode())


def _is_ascii(table: pa.Table) -> bool:
    texts = [text for name in ("name", "context") for text in table[name].unique().to_pylist()]
    return all(text.isascii() for text in texts if text)


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    return str(json_number(value) if isinstance(value, float) else value)


@functools.lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    guard = "'" if _FORMULA.match(text) else ""
    return '"' + guard + text.replace('"', '""') + '"'
