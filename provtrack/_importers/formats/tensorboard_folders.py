"""Finds which of TensorBoard's event files make up one run.

A writer has a main folder. Its `add_scalars` makes a side folder for each key, which torch calls
`<tag>_<key>` and tensorboardX `<tag>/<key>`. Its `add_hparams` makes one for each call.
"""

import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from provtrack._importers.formats.tensorboard_events import decode_hparams, decode_text, read_events
from provtrack._importers.sniffing import is_lfs_pointer
from provtrack._importers.source import entries

# tensorboardX leaves out the process and the count, and so its host runs into `filename_suffix`.
_FILE_NAME = re.compile(
    r".*tfevents\.(?P<second>[0-9]+)\.(?P<host>.+?)(?:\.(?P<pid>[0-9]+)\.(?P<count>[0-9]+).*)?"
)
_RANK_FOLDER = re.compile(r"rank[-_]?([0-9]{1,6})")
# The drop-in has the same splits. Neither may import the other, so a test compares them.
_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|eval(uation)?|test(ing)?", re.IGNORECASE)
_NOT_IN_TAGS = re.compile(r"[^-/\w.]")  # tensorboardX puts `_` for these in tags, not in folders.
_FIRST_VALUES = 4


class Origin(NamedTuple):
    """When and by whom a file was begun, as far as its name says. It sorts oldest first."""

    second: int = 0
    pid: int = 0
    number: int = 0
    host: str = ""


class LogFolder(NamedTuple):
    """One folder of a run, with the context and rank that its values get.

    Attributes:
        files: Its event files, oldest first.
        scalars_path: If `add_scalars` made it, its path from the main folder.
    """

    path: Path
    files: tuple[Path, ...]
    context: str | None = None
    rank: int = 0
    scalars_path: str | None = None


# Each main folder of a run, with the side folders that its `SummaryWriter` made.
Layout = dict[LogFolder, list[LogFolder]]


def find_layout(folder: Path, claimed: Collection[Path]) -> Layout:
    """Return the folders of the run that `folder` is, if any. Other runs have the `claimed`."""
    top = LogFolder(folder, _event_files(folder))
    layout = {top: _side_folders(top)} if top.files else {}
    sides = {side.path for side in layout.get(top, ())}
    unclaimed = [path for path in _subfolders(folder) if path not in sides and path not in claimed]
    children = [LogFolder(path, _event_files(path)) for path in unclaimed]
    others = [child for child in children if child.files]
    ranks, splits = [], []
    for child in others:
        match = _RANK_FOLDER.fullmatch(child.path.name)
        if match:
            ranks.append(child._replace(rank=int(match[1])))
        elif _SPLIT.fullmatch(child.path.name):
            splits.append(child._replace(context=child.path.name))
    if len(splits) == 1 and len(others) > len(ranks) + 1:  # Beside other runs, `test` is one more.
        splits = []
    return layout | {main: _side_folders(main) for main in ranks + splits}


def has_event_name(path: Path) -> bool:
    return "tfevents" in path.name


def is_event_file(path: Path) -> bool:
    is_named_so = has_event_name(path) and not path.name.endswith(".profile-empty")
    return is_named_so and path.is_file() and not is_lfs_pointer(path)


def origin_of(path: Path) -> Origin:
    match = _FILE_NAME.fullmatch(path.name)
    if match is None:
        return Origin()
    second, pid, number = (int(match[group] or 0) for group in ("second", "pid", "count"))
    return Origin(second, pid, number, match["host"])


def may_share_process(main_file: Path, other_file: Path) -> bool:
    main, other = origin_of(main_file), origin_of(other_file)
    return main.pid == other.pid and main.host.startswith(other.host)


def scalars_name(tag: str, scalars_path: str) -> str | None:
    """Return `<tag>/<key>`, if `add_scalars` would write this tag to the folder at that path."""
    prefix = tag.replace("/", "_") + "_"
    if scalars_path.startswith(prefix):
        return f"{tag}/{scalars_path.removeprefix(prefix)}"
    if _NOT_IN_TAGS.sub("_", scalars_path).startswith(tag.rstrip("/") + "/"):
        return scalars_path
    return None


def _side_folders(main: LogFolder) -> list[LogFolder]:
    scalars, trials = [], []
    pending = _subfolders(main.path)
    visited = {main.path.resolve()}
    while pending:
        path = pending.pop(0)
        if path.resolve() in visited:
            continue
        visited.add(path.resolve())
        files, relative = _event_files(path), path.relative_to(main.path).as_posix()
        inner = _subfolders(path)
        if files:
            if not any(may_share_process(file, files[0]) for file in main.files):
                continue
            values = itertools.chain.from_iterable(map(_values, files))
            tags = [tag for tag, _ in itertools.islice(values, _FIRST_VALUES)]
            params = _params_of_trial(files[0])
            if params is not None:
                trials.append((LogFolder(path, files, "hparams"), params))
            # A key's folder has no values if the writer was killed, or refused the first one.
            elif all(scalars_name(tag, relative) for tag in tags) and (tags or not inner):
                scalars.append(LogFolder(path, files, main.context, scalars_path=relative))
            else:
                continue  # This is another writer's, and so is all that is in it.
        pending += inner
    settings = {(name, repr(value)) for _, params in trials for name, value in params.items()}
    is_sweep = len(settings) > len(dict(settings))  # Then each trial is a run of its own.
    return scalars if is_sweep else scalars + [folder for folder, _ in trials]


def _params_of_trial(path: Path) -> dict[str, Any] | None:
    """Return a file's params if `add_hparams` wrote it: they come first, and no tag repeats."""
    tags: set[str] = set()
    params: dict[str, Any] = {}
    for tag, value in _values(path):
        is_hparams = tag.startswith("_hparams_/")
        if tag in tags or not (tags or is_hparams):
            return None
        tags.add(tag)
        decoded = decode_hparams(value.metadata.plugin.content) if is_hparams else None
        if decoded is not None:
            params |= decoded[0]
    return params if tags else None


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    for event in read_events(path):
        yield from ((decode_text(value.tag), value) for value in event.summary.value)


def _event_files(folder: Path) -> tuple[Path, ...]:
    return tuple(sorted(filter(is_event_file, _entries(folder)), key=origin_of))


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _entries(folder: Path) -> list[Path]:
    try:
        return entries(folder)
    except PermissionError:  # The search comes to that folder too, and reports it.
        return []
