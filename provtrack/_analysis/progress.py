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
# A run has stalled after this long with no new step, and this many of its usual gaps between steps.
_MIN_STILL_S, _MIN_STILL_GAPS = 10.0, 5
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
    moved_at_s: float  # when its last step was first logged
    first_step: int | None
    step_gap_s: float  # the usual time from one logged step to the next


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
    stalled_s: float | None = None  # since the last new step, if that is unusually long


@dataclass(frozen=True)
class LatestValue:
    """The newest point of one metric of a live run.

    Attributes:
        name: The metric's name.
        context: Its context, or None.
        value: Its newest value.
        step: The step of that value, or None if it is not known.
    """

    name: str
    context: str | None
    value: float
    step: int | None


@dataclass(frozen=True)
class LiveStatus:
    """Where a live run is now, from the newest points of the first rank that logs.

    Attributes:
        step: The newest step of the metric that is logged most often, or None if it is not known.
        steps_per_s: The recent pace. None before two steps, and while the run is stalled.
        done: The part of the run that is done, from 0 to 1, if a param gives the run's length.
        left_s: The time left at this pace, if both are known.
        stalled_s: The time since the last new step if that is unusually long, and otherwise None.
        rank: The rank that these figures are of.
        metrics: The newest value of each metric, the most often logged first.
    """

    step: int | None
    steps_per_s: float | None
    done: float | None
    left_s: float | None
    stalled_s: float | None
    rank: int
    metrics: list[LatestValue]


class ProgressReader:
    """Remembers what it has read, and reads again only a segment that has grown."""

    def __init__(self, paths: RunPaths) -> None:
        self._paths = paths
        # The size and series of each segment, as the previous read and the current one saw it.
        self._previous: dict[tuple[str, SegmentId], tuple[int, list[RecentSeries]]] = {}
        self._current: dict[tuple[str, SegmentId], tuple[int, list[RecentSeries]]] = {}

    def read(self, *, every_rank: bool = True) -> RunProgress:
        """Read the progress. Without `every_rank`, only the first rank that logs is looked at."""
        record = RunRecord(self._paths)
        segments = {table: segments_by_writer(record, table) for table in ("metrics", "system")}
        progress = RunProgress(record.summary(), [], [])
        for writer in record.attempts[-1].ranks if record.attempts else ():
            metrics, system = (segments[table].get(writer.id, []) for table in segments)
            n_segments = 2 if progress.curves else _CURVE_SEGMENTS
            curves = self._read_series(record, "metrics", metrics[-n_segments:])
            if len(record.attempts) == 1 and len(metrics) <= n_segments:
                curves = [_with_counted_step(curve) for curve in curves]
            if curves and not progress.curves:
                progress.curves, progress.curves_rank = curves, writer.id.rank
            if every_rank:
                stats = self._read_series(record, "system", system[-2:])
                progress.ranks.append(_health(writer, curves, stats))
            elif curves:
                break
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
                merged[curve.name, curve.context] = _joined(earlier, curve) if earlier else curve
        return list(merged.values())


def live_status(paths: RunPaths) -> LiveStatus | None:
    """Return where the run is now, or None if it is not running."""
    progress = ProgressReader(paths).read(every_rank=False)
    if progress.run.status != "running":
        return None
    curves = sorted(progress.curves, key=lambda curve: -len(curve.values))
    return LiveStatus(
        step=progress.step,
        steps_per_s=progress.steps_per_s,
        done=progress.done,
        left_s=progress.left_s,
        stalled_s=progress.stalled_s,
        rank=progress.curves_rank,
        metrics=[LatestValue(c.name, c.context, float(c.values[-1]), c.step) for c in curves],
    )


def _joined(earlier: RecentSeries, later: RecentSeries) -> RecentSeries:
    """Join a series' parts of two segments. The later one may be too short to show a pace."""
    has_moved = later.step is None or not earlier.step == later.first_step == later.step
    gap_between_s = later.moved_at_s - earlier.moved_at_s if has_moved else 0.0
    return later._replace(
        values=np.concatenate([earlier.values, later.values]),
        steps_per_s=later.steps_per_s or earlier.steps_per_s,
        usual_gap_s=later.usual_gap_s or earlier.usual_gap_s,
        moved_at_s=later.moved_at_s if has_moved else earlier.moved_at_s,
        step_gap_s=later.step_gap_s or earlier.step_gap_s or gap_between_s,
    )


def _with_counted_step(whole: RecentSeries) -> RecentSeries:
    """Give a series that was read whole, and logged with no step, the step that readers give it."""
    return whole._replace(step=len(whole.values) - 1) if whole.step is None else whole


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
        is_new_step = np.ones(end - start, bool)
        if has_step[start:end].all():
            is_new_step[1:] = steps[start + 1 : end] != steps[start:last]
        moves_s = times[start:end][is_new_step][-_RATE_POINTS:]
        curves.append(
            RecentSeries(
                rows["name"][start].as_py(),
                rows[label][start].as_py(),
                values[start:end].copy(),
                int(steps[last]) if has_step[last] else None,
                float(times[last]),
                count / seconds if count > 0 and seconds > 0 else None,
                seconds / max(last - first, 1),
                float(moves_s[-1]),
                int(steps[start]) if has_step[start] else None,
                float(moves_s[-1] - moves_s[0]) / max(len(moves_s) - 1, 1),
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
    """Fill in the step, the rate and, if a param gives the run's length, the time left.

    A run that has stalled has neither a rate nor a time left.
    """
    busiest = _busiest(progress.curves)
    if busiest is None:
        return
    progress.step = busiest.step
    still_s = datetime.now(UTC).timestamp() - busiest.moved_at_s
    # Until it has made two steps, a run has no usual gap to be late by.
    if busiest.step_gap_s and still_s > max(_MIN_STILL_S, _MIN_STILL_GAPS * busiest.step_gap_s):
        progress.stalled_s = still_s
    else:
        progress.steps_per_s = busiest.steps_per_s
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
