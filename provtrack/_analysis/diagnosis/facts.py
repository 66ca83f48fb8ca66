"""What several detectors need of a run. Each part is read once, when it is first asked for."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from provtrack._analysis.phases.imbalance import Workload, workload_of
from provtrack._analysis.phases.rank_time import Points, RankTime, rank_time
from provtrack._analysis.phases.stragglers import StragglerReport, find_stragglers
from provtrack._analysis.phases.timeline import read_timeline
from provtrack._errors import NotFoundError
from provtrack._format.derived import Summary
from provtrack._format.events import Severity
from provtrack._storage.replicas import stages_of
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.series.history import History, read_rows
from provtrack._storage.series.losses import is_loss, is_of_training, training_losses
from provtrack._storage.tables import columns
from provtrack._storage.tables.columns import Floats, Ints, to_numpy
from provtrack._storage.tables.segments import segments_by_writer

# The pairs of system stats that give the use of a host's memory and its limit.
HOST_MEMORY_STATS = (
    ("container_memory_used_bytes", "container_memory_limit_bytes"),
    ("memory_used_bytes", "memory_total_bytes"),
)


class Curve(NamedTuple):
    """The points of one series on one rank, in the order in which they were logged."""

    rank: int
    attempt: Ints
    step: Ints
    time_s: Floats
    value: Floats


class Readings(NamedTuple):
    """One system stat of one device, as one rank sampled it in one attempt."""

    attempt: int
    rank: int
    host: str | None
    device: str | None
    time_s: Floats
    value: Floats


class Facts:
    """With `is_thorough` false, detectors read points only where the summaries give them cause."""

    def __init__(
        self, record: RunRecord, read_series: Callable[[], list[Summary]], *, is_thorough: bool
    ) -> None:
        self.record, self._read_series, self.is_thorough = record, read_series, is_thorough
        self._curves: dict[object, list[Curve]] = {}
        self._times: dict[tuple[int, int], RankTime | None] = {}
        self._phase_segments = segments_by_writer(record, "phases")

    @cached_property
    def series(self) -> list[Summary]:
        return self._read_series()

    @cached_property
    def losses(self) -> list[Summary]:
        return training_losses(self.series)

    def severity_in(self, attempt: Attempt) -> Severity:
        """Return the severity of what has ended an attempt."""
        return "error" if attempt is self.record.attempts[-1] else "info"

    def curves(self, series: Summary, history: History = "current") -> list[Curve]:
        key = series.name, series.context, history if len(self.record.attempts) > 1 else None
        if key not in self._curves:
            rows = read_rows(
                self.record, "metrics", [series.name], context=series.context, history=history
            )
            rows = rows.filter(columns.is_in(rows["context"], [series.context]))
            rank, attempt, step, time, value = (
                to_numpy(rows[name]) for name in ("rank", "attempt", "step", "time", "value")
            )
            self._curves[key] = [
                Curve(int(rank[at[0]]), attempt[at], step[at], time[at] / 1e6, value[at])
                for at in _groups(rank)
            ]
        return self._curves[key]

    def readings(self, name: str) -> list[Readings]:
        rows = columns.with_label(self._system, "name", [name])
        if not rows.num_rows:
            return []
        attempt, rank, time, value = (
            to_numpy(rows[column]) for column in ("attempt", "rank", "time", "value")
        )
        return [
            Readings(
                *(int(attempt[at[0]]), int(rank[at[0]])),
                *(rows["host"][at[0]].as_py(), rows["device"][at[0]].as_py()),
                *(time[at] / 1e6, value[at]),
            )
            for at in _groups(attempt, rank, columns.codes(rows["device"]))
        ]

    def time_of(self, attempt: Attempt, rank: int) -> RankTime | None:
        """Return a rank's steps in an attempt, or None if it recorded no phase and no series."""
        if (attempt.number, rank) not in self._times:
            writers = [writer.id for writer in attempt.ranks if writer.id.rank == rank]
            segments = self._phase_segments.get(writers[-1], []) if writers else []
            timeline = read_timeline(self.record, segments)
            time = rank_time(timeline, lambda: self._points(attempt, rank))
            self._times[attempt.number, rank] = time
        return self._times[attempt.number, rank]

    def times(self, attempt: Attempt) -> dict[int, RankTime]:
        ranks = sorted({writer.id.rank for writer in attempt.ranks})
        times = {rank: self.time_of(attempt, rank) for rank in ranks}
        return {rank: time for rank, time in times.items() if time is not None}

    def last_step(self, attempt: Attempt, ranks: list[int]) -> int | None:
        """Return the last step of the first of these ranks whose steps have numbers."""
        for rank in ranks:
            time = self.time_of(attempt, rank)
            if time is not None and time.step is not None:
                return int(time.step[-1])
        return None

    @cached_property
    def training_s(self) -> float:
        """The time from the first step to the last, added up over the attempts."""
        by_attempt = (self.times(attempt).values() for attempt in self.record.attempts)
        return sum(
            max((float(t.periods_s.sum()) for t in each), default=0.0) for each in by_attempt
        )

    @cached_property
    def stragglers(self) -> StragglerReport:
        if any(len(attempt.ranks) > 1 for attempt in self.record.attempts):
            try:
                return find_stragglers(self.record)
            except NotFoundError:  # it has no phases
                pass
        return StragglerReport([], 0)

    @cached_property
    def workloads(self) -> list[Workload]:
        """The work of each attempt in which ranks can be compared."""
        workloads = []
        for attempt in self.record.attempts:
            stages = stages_of(attempt.ranks).items()
            ranks = {stage: [writer.id.rank for writer in writers] for stage, writers in stages}
            collectives = self.stragglers.collectives.items()
            in_attempt = {rank: each for (n, rank), each in collectives if n == attempt.number}
            workloads.append(workload_of(self.times(attempt), ranks, in_attempt))
        return [workload for workload in workloads if workload is not None]

    @cached_property
    def _system(self) -> pa.Table:
        return read_rows(self.record, "system", history="all")

    @cached_property
    def _main_curves(self) -> dict[int, Curve]:
        training = filter(is_of_training, self.series)
        main = max(training, key=lambda s: (s.count, is_loss(s.name)), default=None)
        return {} if main is None else {curve.rank: curve for curve in self.curves(main, "all")}

    def _points(self, attempt: Attempt, rank: int) -> Points | None:
        curve = self._main_curves.get(rank)
        if curve is None:
            return None
        at = curve.attempt == attempt.number
        return Points(curve.time_s[at], curve.step[at])


def _groups(*keys: Ints) -> Iterator[Ints]:
    if len(keys[0]):
        order, starts, _ = columns.group(*keys)
        yield from np.split(order, starts[1:])
