"""CRCs over a Parquet file's footer and row groups, so that Arrow never decodes a damaged byte.

Parquet's own checksums leave out page headers and the footer, and one changed byte there turns
into wrong values with no error. These are kept under one footer key, as eight hex digits each:
first the footer's, taken with those digits as zeros, and then one for each row group.
"""

import os
import re
import zlib
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from provtrack._format.paths import FORMAT, newer_format

FORMAT_KEY = b"provtrack.format"
CRC_KEY = b"provtrack.crc"
MAGIC = b"PAR1"
_DIGITS = 8
_TRAILER_BYTES = 8  # the footer's length, and the magic
# In Thrift a key's value follows it as a field header, a varint length and the bytes.
_VALUE = re.compile(rb"\x18[\x80-\xff]{0,4}[\x00-\x7f]([0-9a-f]+)")


def blank(row_groups: int) -> bytes:
    """Return the zeros to write under `CRC_KEY`, which make room for `fill_in`."""
    return b"0" * _DIGITS * (1 + row_groups)


def fill_in(file: bytearray) -> None:
    """Replace the zeros under `CRC_KEY` with the checksums of the finished file."""
    start = len(file) - _TRAILER_BYTES - int.from_bytes(file[-8:-4], "little")
    metadata = _parse_footer(bytes(file[start:-_TRAILER_BYTES]))
    at, _ = _value_span(file, CRC_KEY)
    with memoryview(file) as view:
        for index in range(metadata.num_row_groups):
            first, last = _row_group_span(metadata, index)
            place = at + _DIGITS * (1 + index)
            view[place : place + _DIGITS] = _crc(view[first:last])
        view[at : at + _DIGITS] = _crc(view[start:-_TRAILER_BYTES])


@dataclass(frozen=True)
class Footer:
    """A Parquet footer that matches its checksum."""

    metadata: pq.FileMetaData
    start: int  # its offset in the file
    crcs: bytes  # those of the row groups

    @property
    def data_bytes(self) -> int:
        """The offset at which the row groups ended when the file was written."""
        count = self.metadata.num_row_groups
        return _row_group_span(self.metadata, count - 1)[1] if count else len(MAGIC)

    def row_group(self, stream: BinaryIO, index: int) -> tuple[int, bytes] | None:
        """Return a row group's offset as written and its bytes, or None if they are damaged."""
        first, last = _row_group_span(self.metadata, index)
        # Bytes that were inserted or taken out move what follows them, and the footer too.
        for offset in dict.fromkeys((first, first + self.start - self.data_bytes)):
            if 0 <= offset <= offset + last - first <= self.start:
                stream.seek(offset)
                data = stream.read(last - first)
                if _crc(data) == self.crcs[_DIGITS * index : _DIGITS * (index + 1)]:
                    return first, data
        return None


def intact_footer(stream: BinaryIO, *, source: object) -> Footer | None:
    """Read the footer, or return None if it is damaged. A newer format raises `StoreError`."""
    footer = _footer_before(stream, stream.seek(0, os.SEEK_END), source)
    if footer is None:  # something may have been appended
        stream.seek(0)
        footer = _footer_before(stream, stream.read().rfind(MAGIC) + len(MAGIC), source)
    return footer


def _footer_before(stream: BinaryIO, end: int, source: object) -> Footer | None:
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
    return Footer(_parse_footer(footer), start, footer[first + _DIGITS : last])


def _is_intact(footer: bytes) -> bool:
    at, _ = _value_span(footer, CRC_KEY)
    return _crc(footer[:at] + blank(0) + footer[at + _DIGITS :]) == footer[at : at + _DIGITS]


def _value_span(data: bytes | bytearray, key: bytes) -> tuple[int, int]:
    # The last match counts, since a series may be named like the key, and names come earlier.
    at = data.rfind(key + b"\x18")
    match = _VALUE.match(data, at + len(key)) if at >= 0 else None
    return match.span(1) if match else (0, 0)


def _parse_footer(footer: bytes) -> pq.FileMetaData:
    alone = MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC
    return pq.read_metadata(pa.BufferReader(alone))


def _row_group_span(metadata: pq.FileMetaData, index: int) -> tuple[int, int]:
    group = metadata.row_group(index)
    first, last = group.column(0), group.column(group.num_columns - 1)
    return _offset(first), _offset(last) + last.total_compressed_size


def _offset(column: pq.ColumnChunkMetaData) -> int:
    return int(column.dictionary_page_offset or column.data_page_offset)


def _crc(data: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(data)
