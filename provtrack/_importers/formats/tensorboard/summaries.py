"""Turns TensorBoard's events into points: scalars, texts, histograms, images and tensors."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.formats.tensorboard.event_files import (
    decode,
    message_classes,
    read_events,
)
from provtrack._importers.points import Array, Image, Value
from provtrack._recorder.calls.checks import MAX_ARRAY_ELEMENTS

_SESSION_START, _SESSION_FAILED = 1, 2
_STRING = 7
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


class RankReader:
    """Adds the event files of one rank to a draft, oldest first."""

    def __init__(self, draft: Draft, rank: int) -> None:
        self._draft, self._rank = draft, rank
        self._attempt = 0
        self._plugins: dict[bytes, bytes] = {}  # Only a tag's first value need name its plugin.

    def read(self, path: Path, context: str | None, suffix: str) -> None:
        draft, rank = self._draft, self._rank
        damaged: list[int] = []
        events = read_events(
            path,
            cut_at=lambda offset: draft.cut_short(path, f"byte {offset:,}"),
            damaged_at=damaged.append,
        )
        for number, event in enumerate(events):
            if number == 0:
                draft.identity_keys.add(f"{path.name} {event.wall_time!r}")
            step, time_us = event.step, microseconds(event.wall_time)
            values = event.summary.value
            if not values:
                self._read_marker(event)
            for value in values:
                name = decode(value.tag) + suffix
                if value.HasField("simple_value"):
                    draft.add(name, value.simple_value, step, time_us, context, rank, self._attempt)
                    continue
                for item_name, item in self._values(name, value):
                    draft.add(item_name, item, step, time_us, context, rank, self._attempt)
        if damaged:
            draft.warn(
                f"{path.name} has {len(damaged):,} damaged records, from byte "
                f"{damaged[0]:,} on. The rest are imported."
            )

    def _read_marker(self, event: Any) -> None:
        if event.HasField("graph"):
            self._draft.leave_out("model graphs")
        has_points = (self._attempt, self._rank) in self._draft.buffers
        if event.session.status == _SESSION_START and has_points:  # `purge_step` writes this.
            self._attempt += 1
            self._draft.rewinds.setdefault(self._attempt, event.step)

    def _values(self, name: str, value: Any) -> Iterator[tuple[str, Value]]:
        """Yield the names and values in a summary that is not a plain scalar."""
        plugin = value.metadata.plugin.name or self._plugins.get(value.tag, b"")
        self._plugins[value.tag] = plugin
        tensor = value.tensor
        if plugin == b"hparams":
            self._read_hparams(value.metadata.plugin.content)
        elif value.HasField("histo"):
            yield name, _histogram(value.histo)
        elif value.HasField("image") or plugin == b"images":
            for data in [value.image.encoded] if value.HasField("image") else tensor.strings[2:]:
                if data.startswith(b"\x89PNG") and len(data) >= 24:
                    width, height = struct.unpack_from(">II", data, 16)
                    yield name, Image(data, height, width)
                else:
                    self._draft.leave_out("videos and other images that are not PNG")
        elif value.HasField("audio") or plugin == b"audio":
            self._draft.leave_out("audio clips")
        elif plugin == b"text" and tensor.dtype == _STRING:
            yield name.removesuffix("/text_summary"), "\n".join(map(decode, tensor.strings))
        else:
            array = _array(tensor)
            if array is None:
                self._draft.leave_out(f"{decode(plugin) or 'unknown'} values")
            elif array.values.size == 1 and (plugin == b"scalars" or array.values.ndim == 0):
                yield name, array.values.item()
            else:
                yield name, array._replace(dtype="histogram") if plugin == b"histograms" else array

    def _read_hparams(self, content: bytes) -> None:
        try:
            data = message_classes()["HParams"].FromString(content)
        except DecodeError:
            self._draft.leave_out("unreadable hparams")
            return
        if data.end.status == _SESSION_FAILED:
            self._draft.status = "failed"
        for hparam in data.start.hparam:
            value = next((value for _, value in hparam.value.ListFields()), None)
            if isinstance(value, bytes):
                value = decode(value)
            elif isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
                value = int(value)  # Every number is written as a double.
            self._draft.params[decode(hparam.name)] = value


def _histogram(histogram: Any) -> Array:
    """Return rows of (left edge, right edge, count). The file has only the right edges."""
    size = min(len(histogram.limit), len(histogram.count))
    right, count = np.array(histogram.limit[:size]), np.array(histogram.count[:size])
    right[right >= np.finfo(np.float64).max] = histogram.max
    left = np.concatenate([np.minimum(right[:1], histogram.min), right[:-1]])
    rows = np.stack([left, np.maximum(left, right), count], axis=1)
    return Array(rows[(right > left) | (count > 0)], "histogram")


def _array(tensor: Any) -> Array | None:
    shape = [dimension.size for dimension in tensor.shape.dimension]
    if tensor.dtype not in _DTYPES or not 0 <= math.prod(shape) <= MAX_ARRAY_ELEMENTS:
        return None
    dtype, layout, field = _DTYPES[tensor.dtype]
    try:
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
