"""Reads TensorBoard logs. A run is a folder of event files, with those that its writer added.

An event file is a series of checksummed records, each of which is a protocol buffer.
"""

import functools
import itertools
import math
import os
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory
from google.protobuf.message import DecodeError

from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.search import Search
from provtrack._importers.source import (
    HPARAMS_FILE,
    LogSource,
    entries,
    read_hparams,
    snapshot_files,
)
from provtrack._importers.values import Array, Image, Value
from provtrack._recorder.calls.checks import MAX_ARRAY_ELEMENTS

_FILE_NAME = re.compile(r".*tfevents\.[0-9]+\.(?P<host>.+?)(?:\.(?P<pid>[0-9]+)\.[0-9]+.*)?")
_RANK_FOLDER = re.compile(r"rank[-_]?([0-9]{1,6})")
_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)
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


class _LogDir(NamedTuple):
    """One folder of a run, with the context, rank and name suffix that its values get."""

    path: Path
    context: str | None = None
    rank: int = 0
    suffix: str = ""


# Each main folder of a run, with the side folders that its `SummaryWriter` made.
_Layout = dict[_LogDir, list[_LogDir]]


def find(path: Path, search: Search) -> list[LogSource] | None:
    """Return the run that a folder is, or that an event file belongs to if the user named it."""
    if path == search.named_path and _is_event_file(path):
        folder = path.parent
    elif path.is_dir() and path not in search.claimed_folders:
        folder = path
    else:
        return None
    layout = _find_layout(folder)
    if not layout:
        return None
    folders = [log.path for main, sides in layout.items() for log in (main, *sides)]
    if folder == path:
        search.claimed_folders.update(folders)
    files = [file for member in folders for file in _event_files(member)]
    source = LogSource(
        folder,
        lambda: snapshot_files([*files, folder / HPARAMS_FILE]),
        lambda batch: _read(folder, layout, batch.new_draft()),
    )
    return [source]


def _find_layout(folder: Path) -> _Layout:
    top = _LogDir(folder)
    layout = {top: _side_folders(top)} if _event_files(folder) else {}
    sides = {side.path for side in layout.get(top, ())}
    others = [child for child in _children(folder) if child not in sides]
    ranks = []
    for child in others:
        match = _RANK_FOLDER.fullmatch(child.name)
        if match:
            ranks.append(_LogDir(child, rank=int(match[1])))
    splits = [_LogDir(child, child.name) for child in others if _SPLIT.fullmatch(child.name)]
    if len(splits) == 1 and len(others) > len(ranks) + 1:  # Beside other runs, `test` is one more.
        splits = []
    return layout | {main: _side_folders(main) for main in ranks + splits}


def _side_folders(main: _LogDir) -> list[_LogDir]:
    """Find the folder that `add_scalars` writes for each key, and `add_hparams` for each call."""
    scalars, trials = [], []
    processes = set(map(_host_and_pid, _event_files(main.path)))
    for child in _children(main.path):
        first = _event_files(child)[0]
        if _host_and_pid(first) not in processes:
            continue
        events = _read_events(first, cut_at=lambda _: None, damaged_at=lambda _: None)
        values = (value for event in itertools.islice(events, 4) for value in event.summary.value)
        tag = next((_decode(value.tag) for value in values), "")
        prefix = tag.replace("/", "_") + "_"
        if tag.startswith("_hparams_/"):
            trials.append(_LogDir(child, "hparams"))
        elif tag and child.name.startswith(prefix):
            suffix = f"/{child.name.removeprefix(prefix)}"
            scalars.append(_LogDir(child, main.context, suffix=suffix))
    # Several trials are a sweep, in which each is a run of its own.
    return scalars + trials if len(trials) == 1 else scalars


def _is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith(".profile-empty") and path.is_file()


def _event_files(folder: Path) -> list[Path]:
    """List a folder's event files, oldest first."""
    try:
        return sorted(filter(_is_event_file, entries(folder)), key=_creation_order)
    except PermissionError:  # The search comes to that folder too, and reports it.
        return []


def _children(folder: Path) -> list[Path]:
    return [child for child in entries(folder) if child.is_dir() and _event_files(child)]


def _creation_order(path: Path) -> list[tuple[int, str]]:
    """Return a sort key from the name, which has the second, the process and a count in it."""
    return [(len(word) if word.isdigit() else 0, word) for word in path.name.split(".")]


def _host_and_pid(path: Path) -> tuple[str | None, ...]:
    match = _FILE_NAME.fullmatch(path.name)
    return match.groups() if match else (None, None)


def _read(folder: Path, layout: _Layout, draft: Draft) -> None:
    for main, sides in layout.items():
        side_files = _side_files(main, sides)
        reader, status = _RankReader(draft, main.rank), draft.status
        for path in _event_files(main.path):
            if draft.status == "interrupted":  # This file takes up where the last one broke off.
                draft.status = status
            draft.host = draft.host or _host_and_pid(path)[0]
            for file, log in [(path, main), *side_files[path]]:
                reader.read(file, log.context, log.suffix)
    read_hparams(folder, draft)


def _side_files(main: _LogDir, sides: list[_LogDir]) -> dict[Path, list[tuple[Path, _LogDir]]]:
    """Group the side files by the main file of their writer, to whose attempt they belong."""
    main_files, groups = _event_files(main.path), defaultdict(list)
    for side in sides:
        for path in _event_files(side.path):
            earlier = [f for f in main_files if _creation_order(f) <= _creation_order(path)]
            same_process = [f for f in earlier if _host_and_pid(f) == _host_and_pid(path)]
            candidates = same_process or earlier or main_files[:1]
            groups[candidates[-1]].append((path, side))
    return groups


class _RankReader:
    """Adds the event files of one rank to a draft, oldest first."""

    def __init__(self, draft: Draft, rank: int) -> None:
        self._draft, self._rank = draft, rank
        self._attempt = 0
        self._plugins: dict[bytes, bytes] = {}  # Only a tag's first value need name its plugin.

    def read(self, path: Path, context: str | None, suffix: str) -> None:
        draft, rank = self._draft, self._rank
        damaged: list[int] = []
        events = _read_events(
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
                name = _decode(value.tag) + suffix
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
            yield name.removesuffix("/text_summary"), "\n".join(map(_decode, tensor.strings))
        else:
            array = _array(tensor)
            if array is None:
                self._draft.leave_out(f"{_decode(plugin) or 'unknown'} values")
            elif array.values.size == 1 and (plugin == b"scalars" or array.values.ndim == 0):
                yield name, array.values.item()
            else:
                yield name, array._replace(dtype="histogram") if plugin == b"histograms" else array

    def _read_hparams(self, content: bytes) -> None:
        try:
            data = _message_classes()["HParams"].FromString(content)
        except DecodeError:
            self._draft.leave_out("unreadable hparams")
            return
        if data.end.status == _SESSION_FAILED:
            self._draft.status = "failed"
        for hparam in data.start.hparam:
            value = next((value for _, value in hparam.value.ListFields()), None)
            if isinstance(value, bytes):
                value = _decode(value)
            elif isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
                value = int(value)  # Every number is written as a double.
            self._draft.params[_decode(hparam.name)] = value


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


@functools.cache
def _message_classes() -> dict[str, Any]:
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


def _read_events(
    path: Path, *, cut_at: Callable[[int], None], damaged_at: Callable[[int], None]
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
            except message.DecodeError:
                event = None
            if event is None:
                damaged_at(offset)
            else:
                yield event
            offset = end


def _decode(data: bytes) -> str:
    """Decode one of the text fields, which are read as bytes."""
    return data.decode(errors="surrogateescape")
