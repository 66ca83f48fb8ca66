"""How a live run is doing, from its newest segments alone, so that each read costs the same."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._format.derived import RankSummary, RunSummary
from provtrack._format.paths import RunPaths, SegmentId
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.columns import Floats, codes, run_starts, to_numpy, validity
from provtrack._storage.tables.segments import read_segment, segments_by_writer
from provtrack._storage.writers import WriterLog

_CURVE_SEGMENTS = 8
_RATE_POINTS = 200
_MIN_STALL_S = 30.0
_LATE_HEARTBEAT_S = 20.0
_TOTAL_STEPS = ("total_steps", "max_steps", "num_steps", "n_steps", "steps", "max_iters")
_TOTAL_EPOCHS = ("epochs", "max_epochs", "num_epochs", "n_epochs", "num_train_epochs")


class RecentSeries(NamedTuple):
    """The newest values of a metric or a system stat on one rank."""

    name: str
    context: str | None
    values: Floats
    step: int | None  # of the last point, if it was given one
    logged_at_s: float
    steps_per_s: float | None
    usual_gap_s: float


@dataclass
class RankHealth:
    """How one rank of the latest attempt is doing."""

    rank: RankSummary
    step: int | None = None
    silent_s: float | None = None  # since its last point
    stats: dict[str, float] = field(default_factory=dict)  # the newest of each system stat
    trouble: str = ""


@dataclass
class RunProgress:
    """How far a live run has come. The `curves` are those of the first rank that logs."""

    run: RunSummary
    ranks: list[RankHealth]
    curves: list[RecentSeries]
    curves_rank: int = 0
    step: int | None = None
    steps_per_s: float | None = None
    done: float | None = None  # a fraction, where the params say how long the run is
    left_s: float | None = None


class ProgressReader:
    """Remembers what it has read, and reads again only a segment that has grown."""

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        # The size and series of each segment, as the previous read and the current one saw it.
        self._previous: dict[tuple[str, SegmentId], tuple[int, list[RecentSeries]]] = {}
        self._current: dict[tuple[str, SegmentId], tuple[int, list[RecentSeries]]] = {}

    def read(self) -> RunProgress:
        record = RunRecord(self._paths)
        segments = {table: segments_by_writer(record, table) for table in ("metrics", "system")}
        progress = RunProgress(record.summary(), [], [])
        for writer in record.attempts[-1].ranks if record.attempts else ():
            metrics, system = (segments[table].get(writer.id, []) for table in segments)
            n_segments = 2 if progress.curves else _CURVE_SEGMENTS
            curves = self._read_series(record, "metrics", metrics[-n_segments:])
            if curves and not progress.curves:
                progress.curves, progress.curves_rank = curves, writer.id.rank
            stats = self._read_series(record, "system", system[-2:])
            progress.ranks.append(_health(writer, curves, stats))
        self._previous, self._current = self._current, {}
        _add_progress(progress)
        return progress

    def _read_series(
        self, record: RunRecord, table: str, segments: list[SegmentId]
    ) -> list[RecentSeries]:
        merged: dict[tuple[str, str | None], RecentSeries] = {}
        for segment in segments:
            try:
                size = self._paths.segment(segment).stat().st_size
            except OSError:  # it is Parquet now, and will not change
                size = -1
            known = self._previous.get((table, segment))
            if known is None or known[0] != size:
                known = size, _split_by_series(read_segment(record, table, segment))
            self._current[table, segment] = known
            for curve in known[1]:
                earlier = merged.get((curve.name, curve.context))
                if earlier is not None:
                    curve = curve._replace(
                        values=np.concatenate([earlier.values, curve.values]),
                        steps_per_s=curve.steps_per_s or earlier.steps_per_s,
                        usual_gap_s=curve.usual_gap_s or earlier.usual_gap_s,
                    )
                merged[curve.name, curve.context] = curve
        return list(merged.values())


def _split_by_series(rows: pa.Table) -> list[RecentSeries]:
    """Split rows that are grouped by series already."""
    if rows.num_rows == 0:
        return []
    label = "context" if "context" in rows.column_names else "device"
    starts = run_starts(codes(rows["name"], rows[label])).tolist()
    values, times = to_numpy(rows["value"]), to_numpy(rows["time"]) / 1e6
    has_step = validity(rows["step"]) if label == "context" else np.zeros(len(values), bool)
    steps = to_numpy(rows["step"]) if label == "context" else has_step
    curves = []
    for start, end in zip(starts, [*starts[1:], len(values)], strict=True):
        first, last = max(start, end - _RATE_POINTS), end - 1
        seconds = float(times[last] - times[first])
        count = int(steps[last] - steps[first]) if has_step[[first, last]].all() else last - first
        curves.append(
            RecentSeries(
                rows["name"][start].as_py(),
                rows[label][start].as_py(),
                values[start:end].copy(),
                int(steps[last]) if has_step[last] else None,
                float(times[last]),
                count / seconds if count > 0 and seconds > 0 else None,
                seconds / max(last - first, 1),
            )
        )
    return curves


def _busiest(curves: list[RecentSeries]) -> RecentSeries | None:
    return max(curves, key=lambda curve: len(curve.values), default=None)


def _health(
    writer: WriterLog, curves: list[RecentSeries], system: list[RecentSeries]
) -> RankHealth:
    health, now = RankHealth(writer.summary), datetime.now(UTC)
    for curve in system:  # of several devices, the most loaded
        health.stats[curve.name] = max(curve.values[-1], health.stats.get(curve.name, -np.inf))
    busiest = _busiest(curves)
    if busiest is not None:
        health.step = busiest.step
        health.silent_s = max(now.timestamp() - max(curve.logged_at_s for curve in curves), 0)
    if health.rank.status != "running":
        health.trouble = health.rank.failure.type if health.rank.failure else ""
    elif writer.last_seen and (now - writer.last_seen).total_seconds() > _LATE_HEARTBEAT_S:
        health.trouble = "no heartbeat"
    elif busiest and (health.silent_s or 0) > max(_MIN_STALL_S, 20 * busiest.usual_gap_s):
        health.trouble = "not logging"
    return health


def _add_progress(progress: RunProgress) -> None:
    """Fill in the step, the rate and, if a param gives the run's length, the time left."""
    busiest = _busiest(progress.curves)
    if busiest is None:
        return
    progress.step, progress.steps_per_s = busiest.step, busiest.steps_per_s
    sizes = {
        name.rpartition(".")[2].lower(): value
        for name, value in progress.run.params.items()
        if type(value) in (int, float) and value > 0
    }
    steps = next((sizes[name] for name in _TOTAL_STEPS if name in sizes), None)
    epochs = next((sizes[name] for name in _TOTAL_EPOCHS if name in sizes), None)
    epoch = next((curve.values[-1] for curve in progress.curves if curve.name == "epoch"), None)
    if steps and progress.step is not None and 0 <= progress.step <= steps:
        progress.done = progress.step / steps
    elif epochs and epoch is not None and 0 <= epoch <= epochs:
        progress.done = float(epoch / epochs)
    if progress.done and progress.step and progress.steps_per_s:
        progress.left_s = progress.step * (1 / progress.done - 1) / progress.steps_per_s
