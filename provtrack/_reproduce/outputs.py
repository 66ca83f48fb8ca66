"""Compares the files that two runs wrote."""

import os
import re
import zipfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from provtrack._autolog.files.places import is_within
from provtrack._reproduce.compare_options import CompareOptions
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import Original
from provtrack._reproduce.timings import without_times
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, files_of

State = Literal["identical", "differs", "missing", "added", "times only", "ignored", "no digest"]
# What a name may have in it that is of the launch: a run's id, or a date.
_DATE = r"\d{4}-?\d\d-?\d\d([T_/ -]?\d\d([:._-]?\d\d){1,2}([.,_-]\d+)?)?"
_OF_THE_LAUNCH = re.compile(rf"([0-9a-f]{{9,}}|{_DATE}(?![0-9a-f])|[0-9a-f]{{8}})[_-]?")


@dataclass(frozen=True)
class Output:
    path: str
    rank: int
    state: State
    then: str | None
    now: str | None
    detail: str | None = None


@dataclass
class _File:
    versions: list[str | None]
    is_of_a_stop: bool  # only saved by an attempt that did not finish


_Files = dict[tuple[int, str], _File]  # by rank and path


def compare_outputs(
    original: Original, replay: Replay, hasher: Hasher, leniency: CompareOptions
) -> Iterator[Output]:
    old, new = _files(original.record, replay), _files(replay.record, replay)
    pairs = _paired(old, new, original, replay)
    was_stopped = original.record.status != "finished"
    renames = {replay.scratch.root: "", replay.record.paths.id: original.record.paths.id}
    for (rank, path), then in old.items():
        now = pairs.get((rank, path))
        shown, last = original.shown(path), then.versions[-1]
        if now is None:
            if not then.is_of_a_stop or (was_stopped and replay.record.status == "finished"):
                yield Output(shown, rank, "missing", last, None)
        elif last is None or now.versions[-1] is None:
            yield Output(shown, rank, "no digest", last, now.versions[-1])
        # Without `provtrack run`, or after a stop, the last save on record need not be the last.
        elif last in (
            now.versions[-1:] if original.is_tracked and not was_stopped else now.versions
        ):
            yield Output(shown, rank, "identical", last, last)
        else:
            newest = now.versions[-1]
            a, b = (hasher.intact_object(original.store, each) for each in (last, newest))
            if a is None or b is None:
                yield Output(shown, rank, "differs", last, newest)
            elif not leniency.insists_on(shown) and _differ_in_times(a, b, renames, leniency):
                yield Output(shown, rank, "times only", last, newest)
            else:
                yield Output(shown, rank, "differs", last, newest, _note_on_tensors(a, b))
    if original.is_tracked and not was_stopped:
        for (rank, path), file in new.items():
            yield Output(original.shown(path), rank, "added", None, file.versions[-1])


def _paired(old: _Files, new: _Files, original: Original, replay: Replay) -> _Files:
    """Takes out of `new` the counterpart of each old file, by ever looser likenesses of name."""

    def if_temporary(part: Callable[[str], str]) -> Callable[[str], str | None]:
        def likeness(path: str) -> str | None:
            is_gone = not original.in_project(path) and not os.path.exists(path)
            return part(path) if is_gone or is_within(path, replay.scratch.temporary) else None

        return likeness

    likenesses: list[Callable[[str], str | None]] = [
        str,
        lambda path: _OF_THE_LAUNCH.sub("", path),
        if_temporary(os.path.basename),
        if_temporary(lambda path: os.path.splitext(path)[1]),
    ]
    pairs: _Files = {}
    for likeness in likenesses:
        waiting: defaultdict[object, deque[tuple[int, str]]] = defaultdict(deque)
        for rank, path in new:
            if (like := likeness(path)) is not None:
                waiting[rank, like].append((rank, path))
        for rank, path in [key for key in old if key not in pairs]:
            if alike := waiting[rank, likeness(path)]:
                pairs[rank, path] = new.pop(alike.popleft())
    return pairs


def _files(record: RunRecord, replay: Replay) -> _Files:
    """By single file, since one run may have on record as a folder what the other has not."""
    found: _Files = {}
    for item in read_artifacts(record):
        is_of_a_stop = record.attempts[item.attempt - 1].status != "finished"
        for part in item.parts if item.current and item.event.role == "output" else ():
            digests = files_of(record.paths.store, part)
            unknown = {part.event.path or part.event.name: None}
            for path, sha256 in (unknown if digests is None else digests).items():
                path = replay.scratch.original(path)
                file = found.setdefault((part.writer.rank, path), _File([], True))
                file.versions.append(sha256)
                file.is_of_a_stop &= is_of_a_stop
    return found


def _differ_in_times(
    then: Path, now: Path, renames: dict[str, str], leniency: CompareOptions
) -> bool:
    rest = without_times(then, {}, leniency.is_timing)
    return rest is not None and rest == without_times(now, renames, leniency.is_timing)


def _note_on_tensors(then: Path, now: Path) -> str | None:
    if (tensors := _tensors(then)) and tensors == _tensors(now):
        return "its tensors are the same; it may hold a path or a time beside them"
    return None


def _tensors(path: Path) -> list[tuple[int, int]]:
    """The size and CRC of each storage, if `torch.save` wrote the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [(m.file_size, m.CRC) for m in archive.infolist() if "/data/" in m.filename]
    except zipfile.BadZipFile:
        return []
