"""Reads TensorBoard's event files, which hold checksummed records, each a protocol buffer."""

import functools
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, message, message_factory

# The fields that are read, by number. `*` is repeated. Text is taken as bytes, which never fail.
_MESSAGES = {
    "Event": "1 double wall_time, 2 int64 step, 4 bytes graph, 5 Summary summary, 7 Log session",
    "Log": "1 int32 status",
    "Summary": "1 *Value value",
    "Value": "1 bytes tag, 2 float simple_value, 4 Image image, 5 Histogram histo, 6 bytes audio, "
    "8 Tensor tensor, 9 Metadata metadata",
    "Image": "4 bytes encoded",
    "Histogram": "1 double min, 2 double max, 6 *double limit, 7 *double count",
    "Metadata": "1 Plugin plugin",
    "Plugin": "1 bytes name, 2 bytes content",
    "Tensor": "1 int32 dtype, 2 Shape shape, 4 bytes content, 5 *float floats, 6 *double doubles, "
    "7 *int32 ints, 8 *bytes strings, 10 *int64 longs, 11 *bool bools, 13 *int32 halves",
    "Shape": "2 *Dimension dimension",
    "Dimension": "1 int64 size",
    "HParams": "3 SessionStart start, 4 Log end",
    "SessionStart": "1 *HParam hparam",
    "HParam": "1 bytes name, 2 Scalar value",
    "Scalar": "2 double number, 3 bytes text, 4 bool flag",
}
_HEADER = struct.Struct("<QI")


@functools.cache
def message_classes() -> dict[str, Any]:
    """Build the classes, outside the default pool that TensorBoard's and TensorFlow's are in."""
    file: Any = descriptor_pb2.FileDescriptorProto(name="provtrack_tfevents.proto")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for number, kind, field_name in map(str.split, fields.split(",")):
            label = "LABEL_REPEATED" if kind.startswith("*") else "LABEL_OPTIONAL"
            kind = kind.removeprefix("*")
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=field_name, number=int(number), label=label, **typed)
    return dict(message_factory.GetMessages([file]))


@functools.lru_cache(maxsize=1024)
def _length_crc(length: int) -> int:
    return _masked_crc(length.to_bytes(8, "little"))


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_events(
    path: Path, *, cut_at: Callable[[int], None], damaged_at: Callable[[int], None]
) -> Iterator[Any]:
    """Yield every intact event. The callbacks are given an offset in bytes."""
    parse = message_classes()["Event"].FromString
    with open(path, "rb") as file:
        size, offset = os.fstat(file.fileno()).st_size, 0
        while offset < size:
            header = file.read(_HEADER.size)
            length, crc = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            end = offset + _HEADER.size + length + 4
            if end > size or crc != _length_crc(length):
                cut_at(offset)
                return
            data = file.read(length)
            try:
                is_intact = int.from_bytes(file.read(4), "little") == _masked_crc(data)
                event = parse(data) if is_intact else None
            except message.DecodeError:
                event = None
            if event is None:
                damaged_at(offset)
            else:
                yield event
            offset = end


def decode(data: bytes) -> str:
    """Decode one of the text fields, which are read as bytes."""
    return data.decode(errors="surrogateescape")
