"""A run's metrics and system stats as lines to draw, and the mean of a group of runs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from provtrack._analysis.curves import ranks
from provtrack._analysis.curves.lines import (
    BUCKETS,
    Array,
    Line,
    Span,
    ThinnedLine,
    evenly_spaced,
    sorted_by_x,
    spike_steps,
    thin,
    training_loss,
)
from provtrack._analysis.curves.means import mean_of_lines, pooled_mean
from provtrack._analysis.curves.ranks import RankSeries, RowGroups
from provtrack._api.run_view import RunView
from provtrack._api.summary import run_summary
from provtrack._format.derived import Summary

__all__ = [
    "Axis",
    "Metric",
    "RowGroups",
    "SeriesReader",
    "Span",
    "Spikes",
    "ThinnedLine",
    "evenly_spaced",
    "group_mean",
    "line_by_step",
]

T = TypeVar("T")
Metric = tuple[str, str | None]  # a name and its context
Axis = Literal["step", "time"] | Metric  # Time is in seconds since the run's start.

# A run with fewer points is read in one pass, rather than once for each of its metrics.
_MAX_POINTS_AT_ONCE = 2_000_000
_MAX_CHECKPOINTS = 200
_MAX_STAT_LINES = 16


class Memo(Protocol):
    """Returns what `make` gave for this key before, or else calls it."""

    def __call__(self, key: Hashable, make: Callable[[], T]) -> T: ...


@dataclass(frozen=True)
class MetricChart:
    """One metric of one run."""

    ranks: int  # that logged it
    lines: dict[int | None, ThinnedLine]  # by rank, where None is the mean over ranks
    attempts: dict[int, float]  # the x at which each attempt but the first began
    checkpoints: dict[int, float]  # the x of each step that has a checkpoint


@dataclass(frozen=True)
class StatChart:
    """One system stat of one run, against time."""

    sources: int  # ranks, hosts or devices
    lines: list[tuple[str, ThinnedLine]]  # each with its label


@dataclass(frozen=True)
class Spikes:
    """The training loss, if there is one, and the steps of its spikes, worst first."""

    metric: Metric | None
    steps: list[int]


class _Contents(NamedTuple):
    series: dict[Metric, Summary]
    started: datetime | None
    max_points: int  # over all series and ranks


class SeriesReader:
    """Reads one run's lines. It keeps what it reads in `memo`, so that a zoom reads no file."""

    def __init__(self, view: RunView, memo: Memo = lambda key, make: make()) -> None:
        self._view, self._memo = view, memo

    def summaries(self) -> list[Summary]:
        return list(self._contents().series.values())

    def metric(
        self, metric: Metric, axis: Axis = "step", *, apart: bool = False, span: Span | None = None
    ) -> MetricChart:
        """Give a line for each rank if `apart`, and else their mean with a band."""
        series, lines = self._placed(metric, axis), self.lines(metric, axis, apart=apart)
        buckets = BUCKETS if len(lines) <= 4 else BUCKETS // 3
        firsts = ranks.first_rank_of_each_attempt(series)
        return MetricChart(
            ranks=len({part.rank for part in series}),
            lines={rank: thin(line, span, buckets) for rank, line in lines.items()},
            attempts={first.attempt: first.x[0] for first in firsts if first.attempt > 1},
            checkpoints=self._checkpoints(metric, axis),
        )

    def lines(self, metric: Metric, axis: Axis, *, apart: bool) -> dict[int | None, Line]:
        """Give the lines of `metric` with every point."""

        def make() -> dict[int | None, Line]:
            series = self._placed(metric, axis)
            if apart or len({part.rank for part in series}) < 2:
                return ranks.line_of_each_rank(series)
            return {None: ranks.mean_over_ranks(series)}

        return self._memo(("lines", metric, axis, apart), make)

    def loss_spikes(self) -> Spikes:
        loss = training_loss(self.summaries())
        if loss is None:
            return Spikes(None, [])
        metric = loss.name, loss.context
        lines = self.lines(metric, "step", apart=False).values()
        return Spikes(metric, [step for line in lines for step in spike_steps(thin(line))])

    def stat_names(self) -> list[str]:
        return [name for (name,) in self._system()]

    def stat(self, name: str) -> StatChart:
        """Give a line for each rank, host or device. Past 16, give their mean with a band."""

        def line_of(rows: pa.Table) -> Line:
            return sorted_by_x(Line(self._seconds(rows["time"]), rows["value"].to_numpy()))

        rows = self._system().get((name,))
        if rows is None:
            return StatChart(0, [])
        is_of_rank = rows["scope"][0].as_py() == "process"
        sources = RowGroups(rows, "rank" if is_of_rank else "host", "device")
        if len(sources) > _MAX_STAT_LINES:
            mean = pooled_mean(line_of(rows), min(rows.num_rows // len(sources), BUCKETS))
            return StatChart(len(sources), [(f"mean of {len(sources):,}", thin(mean))])
        lines = []
        for (owner, device), readings in sources.items():
            words = [f"rank {owner}" if is_of_rank else owner, (device or "")[:16]]
            label = " · ".join(filter(None, words))
            lines.append((label, thin(line_of(readings), buckets=BUCKETS // 3)))
        return StatChart(len(sources), sorted(lines, key=lambda line: line[0]))

    def _contents(self) -> _Contents:
        def read() -> _Contents:
            summary = run_summary(self._view._paths, check=False)
            series = {(row.name, row.context): row for row in summary.series or ()}
            n_ranks = max((len(attempt.ranks) for attempt in summary.attempts), default=1)
            n_points = n_ranks * sum(row.count for row in series.values())
            return _Contents(series, summary.started, n_points)

        return self._memo("contents", read)

    def _by_rank(self, metric: Metric) -> list[RankSeries]:
        contents, (name, context) = self._contents(), metric
        if contents.max_points <= _MAX_POINTS_AT_ONCE:
            groups = self._memo(
                "metrics", lambda: RowGroups(self._view.metrics(), "name", "context")
            )
            if metric not in groups:
                return []
            return self._memo(("by rank", metric), lambda: ranks.split_by_rank(groups[metric]))

        def read() -> list[RankSeries]:
            is_shared = sum(other == name for other, _ in contents.series) > 1
            rows = self._view.metrics(name, context=context if is_shared else None)
            if context is None and rows["context"].null_count < len(rows):
                rows = rows.filter(rows["context"].is_null())
            return ranks.split_by_rank(rows)

        return self._memo(("by rank", metric), read) if metric in contents.series else []

    def _placed(self, metric: Metric, axis: Axis) -> list[RankSeries]:
        """Give each rank's series its `x` on this axis."""
        if axis == "step":
            return self._by_rank(metric)

        def place() -> list[RankSeries]:
            series = self._by_rank(metric)
            if axis == "time":
                return [part._replace(x=self._seconds(part.time)) for part in series]
            other = self._by_rank(axis)
            return [part._replace(x=ranks.values_along(part, other)) for part in series]

        return self._memo(("placed", metric, axis), place)

    def _seconds(self, time: pa.ChunkedArray) -> Array:
        time_us, started = time.cast(pa.int64()).to_numpy(), self._contents().started
        start_us = started.timestamp() * 1e6 if started else time_us.min()
        return np.asarray((time_us - start_us) / 1e6)

    def _checkpoints(self, metric: Metric, axis: Axis) -> dict[int, float]:
        def read_steps() -> list[int]:
            saves = (row for row in self._view.artifacts().to_pylist() if row["role"] == "output")
            steps = sorted({row["step"] for row in saves if row["kind"] == "checkpoint"} - {None})
            return [steps[index] for index in evenly_spaced(len(steps), _MAX_CHECKPOINTS)]

        steps, series = self._memo("checkpoint steps", read_steps), self._placed(metric, axis)
        if not steps or not series or axis == "step":
            return {step: step for step in steps}
        places = self._memo(("checkpoints", metric, axis), lambda: ranks.x_of_steps(series, steps))
        return {step: x for step, x in zip(steps, places, strict=True) if np.isfinite(x)}

    def _system(self) -> RowGroups:
        return self._memo("system", lambda: RowGroups(self._view.system(), "name"))


def group_mean(
    runs: Sequence[SeriesReader], metric: Metric, axis: Axis, *, apart: bool, span: Span | None
) -> ThinnedLine:
    """Average the lines that these runs have of a metric, in a band that spans their points."""
    lines = [line for run in runs for line in run.lines(metric, axis, apart=apart).values()]
    return mean_of_lines(lines, span)


def line_by_step(rows: pa.Table) -> ThinnedLine:
    """Make a line of any table that has the columns `step` and `value`."""
    return thin(sorted_by_x(Line(rows["step"].to_numpy(), rows["value"].to_numpy().astype(float))))
