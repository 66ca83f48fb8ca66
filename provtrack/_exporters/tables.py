"""Writes the metrics as Parquet, or as CSV that is safe to open in a spreadsheet."""

import codecs
import functools
import re
from collections.abc import Sequence
from datetime import datetime
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from provtrack._format.strict_json import json_number
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows

# What starts a formula, in its full-width forms too. A leading ' is doubled, so it can be undone.
_FORMULA = re.compile("['\t\r\n]|[\\s\0]*[-=+@\uff0d\uff1d\uff0b\uff20]")
_BATCH_ROWS = 20_000


def write_parquet(records: Sequence[RunRecord], file: BinaryIO) -> None:
    first = _metrics(records[0])
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for record in records[1:]:
            writer.write_table(_metrics(record))


def write_csv(records: Sequence[RunRecord], file: BinaryIO) -> None:
    tables = [_metrics(record) for record in records]
    # Excel needs a byte order mark to read UTF-8. Other readers trip on it, so ASCII has none.
    if not all(map(_is_ascii, tables)):
        file.write(codecs.BOM_UTF8)
    file.write(f"{','.join(tables[0].column_names)}\r\n".encode())
    for table in tables:
        for batch in table.to_batches(_BATCH_ROWS):
            columns = [map(_cell, column.to_pylist()) for column in batch.columns]
            lines = (f"{','.join(row)}\r\n" for row in zip(*columns, strict=True))
            file.write("".join(lines).encode())


def _metrics(record: RunRecord) -> pa.Table:
    table = read_rows(record, "metrics")
    return table.add_column(0, "run_id", pa.repeat(record.paths.id, table.num_rows))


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
