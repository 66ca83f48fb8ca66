"""Compares a reproduction with the original: each series bit for bit, and each output file."""

import math
import os
import re
import zipfile
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._autolog import console
from provtrack._autolog.files.paths import is_within
from provtrack._autolog.steps import CONTEXT
from provtrack._format.text import series_key
from provtrack._reproduce.causes import likely_causes
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import OriginalRun
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.timings import CompareOptions, mask_times, without_times
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.columns import codes, run_starts, to_numpy
from provtrack._verify.files import Hasher, files_of

_VALUE_COLUMNS = {
    "metrics": ("value", "int_value"),
    "arrays": ("value", "int_value", "text_value", "shape"),
    "samples": ("sample", "sample_text", "value"),
}
_DATE = r"\d{4}-?\d\d-?\d\d([T_/ -]?\d\d([:._-]?\d\d){1,2}([.,_-]\d+)?)?"
# These parts of a file's name change with every launch.
_RUN_ID_OR_DATE = re.compile(rf"([0-9a-f]{{9,}}|{_DATE}(?![0-9a-f])|[0-9a-f]{{8}})[_-]?")


@dataclass(frozen=True)
class Divergence:
    """The first point at which a series differs between the two runs.

    Attributes:
        table: `metrics`, `arrays` or `samples`.
        series: The series, as `context/name`.
        rank: The rank that logged it.
        step: The point's step.
        then: The original run's value, or None if it lacks the point.
        now: The new run's value, or None if it lacks the point.
    """

    table: str
    series: str
    rank: int
    step: int
    then: Any
    now: Any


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


def compare_runs(plan: Plan, replay: Replay, options: CompareOptions) -> Verdict:
    original, record = plan.original, replay.record
    sizes, divergences, set_aside = _compare_series(original, replay, options)
    outputs = [
        replace(output, state="ignored") if options.ignores(output.path) else output
        for output in _compare_outputs(original, replay, options)
    ]
    has_failed = replay.stopped_at or record.status not in ("finished", original.record.status)
    result: Literal["identical", "different", "inconclusive"] = "identical"
    if has_failed or divergences or any(output.differs for output in outputs):
        result = "different"
    elif not sizes and not any(output.state in ("identical", "times only") for output in outputs):
        result = "inconclusive"
    causes = likely_causes(plan, replay) if result == "different" else []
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
    )


def _first_changed_line(original: OriginalRun, replay: Replay) -> tuple[str, str] | None:
    """Return, for each run, the first line that it printed and the other did not.

    Order is ignored, since ranks print at any time. Both streams count as one, as in the replay.
    """

    def lines(record: RunRecord) -> Counter[str]:
        texts = read_rows(record, "texts", context=console.CONTEXT)["value"]
        text = "\n".join(texts.to_pylist()).replace(replay.scratch.root, "")
        return Counter(mask_times(text.replace(record.paths.id, "<run>")).splitlines())

    then, now = lines(original.record), lines(replay.record)
    if not original.is_tracked or then == now:
        return None
    return next(iter(then - now), ""), next(iter(now - then), "")


def _compare_series(
    original: OriginalRun, replay: Replay, options: CompareOptions
) -> tuple[list[int], list[Divergence], list[str]]:
    """Return the length of each compared series, the divergences, and the names set aside."""
    old, new = dict(_series_of(original.record)), dict(_series_of(replay.record))
    sizes, divergences, set_aside = [], [], []
    # Without `provtrack run`, or after a stop, the original may lack series of the replay.
    keys = old | new if original.is_tracked and not original.was_stopped else old
    for key in keys:
        then, now = old.get(key), new.get(key)
        if original.was_stopped and then is not None and now is not None:
            now = now.slice(0, then.num_rows)
        divergence = _first_divergence(key, then, now)
        # Captured steps are counted from the start of each process.
        is_miscounted = original.was_resumed and key.context == CONTEXT
        if options.ignores(key.label) or options.is_timing(key.label) or is_miscounted:
            if divergence is not None:
                set_aside.append(key.label)
            continue
        sizes.append(0 if then is None else then.num_rows)
        if divergence is not None:
            divergences.append(divergence)
    divergences.sort(key=lambda divergence: (divergence.step, divergence.rank))
    return sizes, divergences, sorted(set(set_aside))


class _SeriesId(NamedTuple):
    table: str
    name: str | None
    context: str | None
    rank: int

    @property
    def label(self) -> str:
        return series_key(self.context, self.name or "sample ids")


def _series_of(record: RunRecord) -> Iterator[tuple[_SeriesId, pa.Table]]:
    for table, values in _VALUE_COLUMNS.items():
        rows = read_rows(record, table).select(["name", "context", "rank", "step", *values])
        if rows.num_rows == 0:
            continue
        series, rank = codes(rows["name"], rows["context"]), to_numpy(rows["rank"])
        order = np.lexsort((to_numpy(rows["step"]), rank, series))
        starts, rows = run_starts(series[order], rank[order]).tolist(), rows.take(order)
        for start, end in zip(starts, [*starts[1:], rows.num_rows], strict=True):
            labels = (rows[name][start].as_py() for name in ("name", "context", "rank"))
            yield (
                _SeriesId(table, *labels),
                rows.slice(start, end - start).select(["step", *values]),
            )


def _first_divergence(
    key: _SeriesId, then: pa.Table | None, now: pa.Table | None
) -> Divergence | None:
    sizes = [0 if rows is None else rows.num_rows for rows in (then, now)]
    at = min(sizes)
    if then is not None and now is not None:
        for name in then.column_names:
            at = _first_unequal(then[name].slice(0, at), now[name].slice(0, at))
    return None if at == max(sizes) else _divergence(key, at, then, now)


def _divergence(key: _SeriesId, at: int, then: pa.Table | None, now: pa.Table | None) -> Divergence:
    points = [_point(rows, at) for rows in (then, now)]
    step = min(point["step"] for point in points if point)
    values = (_value(point) if point and point["step"] == step else None for point in points)
    return Divergence(key.table, key.label, key.rank, step, *values)


def _point(rows: pa.Table | None, at: int) -> dict[str, Any] | None:
    return None if rows is None else next(iter(rows.slice(at, 1).to_pylist()), None)


def _value(point: dict[str, Any]) -> Any:
    def first_of(*columns: str) -> Any:
        return next((point[name] for name in columns if point.get(name) is not None), None)

    sample, value = first_of("sample", "sample_text"), first_of("int_value", "value", "text_value")
    if sample is None:
        return value
    return sample if value is None else {str(sample): value}


def _first_unequal(a: pa.ChunkedArray, b: pa.ChunkedArray) -> int:
    """Return the index of the first difference, or else the length. NaN equals NaN."""
    if a.equals(b):
        return len(a)
    if pa.types.is_floating(a.type) and not (a.null_count or b.null_count):
        x, y = to_numpy(a), to_numpy(b)
        unequal = np.flatnonzero((x != y) & ~(np.isnan(x) & np.isnan(y)))
        return int(unequal[0]) if len(unequal) else len(a)
    pairs = enumerate(zip(a, b, strict=True))
    return next((at for at, (x, y) in pairs if not _equal(x.as_py(), y.as_py())), len(a))


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    return a == b or all(isinstance(x, float) and math.isnan(x) for x in (a, b))


@dataclass
class _File:
    versions: list[str | None]  # These are digests, oldest first.
    is_from_stopped_attempt: bool  # No attempt that finished has saved it.


_Files = dict[tuple[int, str], _File]  # The key is the rank and the path.


def _compare_outputs(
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
