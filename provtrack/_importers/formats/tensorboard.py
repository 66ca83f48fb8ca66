"""Reads TensorBoard logs. A run is a folder of event files, with those that its writer added."""

import functools
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.formats.tensorboard_events import (
    decode_array,
    decode_histogram,
    decode_hparams,
    decode_text,
    read_events,
    starts_with_events,
)
from provtrack._importers.formats.tensorboard_folders import (
    Layout,
    LogFolder,
    find_layout,
    has_event_name,
    is_event_file,
    may_share_process,
    origin_of,
    scalars_name,
)
from provtrack._importers.search import Search
from provtrack._importers.source import HPARAMS_FILE, LogSource, read_hparams, snapshot_files
from provtrack._importers.values import Image, Value
from provtrack._recorder.calls.checks import MAX_NAME_CHARACTERS

_SESSION_START = 1
_STRING = 7


def find(path: Path, search: Search) -> list[LogSource] | None:
    """Return the run that a folder is, or that an event file belongs to if the user named it.

    An event file that was given another name is a run of its own.
    """
    if path == search.named_path and is_event_file(path):
        folder = path.parent
    elif path.is_dir() and path not in search.claimed_folders:
        folder = path
    elif not has_event_name(path) and path.is_file() and starts_with_events(path):
        return [_source(path, {LogFolder(path, (path,)): []})]
    else:
        return None
    layout = find_layout(folder, search.claimed_folders if folder != search.named_path else ())
    if not layout:
        return None
    if folder == path:
        search.claimed_folders.update(member.path for member in _members(layout))
    return [_source(folder, layout)]


def _members(layout: Layout) -> list[LogFolder]:
    return [member for main, sides in layout.items() for member in (main, *sides)]


def _source(path: Path, layout: Layout) -> LogSource:
    files = [file for member in _members(layout) for file in member.files]
    return LogSource(
        path,
        lambda: snapshot_files([*files, path / HPARAMS_FILE]),
        lambda batch: _read(path, layout, batch.new_draft()),
    )


def _read(folder: Path, layout: Layout, draft: Draft) -> None:
    readers = {main.rank: _RankReader(draft, main.rank) for main in layout}
    side_files = {main: _side_files(main, sides) for main, sides in layout.items()}
    main_files = [(path, main) for main in layout for path in main.files]
    status = draft.status
    is_cut = {}  # A folder's next file takes up where the last one broke off.
    for path, main in sorted(main_files, key=lambda pair: (pair[1].rank, origin_of(pair[0]))):
        draft.host = draft.host or origin_of(path).host or None
        is_cut[main] = readers[main.rank].read_writer(path, main, side_files[main][path])
    if draft.status == "interrupted" and not any(is_cut.values()):
        draft.status = status
    read_hparams(folder, draft)


def _side_files(
    main: LogFolder, sides: list[LogFolder]
) -> dict[Path, list[tuple[Path, LogFolder]]]:
    """Group the side files by the main file of their writer, to whose attempt they belong."""
    groups = defaultdict(list)
    for side in sides:
        for path in side.files:
            begun = origin_of(path)._replace(host="")
            earlier = [file for file in main.files if origin_of(file)._replace(host="") <= begun]
            same_process = [file for file in earlier if may_share_process(file, path)]
            candidates = same_process or earlier or main.files[:1]
            groups[candidates[-1]].append((path, side))
    return groups


class _RankReader:
    """Adds the event files of one rank to a draft, oldest first."""

    def __init__(self, draft: Draft, rank: int) -> None:
        self._draft, self._rank = draft, rank
        self._attempt = 0
        self._plugins: dict[bytes, bytes] = {}  # Only a tag's first value need name its plugin.
        self._main_files: list[Path] = []  # These are of this launch. The last is being read.

    def read_writer(self, path: Path, main: LogFolder, sides: list[tuple[Path, LogFolder]]) -> bool:
        """Read a main file and its side files, and return whether any is cut short."""
        self._main_files.append(path)
        are_cut = [self._read(file, folder) for file, folder in [(path, main), *sides]]
        return any(are_cut)

    def _read(self, path: Path, folder: LogFolder) -> bool:
        draft, rank, context = self._draft, self._rank, folder.context
        damaged: list[int] = []
        cut: list[int] = []
        name_of = functools.cache(functools.partial(_name, folder=folder))
        events = read_events(path, cut_at=cut.append, damaged_at=damaged.append)
        has_values = False
        for number, event in enumerate(events):
            if number == 0 and folder.scalars_path is None:
                draft.identity_keys.add(f"{path.name} {event.wall_time!r}")
            step, time_us = event.step, microseconds(event.wall_time)
            values = event.summary.value
            if values:
                has_values = True
            elif event.HasField("graph"):
                draft.leave_out("model graphs")
            elif event.session.status == _SESSION_START:  # `purge_step` writes this.
                self._purge(step, is_after_values=has_values)
            for value in values:
                name = name_of(value.tag)
                if name is None:
                    draft.leave_out("values whose tag is empty or too long")
                elif value.HasField("simple_value"):
                    draft.add(name, value.simple_value, step, time_us, context, rank, self._attempt)
                else:
                    for item_name, item in self._values(name, value):
                        draft.add(item_name, item, step, time_us, context, rank, self._attempt)
        if cut:
            draft.cut_short(path, f"byte {cut[0]:,}")
        if damaged:
            draft.warn(
                f"{path.name} has {len(damaged):,} damaged records, from byte "
                f"{damaged[0]:,} on. The rest are imported."
            )
        return bool(cut)

    def _purge(self, step: int, *, is_after_values: bool) -> None:
        """Begin an attempt, unless this file only joins the other splits of the same launch."""
        *earlier, path = self._main_files
        is_restart = is_after_values or any(
            file.parent == path.parent or origin_of(file).pid != origin_of(path).pid
            for file in earlier
        )
        if not is_restart:
            return
        self._main_files = [path]
        if (self._attempt, self._rank) in self._draft.buffers:
            self._attempt += 1
            self._draft.rewinds.setdefault(self._attempt, step)
            self._draft.buffer(self._attempt, self._rank)  # It counts even if it logs nothing.

    def _values(self, name: str, value: Any) -> Iterator[tuple[str, Value]]:
        """Yield the names and values in a summary that is not a plain scalar."""
        plugin = value.metadata.plugin.name or self._plugins.get(value.tag, b"")
        self._plugins[value.tag] = plugin
        tensor = value.tensor
        if plugin == b"hparams":
            self._read_hparams(value.metadata.plugin.content)
        elif value.HasField("histo"):
            yield name, decode_histogram(value.histo)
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
            yield name.removesuffix("/text_summary"), "\n".join(map(decode_text, tensor.strings))
        else:
            array = decode_array(tensor, is_by_torch=plugin == b"tensor")
            if array is None:
                self._draft.leave_out(f"{decode_text(plugin) or 'unknown'} values")
            elif array.values.size == 1 and (plugin == b"scalars" or array.values.ndim == 0):
                yield name, array.values.item()
            else:
                yield name, array._replace(dtype="histogram") if plugin == b"histograms" else array

    def _read_hparams(self, content: bytes) -> None:
        decoded = decode_hparams(content)
        if decoded is None:
            self._draft.leave_out("unreadable hparams")
            return
        params, has_failed = decoded
        self._draft.params |= params
        if has_failed:
            self._draft.status = "failed"


def _name(tag: bytes, folder: LogFolder) -> str | None:
    """Return the name of a tag's series, or None if a series cannot have it."""
    name = decode_text(tag)
    if folder.scalars_path is not None:
        name = scalars_name(name, folder.scalars_path) or name
    return name if 0 < len(name.removesuffix("/text_summary")) <= MAX_NAME_CHARACTERS else None
