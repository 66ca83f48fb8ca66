"""Writes and reads one Parquet file of a run, so that Arrow never decodes a damaged byte.

Parquet's own checksums leave out page headers and the footer, and one changed byte there turns
into wrong values with no error. So one footer key holds further CRCs, as eight hex digits each:
first the footer's, taken with those digits as zeros, and then one for each row group.
"""

import contextlib
import functools
import hashlib
import io
import itertools
import os
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from provtrack._errors import StoreError
from provtrack._format import packs
from provtrack._format.atomic import write_atomically
from provtrack._format.paths import FORMAT, newer_format
from provtrack._format.sharing import make_folder
from provtrack._storage.tables.columns import codes, empty_table, repeated_label, run_starts
from provtrack._storage.tables.schemas import SCHEMAS
from provtrack._storage.tables.stats import SeriesStats, decode_stats, encode_stats, series_stats

STATS_KEY = b"provtrack.series"
# A long series gets row groups of its own, so that reading it skips the others.
_ROW_GROUP_ROWS = 8192
# With more series than this, the footer would outweigh the points.
_MAX_SERIES_IN_FOOTER = 2000
# A larger file that is read by name has only its footer and those row groups checked.
_ALWAYS_CHECKED_BYTES = 1 << 20
_UNREADABLE = (OSError, ValueError, pa.ArrowException)
FORMAT_KEY = b"provtrack.format"
CRC_KEY = b"provtrack.crc"
_MAGIC = b"PAR1"
_CRC_DIGITS = 8
_TRAILER_BYTES = 8  # the footer's length, and the magic
# In Thrift a key's value follows it as a field header, a varint length and the bytes.
_THRIFT_VALUE = re.compile(rb"\x18[\x80-\xff]{0,4}[\x00-\x7f]([0-9a-f]+)")


def write_table(path: Path, name: str, table: pa.Table) -> str:
    """Publish a table that is grouped by series, and return the file's SHA-256."""
    starts = run_starts(codes(table["name"]))
    metadata = {FORMAT_KEY: b"%d" % FORMAT}
    if name == "metrics" and len(starts) <= _MAX_SERIES_IN_FOOTER:
        metadata[STATS_KEY] = encode_stats(series_stats(table))
    _, first_in_band = np.unique(starts // _ROW_GROUP_ROWS, return_index=True)
    bounds = [*starts[first_in_band].tolist(), table.num_rows]
    metadata[CRC_KEY] = _blank_crcs(len(bounds) - 1)

    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        store_schema=False,
        write_page_checksum=True,
        write_statistics=[c for c in ("name", "context", "step") if c in table.column_names],
        **_encodings(table.schema),
    ) as writer:
        for start, end in itertools.pairwise(bounds):
            writer.write_table(table.slice(start, end - start), row_group_size=end - start)
        writer.add_key_value_metadata(metadata)
    data = bytearray(sink.getvalue())
    _fill_in_crcs(data)
    make_folder(path.parent)
    write_atomically(path, data)
    return hashlib.sha256(data).hexdigest()


def _encodings(schema: pa.Schema) -> dict[str, object]:
    labels, encodings = [], {}
    for column in schema:
        is_list = pa.types.is_list(column.type)
        kind = column.type.value_type if is_list else column.type
        leaf = f"{column.name}.list.element" if is_list else column.name
        if pa.types.is_floating(kind):
            encodings[leaf] = "BYTE_STREAM_SPLIT"
        elif pa.types.is_string(kind) or pa.types.is_dictionary(kind) or pa.types.is_int32(kind):
            labels.append(leaf)
        elif not pa.types.is_binary(kind):
            encodings[leaf] = "DELTA_BINARY_PACKED"
    return {"use_dictionary": labels, "column_encoding": encodings}


def read_table(
    path: Path,
    name: str,
    *,
    names: Sequence[str],
    columns: list[str],
    sha256: str | None,
    report: Callable[[str], None],
) -> pa.Table:
    """Read each intact row group that may hold one of `names`. Damage is reported, not raised."""
    schema = _schema_of(name, tuple(columns))
    parts = []
    try:
        # Opened by Python, which takes any name, and never mapped into memory.
        with packs.open_file(path) as stream:
            file, indices = _open_checked(stream, path, names, sha256, report)
        if indices and not names:
            with contextlib.suppress(*_UNREADABLE):  # or else the damage is looked for below
                return _as(schema, file.read_row_groups(indices, columns, use_threads=False))
        for index in indices:
            try:
                parts.append(_as(schema, _read_row_group(file, index, columns)))
            except _UNREADABLE:
                report(f"is damaged in row group {index}")
    except StoreError:
        raise
    except FileNotFoundError:
        report("is missing")
    except _UNREADABLE:
        report("cannot be read as Parquet")
    return pa.concat_tables(parts) if parts else empty_table(schema)


@functools.cache
def _schema_of(name: str, columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema([SCHEMAS[name].field(column) for column in columns])


def _as(schema: pa.Schema, rows: pa.Table) -> pa.Table:
    """Cast only if a type differs, since a cast takes as long as reading a short file."""
    if rows.schema.types == schema.types:
        return pa.Table.from_arrays(rows.columns, schema=schema)
    return rows.cast(schema)


def _read_row_group(file: pq.ParquetFile, index: int, columns: list[str]) -> pa.Table:
    """Read a row group. If all its rows have one name, repeating that is faster than decoding."""
    group = file.metadata.row_group(index)
    names = group.column(0).statistics
    has_range = names is not None and names.has_min_max and not names.null_count
    has_one_name = has_range and names.min_raw == names.max_raw
    if not has_one_name or columns[0] != "name" or len(columns) == 1:
        return file.read_row_group(index, columns, use_threads=False)
    name = repeated_label(names.min_raw.decode(), group.num_rows)
    rows = file.read_row_group(index, columns[1:], use_threads=False)
    return rows.add_column(0, "name", name)


def _open_checked(
    stream: BinaryIO,
    path: Path,
    names: Sequence[str],
    sha256: str | None,
    report: Callable[[str], None],
) -> tuple[pq.ParquetFile, list[int]]:
    """Load the file into memory, and list the wanted row groups that match a checksum."""
    is_read_whole = not names or stream.seek(0, os.SEEK_END) <= _ALWAYS_CHECKED_BYTES
    footer = None if is_read_whole else _intact_footer(stream, source=path)
    if sha256 is not None and footer is None:
        stream.seek(0)
        data = stream.read()
        if hashlib.sha256(data).hexdigest() == sha256:
            file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
            metadata = file.metadata
            version = int((metadata.metadata or {}).get(FORMAT_KEY, FORMAT))
            if version > FORMAT:
                raise newer_format(path, version)
            return file, _wanted_row_groups(metadata, names)
        stream = io.BytesIO(data)
        footer = _intact_footer(stream, source=path)  # first, since a newer format is no damage
        report("does not match its digest")
    elif is_read_whole:
        footer = _intact_footer(stream, source=path)
    if footer is None:
        raise ValueError("the footer is damaged")

    stream.seek(0)
    head = stream.read(len(_MAGIC))
    stream.seek(-len(_MAGIC), os.SEEK_END)
    if head != _MAGIC or stream.read() != _MAGIC:
        report("is damaged at its start or its end")
    # The system gives memory only to the pages that are written.
    image, indices = np.empty(footer.data_bytes, np.uint8), []
    for index in _wanted_row_groups(footer.metadata, names):
        row_group = footer.row_group(stream, index)
        if row_group is None:
            report(f"is damaged in row group {index}")
            continue
        offset, data = row_group
        image[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
        indices.append(index)
    source = pa.BufferReader(pa.py_buffer(image))
    return pq.ParquetFile(source, metadata=footer.metadata, pre_buffer=False), indices


def _wanted_row_groups(metadata: pq.FileMetaData, names: Sequence[str]) -> list[int]:
    indices = range(metadata.num_row_groups)
    return [index for index in indices if not names or _may_hold(metadata.row_group(index), names)]


def _may_hold(row_group: pq.RowGroupMetaData, names: Sequence[str]) -> bool:
    statistics = row_group.column(0).statistics
    if statistics is None or not statistics.has_min_max:
        return True
    low, high = statistics.min_raw, statistics.max_raw
    return any(low <= name.encode() <= high for name in names)


def read_footer(path: Path) -> tuple[int, list[SeriesStats] | None]:
    """Return the number of rows and, if the footer has them, the statistics of each series."""
    metadata = read_metadata(path)
    if metadata is None:
        return 0, None
    return metadata.num_rows, decode_stats(metadata.metadata.get(STATS_KEY))


def count_rows(path: Path) -> int:
    metadata = read_metadata(path)
    return 0 if metadata is None else int(metadata.num_rows)


def read_metadata(path: Path) -> pq.FileMetaData | None:
    """Return the footer, or None if the file is missing or the footer is damaged."""
    try:
        with packs.open_file(path) as stream:
            footer = _intact_footer(stream, source=path)
    except StoreError:
        raise
    except _UNREADABLE:
        footer = None
    return None if footer is None else footer.metadata


def _blank_crcs(row_groups: int) -> bytes:
    """Return the zeros to write under `CRC_KEY`, which make room for `_fill_in_crcs`."""
    return b"0" * _CRC_DIGITS * (1 + row_groups)


def _fill_in_crcs(file: bytearray) -> None:
    """Replace the zeros under `CRC_KEY` with the checksums of the finished file."""
    start = len(file) - _TRAILER_BYTES - int.from_bytes(file[-8:-4], "little")
    metadata = _parse_footer(bytes(file[start:-_TRAILER_BYTES]))
    at, _ = _value_span(file, CRC_KEY)
    with memoryview(file) as view:
        for index in range(metadata.num_row_groups):
            first, last = _row_group_span(metadata, index)
            place = at + _CRC_DIGITS * (1 + index)
            view[place : place + _CRC_DIGITS] = _crc(view[first:last])
        view[at : at + _CRC_DIGITS] = _crc(view[start:-_TRAILER_BYTES])


@dataclass(frozen=True)
class _Footer:
    """A Parquet footer that matches its checksum."""

    metadata: pq.FileMetaData
    start: int  # its offset in the file
    crcs: bytes  # those of the row groups

    @property
    def data_bytes(self) -> int:
        """The offset at which the row groups ended when the file was written."""
        count = self.metadata.num_row_groups
        return _row_group_span(self.metadata, count - 1)[1] if count else len(_MAGIC)

    def row_group(self, stream: BinaryIO, index: int) -> tuple[int, bytes] | None:
        """Return a row group's offset as written and its bytes, or None if they are damaged."""
        first, last = _row_group_span(self.metadata, index)
        # Bytes that were inserted or taken out move what follows them, and the footer too.
        for offset in dict.fromkeys((first, first + self.start - self.data_bytes)):
            if 0 <= offset <= offset + last - first <= self.start:
                stream.seek(offset)
                data = stream.read(last - first)
                if _crc(data) == self.crcs[_CRC_DIGITS * index : _CRC_DIGITS * (index + 1)]:
                    return first, data
        return None


def _intact_footer(stream: BinaryIO, *, source: object) -> _Footer | None:
    """Read the footer, or return None if it is damaged. A newer format raises `StoreError`."""
    footer = _footer_before(stream, stream.seek(0, os.SEEK_END), source)
    if footer is None:  # something may have been appended
        stream.seek(0)
        footer = _footer_before(stream, stream.read().rfind(_MAGIC) + len(_MAGIC), source)
    return footer


def _footer_before(stream: BinaryIO, end: int, source: object) -> _Footer | None:
    stream.seek(max(end - _TRAILER_BYTES, 0))
    length = int.from_bytes(stream.read(4), "little")
    start = end - _TRAILER_BYTES - length
    if start < 0:
        return None
    stream.seek(start)
    footer = stream.read(length)
    first, last = _value_span(footer, FORMAT_KEY)
    version = footer[first:last]
    is_newer = version.isdigit() and len(version) < 10 and int(version) > FORMAT
    # One changed digit is damage, and shows as such when the right one mends the checksum.
    if is_newer and not _is_intact(footer[:first] + b"%d" % FORMAT + footer[last:]):
        raise newer_format(source, int(version))
    if not _is_intact(footer):
        return None
    first, last = _value_span(footer, CRC_KEY)
    return _Footer(_parse_footer(footer), start, footer[first + _CRC_DIGITS : last])


def _is_intact(footer: bytes) -> bool:
    at, _ = _value_span(footer, CRC_KEY)
    end = at + _CRC_DIGITS
    return _crc(footer[:at] + _blank_crcs(0) + footer[end:]) == footer[at:end]


def _value_span(data: bytes | bytearray, key: bytes) -> tuple[int, int]:
    # The last match counts, since a series may be named like the key, and names come earlier.
    at = data.rfind(key + b"\x18")
    match = _THRIFT_VALUE.match(data, at + len(key)) if at >= 0 else None
    return match.span(1) if match else (0, 0)


def _parse_footer(footer: bytes) -> pq.FileMetaData:
    alone = _MAGIC + footer + len(footer).to_bytes(4, "little") + _MAGIC
    return pq.read_metadata(pa.BufferReader(alone))


def _row_group_span(metadata: pq.FileMetaData, index: int) -> tuple[int, int]:
    group = metadata.row_group(index)
    first, last = group.column(0), group.column(group.num_columns - 1)
    return _offset(first), _offset(last) + last.total_compressed_size


def _offset(column: pq.ColumnChunkMetaData) -> int:
    return int(column.dictionary_page_offset or column.data_page_offset)


def _crc(data: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(data)
