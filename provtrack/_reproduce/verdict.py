"""Compares a reproduction with the original: each series bit for bit, and each output file."""

import heapq
import os
import re
import zipfile
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from provtrack._autolog import console
from provtrack._autolog.files.paths import is_within
from provtrack._autolog.libraries.datasets import CACHE
from provtrack._format.derived import GapSummary
from provtrack._format.tables import CONSOLE_STREAMS
from provtrack._reproduce.causes import likely_causes
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import OriginalRun, gaps_in
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.series import Divergence, compare_series
from provtrack._reproduce.timings import CompareOptions, mask_times, without_times
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.texts import files_with_secrets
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


@dataclass(frozen=True)
class Verdict:
    """How a reproduction compares with the original run.

    Attributes:
        result: `inconclusive` means that the run has nothing to compare.
        run: The new run's id.
        status: The new run's status.
        series: How many series were compared. Those of each rank count separately.
        values: How many values those series have in the original run.
        divergences: Where each series first differs, the earliest first.
        set_aside: The series that differ, but are timings or were to be ignored.
        outputs: How each output file compares.
        causes: The likely causes of a difference, the likeliest first.
        printed: The first printed line that differs, then and now. It decides nothing.
        gaps: The gaps of either run that may have kept outputs or values out of the comparison.
    """

    result: Literal["identical", "different", "inconclusive"]
    run: str
    status: str
    series: int
    values: int
    divergences: list[Divergence]
    set_aside: list[str]
    outputs: list[OutputComparison]
    causes: list[str]
    printed: tuple[str, str] | None
    gaps: list[GapSummary] = field(default_factory=list)


def compare_runs(plan: Plan, replay: Replay, options: CompareOptions) -> Verdict:
    original, record = plan.original, replay.record
    sizes, divergences, set_aside = compare_series(original, replay, options)

    def is_ignored(path: str) -> bool:
        # Hydra describes its own launch in that file, and one job of a sweep is launched alone.
        is_launch = bool(plan.trials) and os.path.basename(path) == "hydra.yaml"
        return options.ignores(path) or (is_launch and not options.must_compare(path))

    outputs = [
        replace(output, state="ignored") if is_ignored(output.path) else output
        for output in _compare_outputs(original, replay, options)
    ]
    has_failed = replay.stopped_at or record.status not in ("finished", original.record.status)
    result: Literal["identical", "different", "inconclusive"] = "identical"
    if (
        has_failed
        or replay.is_trial_missing
        or divergences
        or any(output.differs for output in outputs)
    ):
        result = "different"
    elif not sizes and not any(output.state in ("identical", "times only") for output in outputs):
        result = "inconclusive"
    causes = []
    if result == "different":
        changed = [each for each in outputs if each.state == "differs" and not each.detail]
        causes = likely_causes(plan, replay, numbers_differ=bool(divergences or changed))
    return Verdict(
        result=result,
        run=record.paths.id,
        status=record.status,
        series=len(sizes),
        values=sum(sizes),
        divergences=divergences,
        set_aside=set_aside,
        outputs=outputs,
        causes=causes,
        printed=_first_changed_line(original, replay),
        gaps=_gaps(original, replay),
    )


def _gaps(original: OriginalRun, replay: Replay) -> list[GapSummary]:
    """List the original's gaps, and then those that only the new run has."""
    old, new = (gaps_in(run.compared.values(), "outputs", "metrics") for run in (original, replay))
    known = {gap.message for gap in old}
    return old + [gap for gap in new if gap.message.replace(replay.scratch.root, "") not in known]


def _first_changed_line(original: OriginalRun, replay: Replay) -> tuple[str, str] | None:
    """Return, for each run, the first line that it printed and the other did not.

    Order is ignored, since ranks print at any time. Both streams count as one, as in the replay.
    """

    def lines(record: RunRecord) -> Counter[str]:
        texts = read_rows(record, "texts", CONSOLE_STREAMS, context=console.CONTEXT)["value"]
        text = "\n".join(texts.to_pylist()).replace(replay.scratch.root, "")
        return Counter(mask_times(text).splitlines())

    def without_id(unmatched: Counter[str], record: RunRecord) -> Counter[str]:
        whole_id = re.compile(rf"(?<![A-Za-z0-9]){re.escape(record.paths.id)}(?![A-Za-z0-9])")
        return Counter(whole_id.sub("<run>", line) for line in unmatched.elements())

    old, new = lines(original.record), lines(replay.record)
    then, now = without_id(old - new, original.record), without_id(new - old, replay.record)
    if not original.is_tracked or then == now:
        return None
    return next(iter(then - now), ""), next(iter(now - then), "")


@dataclass
class _File:
    versions: list[str | None]  # These are digests, oldest first.
    is_from_stopped_attempt: bool  # No attempt that finished has saved it.


_Files = dict[tuple[int, str], _File]  # The key is the rank and the path.


def _compare_outputs(
    original: OriginalRun, replay: Replay, options: CompareOptions
) -> Iterator[OutputComparison]:
    old, new = _files(original.compared.values(), replay), _files(replay.compared.values(), replay)
    pairs = _paired(old, new, original, replay)
    hasher = Hasher(lambda size_bytes: None)
    redacted: dict[str, str | None] = {}
    for run in (*original.compared.values(), *replay.compared.values()):
        redacted |= files_with_secrets(run)
    renames = {replay.scratch.root: ""}
    for trial in original.compared.keys() & replay.compared.keys():
        renames[replay.compared[trial].paths.id] = original.compared[trial].paths.id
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
            copies = (redacted.get(sha256) or sha256 for sha256 in (last, newest))
            a, b = (hasher.intact_object(original.store, sha256) for sha256 in copies)
            if a is None or b is None or a == b:  # With one copy, they differ in a secret.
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


def _files(records: Iterable[RunRecord], replay: Replay) -> _Files:
    """List the runs' outputs file by file, since only one of two runs may record a folder."""
    files: _Files = {}
    # Merging keeps each run's own order, and goes by the clock only between runs.
    by_run = ([(record, item) for item in read_artifacts(record)] for record in records)
    for record, item in heapq.merge(*by_run, key=lambda pair: pair[1].event.time):
        if not item.current or item.event.role != "output" or item.event.kind == CACHE:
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
