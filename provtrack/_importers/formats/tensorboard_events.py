"""Decodes TensorBoard's event files: series of checksummed records, each a protocol buffer."""

import functools
import math
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from provtrack._importers.messages import message_classes
from provtrack._importers.values import Array
from provtrack._recorder.calls.checks import MAX_ARRAY_ELEMENTS

_SESSION_FAILED = 2
# For each type of tensor: its name, its NumPy layout, and the field that may list its elements.
_DTYPES = {
    1: ("float32", "<f4", "floats"),
    2: ("float64", "<f8", "doubles"),
    3: ("int32", "<i4", "ints"),
    4: ("uint8", "u1", "ints"),
    5: ("int16", "<i2", "ints"),
    6: ("int8", "i1", "ints"),
    9: ("int64", "<i8", "longs"),
    10: ("bool", "?", "bools"),
    14: ("bfloat16", "<u2", "halves"),
    19: ("float16", "<u2", "halves"),
}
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
    "7 *int32 ints, 8 *bytes strings, 10 *int64 longs, 11 *bool bools, 13 *int32 halves, "
    "16 *uint32 unsigned",
    "Shape": "2 *Dimension dimension",
    "Dimension": "1 int64 size",
    "HParams": "3 SessionStart start, 4 Log end",
    "SessionStart": "1 *HParam hparam",
    "HParam": "1 bytes name, 2 Scalar value",
    "Scalar": "2 double number, 3 bytes text, 4 bool flag",
}
_HEADER = struct.Struct("<QI")


def starts_with_events(path: Path) -> bool:
    """Tell an event file by its first record, which gives the version of the format."""
    try:
        with open(path, "rb") as file:
            start = file.read(64)
    except OSError:  # Any file in a folder is asked, and most are no logs.
        return False
    length, crc = _HEADER.unpack(start[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    return b"brain.Event:" in start and crc == _length_crc(length)


def decode_hparams(content: bytes) -> tuple[dict[str, Any], bool] | None:
    """Return a summary's params and whether it says that the trial failed, or None if damaged."""
    try:
        data = _message_classes()["HParams"].FromString(content)
    except DecodeError:
        return None
    params = {}
    for hparam in data.start.hparam:
        value = next((value for _, value in hparam.value.ListFields()), None)
        if isinstance(value, bytes):
            value = decode_text(value)
        elif isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
            value = int(value)  # Every number is written as a double.
        params[decode_text(hparam.name)] = value
    return params, data.end.status == _SESSION_FAILED


def decode_histogram(histogram: Any) -> Array:
    """Return rows of (left edge, right edge, count). The file has only the right edges."""
    size = min(len(histogram.limit), len(histogram.count))
    right, count = np.array(histogram.limit[:size]), np.array(histogram.count[:size])
    right[right >= np.finfo(np.float64).max] = histogram.max
    left = np.concatenate([np.minimum(right[:1], histogram.min), right[:-1]])
    rows = np.stack([left, np.maximum(left, right), count], axis=1)
    return Array(rows[(right > left) | (count > 0)], "histogram")


def decode_array(tensor: Any, *, is_by_torch: bool) -> Array | None:
    """Return a tensor's values, or None. `is_by_torch` says that torch's `add_tensor` wrote it."""
    shape = [dimension.size for dimension in tensor.shape.dimension]
    if tensor.dtype not in _DTYPES or not 0 <= math.prod(shape) <= MAX_ARRAY_ELEMENTS:
        return None
    dtype, layout, field = _DTYPES[tensor.dtype]
    if tensor.unsigned:
        field = "unsigned"
    try:
        if is_by_torch and field == "halves":  # It lists the bits of each as those of a float32.
            return Array(np.array(tensor.halves, "<i4").view("<f4").reshape(shape), dtype)
        if tensor.content:
            values = np.frombuffer(tensor.content, layout)
        else:  # A short list stands for one that repeats its last element.
            values = np.array(getattr(tensor, field) or [0]).astype(layout)
            values = np.pad(values, (0, max(math.prod(shape) - len(values), 0)), "edge")
            values = values[: math.prod(shape)]
        if dtype == "float16":
            values = values.view("<f2")
        elif dtype == "bfloat16":
            values = (values.astype("<u4") << 16).view("<f4")
        return Array(values.reshape(shape), dtype)
    except ValueError:
        return None


@functools.cache
def _message_classes() -> dict[str, Any]:
    return message_classes("provtrack_tfevents.proto", _MESSAGES)


@functools.lru_cache(maxsize=1024)
def _length_crc(length: int) -> int:
    return _masked_crc(length.to_bytes(8, "little"))


def _masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_events(
    path: Path,
    *,
    cut_at: Callable[[int], None] = lambda _: None,
    damaged_at: Callable[[int], None] = lambda _: None,
) -> Iterator[Any]:
    """Yield every intact event. The callbacks are given an offset in bytes."""
    parse = _message_classes()["Event"].FromString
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
            except DecodeError:
                event = None
            if event is None:
                damaged_at(offset)
            else:
                yield event
            offset = end


def decode_text(data: bytes) -> str:
    """Decode one of the text fields, which are read as bytes."""
    return data.decode(errors="surrogateescape")
