"""A run's metrics and system stats as lines to draw, and the mean of a group of runs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from provtrack._analysis.curves import ranks
from provtrack._analysis.curves.families import Family, families_of, matching_names
from provtrack._analysis.curves.heat_maps import LayerMap, layer_map
from provtrack._analysis.curves.lines import (
    BUCKETS,
    Array,
    Line,
    Span,
    ThinnedLine,
    evenly_spaced,
    sorted_by_x,
    thin,
)
from provtrack._analysis.curves.means import GroupLine, mean_of_lines, pooled_mean
from provtrack._analysis.curves.ranks import RankSeries, RowGroups
from provtrack._analysis.curves.rolled_up import RolledUpLine, rolled_up_line
from provtrack._analysis.diagnosis.facts import Curve
from provtrack._analysis.diagnosis.spike import spike_steps
from provtrack._api.run_view import RunView
from provtrack._api.summary import series_summaries
from provtrack._errors import BadValueError
from provtrack._format.derived import GapSummary, Summary
from provtrack._format.events import Start
from provtrack._format.text import series_key
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.gaps import read_gaps
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.rollups.access import is_rolled_up
from provtrack._storage.run import RunRecord
from provtrack._storage.series.losses import is_loss, training_losses

__all__ = [
    "Axis",
    "Family",
    "GroupLine",
    "LayerMap",
    "Memo",
    "Metric",
    "RowGroups",
    "SeriesReader",
    "Span",
    "Spikes",
    "ThinnedLine",
    "evenly_spaced",
    "families_of",
    "group_mean",
    "is_loss",
    "line_by_step",
    "matching_names",
]

T = TypeVar("T")
Metric = tuple[str, str | None]  # a name and its context
Axis = Literal["step", "time"] | Metric  # Time is in seconds since the run's start.

# A run with fewer points is read in one pass, rather than once for each of its metrics.
_MAX_POINTS_AT_ONCE = 2_000_000
_MAX_POINTS_OF_RANKS = 100_000_000  # They take about 5 GB.
_MAX_POINTS_FOR_SPIKES = 20_000_000
_BUCKETS_IN_FULL = 500_000
_MAX_ROWS_OF_A_MAP = 512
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
    """A metric, if there is one to look at, and the steps of its spikes, worst first."""

    metric: Metric | None
    steps: list[int]
    why_not: str | None = None  # if no spike could be looked for


class _Outline(NamedTuple):
    record: RunRecord
    started: datetime | None
    is_rolled_up: bool


class SeriesReader:
    """Reads one run's lines. It keeps what it reads in `memo`, so that a zoom reads no file."""

    def __init__(self, view: RunView, memo: Memo = lambda key, make: make()) -> None:
        self._view, self._memo = view, memo

    def summaries(self) -> list[Summary]:
        return list(self._summaries().values())

    def metric(
        self,
        metric: Metric,
        axis: Axis = "step",
        *,
        apart: bool = False,
        span: Span | None = None,
        in_full: bool = False,
    ) -> MetricChart:
        """Give a line for each rank if `apart`, and else their mean with a band.

        With `in_full`, only a line of over a million points is thinned.
        """
        buckets = _BUCKETS_IN_FULL if in_full else BUCKETS
        rolled = self._rolled_up(metric, axis, span, apart=apart)
        if rolled is not None:
            rank = rolled.ranks[0] if len(rolled.ranks) == 1 else None
            return MetricChart(
                ranks=len(rolled.ranks),
                lines={rank: thin(rolled.line, span, buckets)},
                attempts={number: x for number, x in rolled.attempts.items() if number > 1},
                checkpoints=self._checkpoints_on(sorted_by_x(rolled.steps), axis),
            )
        series, lines = self._placed(metric, axis), self._whole_lines(metric, axis, apart=apart)
        if len(lines) > 4 and not in_full:
            buckets //= 3
        firsts = ranks.first_rank_of_each_attempt(series)
        return MetricChart(
            ranks=len({part.rank for part in series}),
            lines={rank: thin(line, span, buckets) for rank, line in lines.items()},
            attempts={first.attempt: first.x[0] for first in firsts if first.attempt > 1},
            checkpoints=self._checkpoints(metric, axis),
        )

    def lines(
        self, metric: Metric, axis: Axis, *, apart: bool, span: Span | None = None
    ) -> list[Line]:
        """Give the lines of `metric`, with at least what a chart of `span` needs."""
        rolled = self._rolled_up(metric, axis, span, apart=apart)
        if rolled is not None:
            return [rolled.line]
        return list(self._whole_lines(metric, axis, apart=apart).values())

    def _rolled_up(
        self, metric: Metric, axis: Axis, span: Span | None, *, apart: bool
    ) -> RolledUpLine | None:
        """Read the rollup, if the run has one and it can answer: it has means, by step and time."""
        record, started, is_rolled = self._outline()
        if not is_rolled or not (axis == "step" or (axis == "time" and started)):
            return None
        start_us = started.timestamp() * 1e6 if started and axis == "time" else None
        if span is None:
            key = "rolled up", metric, axis
            rolled = self._memo(key, lambda: rolled_up_line(record, metric, start_us, None))
        else:
            rolled = rolled_up_line(record, metric, start_us, span)
        return None if rolled is None or (apart and len(rolled.ranks) > 1) else rolled

    def _whole_lines(self, metric: Metric, axis: Axis, *, apart: bool) -> dict[int | None, Line]:
        def make() -> dict[int | None, Line]:
            series = self._placed(metric, axis)
            if apart or len({part.rank for part in series}) < 2:
                return ranks.line_of_each_rank(series)
            return {None: ranks.mean_over_ranks(series)}

        return self._memo(("lines", metric, axis, apart), make)

    def spikes(self, metric: Metric | None = None) -> Spikes:
        """Find what `RunView.diagnose` calls spikes, in a metric or else in the training loss."""
        if metric is None:
            losses = training_losses(self.summaries())
            if not losses:
                return Spikes(None, [], "No metric has `loss` in its name.")
            metric = losses[0].name, losses[0].context
        if self.count_points(metric) > _MAX_POINTS_FOR_SPIKES:
            return Spikes(metric, [], f"It has over {_MAX_POINTS_FOR_SPIKES:,} points.")
        steps = self._memo(("spikes", metric), lambda: spike_steps(self._curves(metric)))
        if steps is None:
            return Spikes(metric, [], "It has too few points to tell a spike from its usual level.")
        return Spikes(metric, steps)

    def _curves(self, metric: Metric) -> list[Curve]:
        by_rank: dict[int, list[tuple[Array, ...]]] = {}
        for part in self._by_rank(metric):
            attempt = np.full(len(part.step), part.attempt)
            fields = attempt, part.step, self._seconds(part.time), part.value
            by_rank.setdefault(part.rank, []).append(fields)
        return [
            Curve(rank, *map(np.concatenate, zip(*parts, strict=True)))
            for rank, parts in by_rank.items()
        ]

    def count_ranks(self) -> int:
        """Count the ranks of the attempt that had the most."""
        return max([1, *(len(each.ranks) for each in self._outline().record.attempts)])

    def count_points(self, metric: Metric) -> int:
        """Count the points over all ranks, if the run has a rollup, and else those of one rank."""
        rolled = self._rolled_up(metric, "step", None, apart=False)
        if rolled is not None:
            return rolled.line.n_points * len(rolled.ranks)
        summary = self._summaries().get(metric)
        return summary.count if summary else 0

    def heat_map(self, pattern: str, span: Span | None = None) -> LayerMap:
        """Map the metrics whose names fit the pattern over steps, each as its mean over ranks."""
        with gc_paused():
            names = {series_key(each[1], each[0]): each for each in self._summaries()}
        matching = matching_names(pattern, names)
        chosen = [matching[index] for index in evenly_spaced(len(matching), _MAX_ROWS_OF_A_MAP)]
        lines = {name: self.lines(names[name], "step", apart=False) for name in chosen}
        return layer_map({name: each[0] for name, each in lines.items() if each}, matching, span)

    def gaps(self) -> list[GapSummary]:
        """Give `RunView.gaps`. The events are not read again, unless the run may have died."""
        record = self._outline().record
        return self._view.gaps if record.status == "running" else read_gaps(record)

    def damage(self) -> list[str]:
        """List the damage that reading has come across so far."""
        found: set[str] = self._memo("damage", set)
        found.update(self._view._reported, self._outline().record.damage)
        return sorted(found)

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
        for owner, device in sorted(
            sources, key=lambda source: [(key is None, key) for key in source]
        ):
            readings = sources[owner, device]
            words = [f"rank {owner}" if is_of_rank else owner, (device or "")[:16]]
            label = " · ".join(filter(None, words))
            lines.append((label, thin(line_of(readings), buckets=BUCKETS // 3)))
        return StatChart(len(sources), lines)

    def _outline(self) -> _Outline:
        def read() -> _Outline:
            with gc_paused(), self._view._record() as record:
                started = min((start.time for start in record.of(Start)), default=None)
                return _Outline(record, started, is_rolled_up(record))

        return self._memo("outline", read)

    def _summaries(self) -> dict[Metric, Summary]:
        def read() -> dict[Metric, Summary]:
            record = self._outline().record
            with gc_paused():
                summaries = series_summaries(record, cached_summary(record.paths))
            return {(row.name, row.context): row for row in summaries}

        return self._memo("summaries", read)

    def _is_small(self) -> bool:
        return (
            self.count_ranks() * sum(row.count for row in self.summaries()) <= _MAX_POINTS_AT_ONCE
        )

    def _by_rank(self, metric: Metric) -> list[RankSeries]:
        summaries, (name, context) = self._summaries(), metric
        if metric not in summaries:
            return []
        if self._memo("is small", self._is_small):
            groups = self._memo(
                "metrics", lambda: RowGroups(self._view.metrics(), "name", "context")
            )
            if metric not in groups:
                return []
            return self._memo(("by rank", metric), lambda: ranks.split_by_rank(groups[metric]))

        def read() -> list[RankSeries]:
            self._refuse_if_too_long(metric)
            is_shared = sum(other == name for other, _ in summaries) > 1
            rows = self._view.metrics(name, context=context if is_shared else None)
            if context is None and rows["context"].null_count < len(rows):
                rows = rows.filter(rows["context"].is_null())
            return ranks.split_by_rank(rows)

        return self._memo(("by rank", metric), read)

    def _refuse_if_too_long(self, metric: Metric) -> None:
        n_points = self.count_points(metric) if self._outline().is_rolled_up else 0
        if n_points > _MAX_POINTS_OF_RANKS:
            raise BadValueError(
                f"{metric[0]!r} has about {n_points:,} points over its ranks. Past "
                f"{_MAX_POINTS_OF_RANKS:,}, choose the mean over ranks, by step or by time."
            )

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
        time_us, started = time.cast(pa.int64()).to_numpy(), self._outline().started
        start_us = started.timestamp() * 1e6 if started else time_us.min()
        return np.asarray((time_us - start_us) / 1e6)

    def _checkpoints(self, metric: Metric, axis: Axis) -> dict[int, float]:
        def place() -> dict[int, float]:
            series = self._placed(metric, axis)
            if not series or axis == "step" or not self._checkpoint_steps():
                return {step: step for step in self._checkpoint_steps()}
            return self._checkpoints_on(ranks.x_by_step(series), axis)

        return self._memo(("checkpoints", metric, axis), place)

    def _checkpoints_on(self, x_by_step: Line, axis: Axis) -> dict[int, float]:
        """Interpolate where the checkpoints are. One outside the metric's range is left out."""
        steps = self._checkpoint_steps()
        if axis == "step" or not steps:
            return {step: step for step in steps}
        places = np.interp(steps, x_by_step.x, x_by_step.y, left=np.nan, right=np.nan)
        return {step: x for step, x in zip(steps, places, strict=True) if np.isfinite(x)}

    def _checkpoint_steps(self) -> list[int]:
        def read() -> list[int]:
            saves = (row for row in self._view.artifacts().to_pylist() if row["role"] == "output")
            steps = sorted({row["step"] for row in saves if row["kind"] == "checkpoint"} - {None})
            return [steps[index] for index in evenly_spaced(len(steps), _MAX_CHECKPOINTS)]

        return self._memo("checkpoint steps", read)

    def _system(self) -> RowGroups:
        return self._memo("system", lambda: RowGroups(self._view.system(), "name"))


def group_mean(
    runs: Sequence[SeriesReader], metric: Metric, axis: Axis, span: Span | None
) -> GroupLine:
    """Average the lines that these runs have of a metric, in a band that spans their points."""
    lines = [line for run in runs for line in run.lines(metric, axis, apart=False, span=span)]
    return mean_of_lines(lines, span)


def line_by_step(rows: pa.Table) -> ThinnedLine:
    """Make a line of any table that has the columns `step` and `value`."""
    return thin(sorted_by_x(Line(rows["step"].to_numpy(), rows["value"].to_numpy().astype(float))))
