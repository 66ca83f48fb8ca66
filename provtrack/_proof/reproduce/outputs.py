"""Compares the files that two runs wrote."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from provtrack._proof.files import files_of
from provtrack._proof.hashing import Hasher
from provtrack._proof.reproduce.execute import Replay
from provtrack._proof.reproduce.original import Original
from provtrack._proof.reproduce.timings import without_times
from provtrack._records.artifacts import read_artifacts
from provtrack._records.run import RunRecord

State = Literal["identical", "differs", "missing", "added", "times only", "ignored", "no digest"]
# What a name may have in it that is of the launch: a date, a run's id, a temporary name.
_OF_THE_LAUNCH = re.compile(r".*/tmp[\w]{8}|[0-9a-f]{8,}|\d{4}-?\d\d-?\d\d([T_/ -]?[\d:-]{4,})?")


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
    path: str
    versions: list[str | None]
    is_of_a_stop: bool  # only saved by an attempt that did not finish


def compare_outputs(original: Original, replay: Replay, hasher: Hasher) -> Iterator[Output]:
    old, new = _files(original.record, replay), _files(replay.record, replay)
    renamed: dict[tuple[int, str], list[_File]] = {}
    for rank, path in [key for key in new if key not in old]:
        renamed.setdefault((rank, _OF_THE_LAUNCH.sub("", path)), []).append(new.pop((rank, path)))
    was_stopped = original.record.status != "finished"
    for (rank, path), then in old.items():
        alike = renamed.get((rank, _OF_THE_LAUNCH.sub("", path)))
        now = new.get((rank, path)) or (alike.pop(0) if alike else None)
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
            found = _how(last, now.versions[-1], original, replay, hasher)
            yield Output(shown, rank, found[0], last, now.versions[-1], found[1])
    if original.is_tracked and not was_stopped:
        for (rank, _), files in renamed.items():
            for file in files:
                yield Output(original.shown(file.path), rank, "added", None, file.versions[-1])


def _files(record: RunRecord, replay: Replay) -> dict[tuple[int, str], _File]:
    """By single file, since one run may have on record as a folder what the other has not."""
    found: dict[tuple[int, str], _File] = {}
    for item in read_artifacts(record):
        is_of_a_stop = record.attempts[item.attempt - 1].status != "finished"
        for part in item.parts if item.current and item.event.role == "output" else ():
            digests = files_of(record.paths.store, part)
            unknown = {part.event.path or part.event.name: None}
            for path, sha256 in (unknown if digests is None else digests).items():
                path = replay.scratch.original(path)
                file = found.setdefault((part.writer.rank, path), _File(path, [], True))
                file.versions.append(sha256)
                file.is_of_a_stop &= is_of_a_stop
    return found


def _how(
    then: str, now: str, original: Original, replay: Replay, hasher: Hasher
) -> tuple[State, str | None]:
    a, b = (hasher.intact_object(original.store, each) for each in (then, now))
    if a is None or b is None:
        return "differs", None
    renames = {replay.scratch.root: "", replay.record.paths.id: original.record.paths.id}
    if (rest := without_times(a, {})) is not None and rest == without_times(b, renames):
        return "times only", None
    if (tensors := _tensors(a)) and tensors == _tensors(b):
        return "differs", "its tensors are the same; it may hold a path or a time beside them"
    return "differs", None


def _tensors(path: Path) -> list[tuple[int, int]]:
    """The size and CRC of each storage, if `torch.save` wrote the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [(m.file_size, m.CRC) for m in archive.infolist() if "/data/" in m.filename]
    except zipfile.BadZipFile:
        return []
