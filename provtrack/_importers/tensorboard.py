"""TensorBoard logs. A folder of event files is a run, with the folders that its writer added."""

import functools
import itertools
import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.points import Array, Image, Value
from provtrack._importers.source import (
    LogSource,
    NewDraft,
    entries,
    read_hparams,
    survey_files,
)
from provtrack._importers.tfevents import message_class, read_events
from provtrack._recorder.calls.checks import MAX_ARRAY_ELEMENTS

FORMAT = "tensorboard"
_FILE_NAME = re.compile(r".*tfevents\.[0-9]+\.(?P<host>.+?)(?:\.(?P<pid>[0-9]+)\.[0-9]+.*)?")
_RANK_FOLDER = re.compile(r"rank[-_]?([0-9]{1,6})")
_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)
_SESSION_START, _SESSION_FAILED = 1, 2
_STRING = 7
# A tensor's type: its name, how it is laid out, and the field that may list its elements.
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


class _Part(NamedTuple):
    folder: Path
    context: str | None = None
    rank: int = 0
    suffix: str = ""


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.endswith(".profile-empty") and path.is_file()


def find(folder: Path) -> tuple[LogSource, list[Path]] | None:
    """The run that this folder is, and the folders in it that belong to that run."""
    children, top = _children(folder), _Part(folder)
    sides = {top: _sides(top, children)} if _files(folder) else {}
    taken = {side.folder for side in sides.get(top, ())}
    others = [child for child in children if child not in taken]
    ranks = [
        _Part(child, rank=int(match[1]))
        for child in others
        if (match := _RANK_FOLDER.fullmatch(child.name))
    ]
    splits = [_Part(child, child.name) for child in others if _SPLIT.fullmatch(child.name)]
    if len(splits) == 1 and len(others) > len(ranks) + 1:  # beside other runs, `test` is one more
        splits = []
    sides |= {main: _sides(main, _children(main.folder)) for main in ranks + splits}
    if not sides:
        return None
    folders = [part.folder for main, made in sides.items() for part in (main, *made)]
    files = [file for each in folders for file in _files(each)]
    survey = functools.partial(survey_files, [*files, folder / "hparams.yaml"])
    source = LogSource(FORMAT, folder, survey, functools.partial(_read, folder, sides))
    return source, folders


def _age(path: Path) -> list[tuple[int, str]]:
    """The name holds the second, the process, and a count within that process."""
    return [(len(word) if word.isdigit() else 0, word) for word in path.name.split(".")]


def _files(folder: Path) -> list[Path]:
    """Oldest first."""
    try:
        return sorted(filter(is_event_file, entries(folder)), key=_age)
    except PermissionError:  # the walk comes to that folder too, and reports it
        return []


def _children(folder: Path) -> list[Path]:
    return [child for child in entries(folder) if child.is_dir() and _files(child)]


def _sides(main: _Part, children: list[Path]) -> list[_Part]:
    """`add_scalars` writes a folder for each key, and `add_hparams` one for each call."""
    scalars, trials = [], []
    processes = set(map(_process, _files(main.folder)))
    for child in children:
        first = _files(child)[0]
        if _process(first) not in processes:
            continue
        events = read_events(first, cut_at=lambda _: None, damaged_at=lambda _: None)
        tag = next((_text(v.tag) for e in itertools.islice(events, 4) for v in e.summary.value), "")
        prefix = tag.replace("/", "_") + "_"
        if tag.startswith("_hparams_/"):
            trials.append(_Part(child, "hparams"))
        elif tag and child.name.startswith(prefix):
            suffix = f"/{child.name.removeprefix(prefix)}"
            scalars.append(_Part(child, main.context, suffix=suffix))
    return scalars + (trials if len(trials) == 1 else [])  # several are a sweep: a run each


def _process(path: Path) -> tuple[str | None, ...]:
    match = _FILE_NAME.fullmatch(path.name)
    return match.groups() if match else (None, None)


def _read(folder: Path, sides_of: dict[_Part, list[_Part]], new_draft: NewDraft) -> None:
    draft = new_draft()
    for part, made in sides_of.items():
        sides = _by_maker(part.folder, made)
        reader, status = _Reader(draft, part.rank), draft.status
        for path in _files(part.folder):
            if draft.status == "interrupted":  # a later file has taken up where that one broke off
                draft.status = status
            draft.host = draft.host or _process(path)[0]
            for each in [(path, part), *sides[path]]:
                reader.read(*each)
    read_hparams(folder, draft)


def _by_maker(folder: Path, parts: list[_Part]) -> dict[Path, list[tuple[Path, _Part]]]:
    """Side files, by the file of the writer that made them, whose attempt they belong to."""
    own, found = _files(folder), defaultdict(list)
    for part in parts:
        for path in _files(part.folder):
            earlier = [each for each in own if _age(each) <= _age(path)] or own[:1]
            makers = [each for each in earlier if _process(each) == _process(path)] or earlier
            found[makers[-1]].append((path, part))
    return found


class _Reader:
    def __init__(self, draft: Draft, rank: int) -> None:
        self._draft, self._rank = draft, rank
        self._attempt = 0
        self._plugins: dict[bytes, bytes] = {}  # only a tag's first value need name its plugin

    def read(self, path: Path, part: _Part) -> None:
        draft, rank, context, suffix = self._draft, self._rank, part.context, part.suffix
        damaged: list[int] = []
        events = read_events(
            path,
            cut_at=lambda offset: draft.cut_short(path, f"byte {offset:,}"),
            damaged_at=damaged.append,
        )
        for number, event in enumerate(events):
            if number == 0:
                draft.marks.add(f"{path.name} {event.wall_time!r}")
            step, time_us = event.step, microseconds(event.wall_time)
            values = event.summary.value
            if not values:
                self._other(event)
            for value in values:
                name = _text(value.tag) + suffix
                if value.HasField("simple_value"):
                    draft.add(name, value.simple_value, step, time_us, context, rank, self._attempt)
                    continue
                for own_name, item in self._rich(name, value):
                    draft.add(own_name, item, step, time_us, context, rank, self._attempt)
        if damaged:
            draft.warn(
                f"{path.name} has {len(damaged):,} damaged records, from byte "
                f"{damaged[0]:,} on. The rest are imported."
            )

    def _other(self, event: Any) -> None:
        if event.HasField("graph"):
            self._draft.leave_out("model graphs")
        has_points = (self._attempt, self._rank) in self._draft.lanes
        if event.session.status == _SESSION_START and has_points:  # as `purge_step` writes
            self._attempt += 1
            self._draft.rewinds.setdefault(self._attempt, event.step)

    def _rich(self, name: str, value: Any) -> Iterator[tuple[str, Value]]:
        plugin = value.metadata.plugin.name or self._plugins.get(value.tag, b"")
        self._plugins[value.tag] = plugin
        tensor = value.tensor
        if plugin == b"hparams":
            self._hparams(value.metadata.plugin.content)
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
            yield name.removesuffix("/text_summary"), "\n".join(map(_text, tensor.strings))
        elif (array := _array(tensor)) is None:
            self._draft.leave_out(f"{_text(plugin) or 'unknown'} values")
        elif array.values.size == 1 and (plugin == b"scalars" or array.values.ndim == 0):
            yield name, array.values.item()
        else:
            yield name, array._replace(dtype="histogram") if plugin == b"histograms" else array

    def _hparams(self, content: bytes) -> None:
        try:
            data = message_class("HParams").FromString(content)
        except DecodeError:
            return self._draft.leave_out("unreadable hparams")
        if data.end.status == _SESSION_FAILED:
            self._draft.status = "failed"
        for each in data.start.hparam:
            value = next((value for _, value in each.value.ListFields()), None)
            # Every number is written as a double.
            is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
            value = int(value) if is_whole and value is not None else value
            self._draft.params[_text(each.name)] = _text(value) if type(value) is bytes else value
        return None


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _histogram(histogram: Any) -> Array:
    """Rows of (left edge, right edge, count). The file has only right edges."""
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
        else:  # a short list stands for one that repeats its last element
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
