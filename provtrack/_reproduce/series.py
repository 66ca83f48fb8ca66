"""Compares the series of a reproduction with those of the original, bit for bit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._autolog.steps import CONTEXT
from provtrack._format.text import series_key
from provtrack._reproduce.execute import Replay
from provtrack._reproduce.original import OriginalRun
from provtrack._reproduce.timings import CompareOptions
from provtrack._reproduce.trials import TrialPath, label
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.tables.columns import codes, run_starts, to_numpy

_VALUE_COLUMNS = {
    "metrics": ("value", "int_value"),
    "arrays": ("value", "int_value", "text_value", "shape"),
    "samples": ("sample", "sample_text", "value"),
}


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
        trial: The trial that logged it, if that is one within the compared run.
    """

    table: str
    series: str
    rank: int
    step: int
    then: Any
    now: Any
    trial: str | None = None


def compare_series(
    original: OriginalRun, replay: Replay, options: CompareOptions
) -> tuple[list[int], list[Divergence], list[str]]:
    """Return the length of each compared series, the divergences, and the names set aside."""
    old, new = _all_series(original.compared), _all_series(replay.compared)
    sizes, divergences, set_aside = [], [], []
    # Without `provtrack run`, or after a stop, the original may lack series of the replay.
    keys = old | new if original.is_tracked and not original.was_stopped else old
    for key in keys:
        then, now = old.get(key), new.get(key)
        source = original.compared.get(key.trial, original.record)
        if source.status != "finished" and then is not None and now is not None:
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
    trial: TrialPath
    table: str
    name: str | None
    context: str | None
    rank: int

    @property
    def label(self) -> str:
        return series_key(self.context, self.name or "sample ids")


def _all_series(runs: dict[TrialPath, RunRecord]) -> dict[_SeriesId, pa.Table]:
    return {key: rows for trial, run in runs.items() for key, rows in _series_of(trial, run)}


def _series_of(trial: TrialPath, record: RunRecord) -> Iterator[tuple[_SeriesId, pa.Table]]:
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
                _SeriesId(trial, table, *labels),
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
    old, new = (_value(point) if point and point["step"] == step else None for point in points)
    return Divergence(key.table, key.label, key.rank, step, old, new, label(key.trial))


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
