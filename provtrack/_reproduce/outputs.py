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
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import OriginalRun
from provtrack._reproduce.timings import CompareOptions, without_times
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, files_of

_DATE = r"\d{4}-?\d\d-?\d\d([T_/ -]?\d\d([:._-]?\d\d){1,2}([.,_-]\d+)?)?"
# These parts of a file's name change with every launch.
_RUN_ID_OR_DATE = re.compile(rf"([0-9a-f]{{9,}}|{_DATE}(?![0-9a-f])|[0-9a-f]{{8}})[_-]?")


@dataclass(frozen=True)
class OutputComparison:
    """How the last version of one output file compares between the two runs.

    Attributes:
        path: The file's path, which is relative if it lies in the project.
        rank: The rank that wrote it.
        state: `times only` means that it differs only in times, the run's id or the scratch path.
        then: Its digest in the original run, or None.
        now: Its digest in the new run, or None.
        detail: A hint at what differs, or None.
    """

    path: str
    rank: int
    state: Literal["identical", "differs", "missing", "added", "times only", "ignored", "no digest"]
    then: str | None
    now: str | None
    detail: str | None = None

    @property
    def differs(self) -> bool:
        """Whether this output makes the verdict `different`."""
        return self.state in ("differs", "missing", "added")


@dataclass
class _File:
    versions: list[str | None]  # These are digests, oldest first.
    is_from_stopped_attempt: bool  # No attempt that finished has saved it.


_Files = dict[tuple[int, str], _File]  # The key is the rank and the path.


def compare_outputs(
    original: OriginalRun, replay: Replay, options: CompareOptions
) -> Iterator[OutputComparison]:
    old, new = _files(original.record, replay), _files(replay.record, replay)
    pairs = _paired(old, new, original, replay)
    hasher = Hasher(lambda size_bytes: None)
    renames = {replay.scratch.root: "", replay.record.paths.id: original.record.paths.id}
    # Without `provtrack run`, or after a stop, the last save on record need not be the last.
    is_complete = original.is_tracked and not original.was_stopped
    went_further = original.was_stopped and replay.record.status == "finished"
    for (rank, path), then in old.items():
        name, last, now = original.display_path(path), then.versions[-1], pairs.get((rank, path))
        if now is None:
            if went_further or not then.is_from_stopped_attempt:
                yield OutputComparison(name, rank, "missing", last, None)
            continue
        newest = now.versions[-1]
        if last is None or newest is None:
            yield OutputComparison(name, rank, "no digest", last, newest)
        elif last == newest or (not is_complete and last in now.versions):
            yield OutputComparison(name, rank, "identical", last, last)
        else:
            a, b = (hasher.intact_object(original.store, sha256) for sha256 in (last, newest))
            if a is None or b is None:
                yield OutputComparison(name, rank, "differs", last, newest)
            elif not options.must_compare(name) and _differ_in_times(a, b, renames, options):
                yield OutputComparison(name, rank, "times only", last, newest)
            else:
                yield OutputComparison(name, rank, "differs", last, newest, _note_on_tensors(a, b))
    if is_complete:
        for (rank, path), file in new.items():
            name = original.display_path(path)
            yield OutputComparison(name, rank, "added", None, file.versions[-1])


def _paired(old: _Files, new: _Files, original: OriginalRun, replay: Replay) -> _Files:
    """Take the counterpart of each old file out of `new`, by ever looser matches of its path."""

    def is_temporary(path: str) -> bool:
        is_gone = not original.in_project(path) and not os.path.exists(path)
        return is_gone or is_within(path, replay.scratch.temporary)

    match_keys: list[Callable[[str], str | None]] = [
        lambda path: path,
        lambda path: _RUN_ID_OR_DATE.sub("", path),
        lambda path: os.path.basename(path) if is_temporary(path) else None,
        lambda path: os.path.splitext(path)[1] if is_temporary(path) else None,
    ]
    pairs: _Files = {}
    for match_key in match_keys:
        unpaired: defaultdict[object, deque[tuple[int, str]]] = defaultdict(deque)
        for rank, path in new:
            key = match_key(path)
            if key is not None:
                unpaired[rank, key].append((rank, path))
        for rank, path in [file for file in old if file not in pairs]:
            candidates = unpaired[rank, match_key(path)]
            if candidates:
                pairs[rank, path] = new.pop(candidates.popleft())
    return pairs


def _files(record: RunRecord, replay: Replay) -> _Files:
    """List a run's outputs file by file, since only one of two runs may record a folder."""
    files: _Files = {}
    for item in read_artifacts(record):
        if not item.current or item.event.role != "output":
            continue
        was_stopped = record.attempts[item.attempt - 1].status != "finished"
        for part in item.parts:
            digests = files_of(record.paths.store, part)
            unknown = {part.event.path or part.event.name: None}
            for path, sha256 in (unknown if digests is None else digests).items():
                path = replay.scratch.unmirror(path)
                file = files.setdefault((part.writer.rank, path), _File([], True))
                file.versions.append(sha256)
                file.is_from_stopped_attempt &= was_stopped
    return files


def _differ_in_times(
    then: Path, now: Path, renames: dict[str, str], options: CompareOptions
) -> bool:
    rest = without_times(then, {}, options.is_timing)
    return rest is not None and rest == without_times(now, renames, options.is_timing)


def _note_on_tensors(then: Path, now: Path) -> str | None:
    tensors = _tensors(then)
    if tensors and tensors == _tensors(now):
        return "its tensors are the same; it may hold a path or a time beside them"
    return None


def _tensors(path: Path) -> list[tuple[int, int]]:
    """Return the size and CRC of each storage, if `torch.save` wrote the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [(m.file_size, m.CRC) for m in archive.infolist() if "/data/" in m.filename]
    except zipfile.BadZipFile:
        return []
