"""Finds TensorBoard runs. A run is a folder of event files, with those that its writer added."""

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from provtrack._importers.draft import Draft
from provtrack._importers.formats.tensorboard.event_files import decode, read_events
from provtrack._importers.formats.tensorboard.summaries import RankReader
from provtrack._importers.search import Search
from provtrack._importers.source import (
    HPARAMS_FILE,
    LogSource,
    entries,
    read_hparams,
    snapshot_files,
)

_FILE_NAME = re.compile(r".*tfevents\.[0-9]+\.(?P<host>.+?)(?:\.(?P<pid>[0-9]+)\.[0-9]+.*)?")
_RANK_FOLDER = re.compile(r"rank[-_]?([0-9]{1,6})")
_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)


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
        events = read_events(first, cut_at=lambda _: None, damaged_at=lambda _: None)
        values = (value for event in itertools.islice(events, 4) for value in event.summary.value)
        tag = next((decode(value.tag) for value in values), "")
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
        reader, status = RankReader(draft, main.rank), draft.status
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
