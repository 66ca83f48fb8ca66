"""The journal: a sequence of frames, each of which can be checked and read by itself.

    frame  = "\\x89PJ", format (u8), payload length (u32), payload, CRC-32 of all before it (u32)
    payload = any number of blocks; none in the frame that seals a segment
    block  = layout length (u32), body length (u32), layout (JSON), body (records)

A frame holds consecutive calls, so a segment cut anywhere still reads as a prefix of what was
logged. All integers are little-endian.
"""

import functools
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from provtrack._format.paths import FORMAT, newer_format

_MAGIC = b"\x89PJ"
_HEAD = struct.Struct("<3sBI")
_BLOCK = struct.Struct("<II")
_CRC = struct.Struct("<I")
# zlib drops the GIL for anything larger, and winning it back from a busy loop takes 5 ms a time.
_CRC_CHUNK_BYTES = 5 * 1024

Block = tuple[bytes, bytes]


def encode_frame(blocks: Iterable[Block]) -> bytes:
    payload = b"".join(
        [_BLOCK.pack(len(layout), len(body)) + layout + body for layout, body in blocks]
    )
    checked = _HEAD.pack(_MAGIC, FORMAT, len(payload)) + payload
    if len(checked) <= _CRC_CHUNK_BYTES:
        return checked + _CRC.pack(zlib.crc32(checked))
    crc, view = 0, memoryview(checked)
    for start in range(0, len(checked), _CRC_CHUNK_BYTES):
        crc = zlib.crc32(view[start : start + _CRC_CHUNK_BYTES], crc)
    return checked + _CRC.pack(crc)


def single_record_frame(layout: bytes, record: bytes) -> bytes:
    """Do what `encode_frame` does for one record, faster: all but the record is cached."""
    head, crc = _single_record_head(layout, len(record))
    return head + record + _CRC.pack(zlib.crc32(record, crc))


@functools.lru_cache(256)
def _single_record_head(layout: bytes, record_bytes: int) -> tuple[bytes, int]:
    head = _HEAD.pack(_MAGIC, FORMAT, _BLOCK.size + len(layout) + record_bytes)
    head += _BLOCK.pack(len(layout), record_bytes) + layout
    return head, zlib.crc32(head)


SEAL = encode_frame([])


@dataclass
class SegmentScan:
    """What could be read of a segment."""

    bodies: dict[bytes, list[memoryview]] = field(default_factory=dict)  # by layout
    sealed: bool = False
    bad_ranges: list[tuple[int, int]] = field(default_factory=list)  # start and end, in bytes


def scan(data: bytes, *, source: object) -> SegmentScan:
    """Collect every intact block by layout, finding the next frame after any damage."""
    result = SegmentScan()
    view = memoryview(data)
    position = intact_until = 0
    # Bytes that only look like frames must not make the scan quadratic.
    budget_bytes = 64 * len(data)
    while 0 <= position <= len(data) - len(SEAL) and budget_bytes > 0:
        magic, version, length = _HEAD.unpack_from(data, position)
        end = position + _HEAD.size + length
        if magic == _MAGIC and end + _CRC.size <= len(data):
            budget_bytes -= length
            if zlib.crc32(view[position:end]) == _CRC.unpack_from(data, end)[0]:
                if version > FORMAT:
                    raise newer_format(source, version)
                if position > intact_until:
                    result.bad_ranges.append((intact_until, position))
                try:
                    for layout, body in _blocks(view[position + _HEAD.size : end]):
                        result.bodies.setdefault(layout, []).append(body)
                except struct.error:
                    result.bad_ranges.append((position, end))
                result.sealed = length == 0
                position = intact_until = end + _CRC.size
                continue
        position = data.find(_MAGIC, position + 1)
    if intact_until < len(data):
        result.bad_ranges.append((intact_until, len(data)))
    return result


def _blocks(payload: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    position = 0
    while position < len(payload):
        layout_length, body_length = _BLOCK.unpack_from(payload, position)
        body = position + _BLOCK.size + layout_length
        position = body + body_length
        if position > len(payload):
            raise struct.error("the block runs past its frame")
        yield bytes(payload[body - layout_length : body]), payload[body:position]
