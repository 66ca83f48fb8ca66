"""Pairs a run's saves with the values of a metric, to say which saves are best."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from provtrack._errors import NotFoundError, short_repr
from provtrack._format.derived import Summary
from provtrack._format.text import series_key
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.run import RunRecord
from provtrack._storage.save_series import series_name
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.losses import is_of_training
from provtrack._storage.series.reduce import reduce_ranks

Direction = Literal["min", "max"]
_Matches = list[dict[str, Any] | None]  # a point, or none, for each save
# In a save's metadata, the step under which its framework logs the metrics that belong to it.
_METRICS_STEP = "metrics_step"


@dataclass(frozen=True)
class Score:
    """The value of a metric that belongs to a save.

    Attributes:
        metric: The metric, as `name` or `context/name`.
        value: Its value, with the ranks averaged.
        step: The step of that value.
        inferred: False if the value has the save's own step, or its `metrics_step`. If true, it
            is of the step before, or it is the last that was logged before the save.
    """

    metric: str
    value: float
    step: int
    inferred: bool


Ranking = list[tuple[ArtifactEntry, Score]]


class Scorer:
    """Ranks the saves of one run by one metric.

    Raises:
        NotFoundError: It is not clear which metric is meant, or which way it is better.
    """

    def __init__(
        self,
        record: RunRecord,
        summaries: Sequence[Summary],
        metric: str | None,
        direction: Direction | None,
    ) -> None:
        series = _chosen_series(record.paths.id, summaries, metric)
        self.metric = series_key(series.context, series.name)
        direction = direction or series.direction
        if direction is None:
            raise NotFoundError(
                f"Run {record.paths.id} does not say which way {self.metric!r} is better. Pass "
                "--direction min or max (in Python, direction=)."
            )
        self._sign = 1 if direction == "min" else -1
        rows = reduce_ranks(read_rows(record, "metrics", [series.name]), "mean")
        fields = ["context", "step", "value", "attempt", "time"]
        self._points = [
            p for p in rows.select(fields).to_pylist() if p["context"] == series.context
        ]

    def rankings(self, saves: Sequence[ArtifactEntry]) -> list[Ranking]:
        """Rank the current saves that have a value other than NaN, the best and earliest first.

        There is a second ranking if the records allow the values to be matched in two ways.
        """
        saves = [save for save in saves if save.current]
        return [self._ranked(saves, p) for p in self._by_step(saves) or [self._by_order(saves)]]

    def _ranked(self, saves: Sequence[ArtifactEntry], points: _Matches) -> Ranking:
        scored = [
            (save, Score(self.metric, p["value"], p["step"], p["step"] != _metrics_step(save)))
            for save, p in zip(saves, points, strict=True)
            if p is not None and not math.isnan(p["value"])
        ]
        return sorted(scored, key=lambda pair: self._sign * pair[1].value)

    def _by_step(self, saves: Sequence[ArtifactEntry]) -> list[_Matches]:
        """Match by step. Give nothing if the metric counts something else, such as epochs."""
        steps = list(map(_metrics_step, saves))
        known = [step for step in steps if step is not None]
        at_step = {(point["attempt"], point["step"]): point for point in self._points}
        last_step = max((step for _, step in at_step), default=-math.inf)
        if 2 * sum(step > last_step + 1 for step in known) > len(known):
            return []

        def matches(offset: int) -> _Matches:
            return [
                None if step is None else at_step.get((save.attempt, step - offset))
                for save, step in zip(saves, steps, strict=True)
            ]

        # A save that counts finished steps is one ahead of a metric that numbers them from 0.
        same, before = matches(0), matches(1)
        is_told = any(same) and all(_METRICS_STEP in save.event.metadata for save in saves)
        pairs = zip(saves, same, strict=True)
        if is_told or any(point and point["time"] <= save.event.time for save, point in pairs):
            return [same]
        lead = sum(map(bool, same)) - sum(map(bool, before))
        readings = [same] if lead > 0 else [before] if lead < 0 else [before, same]
        return [found for found in readings if any(found)]

    def _by_order(self, saves: Sequence[ArtifactEntry]) -> _Matches:
        """Give each save the value before it, unless that was already there for an earlier save."""
        points = sorted(self._points, key=lambda point: (point["attempt"], point["time"]))
        moments = [(point["attempt"], point["time"]) for point in points]
        first_step: dict[tuple[int, object], tuple[int | None, str | None]] = {}
        found: _Matches = []
        for save in saves:
            index = bisect.bisect(moments, (save.attempt, save.event.time)) - 1
            key, mine = (index, series_name(save.event)), (save.event.step, save.call_ids[0])
            first = first_step.setdefault(key, mine)
            is_fresh = first == mine or (mine[0] is not None and first[0] == mine[0])
            is_own = index >= 0 and points[index]["attempt"] == save.attempt
            found.append(points[index] if is_own and is_fresh else None)
        return found


def _metrics_step(save: ArtifactEntry) -> int | None:
    told = save.event.metadata.get(_METRICS_STEP)
    return told if isinstance(told, int) else save.event.step


def _chosen_series(run_id: str, summaries: Sequence[Summary], metric: str | None) -> Summary:
    by_key = {series_key(series.context, series.name): series for series in summaries}
    if metric in by_key and metric is not None:
        fitting = [by_key[metric]]
    elif metric is not None:
        fitting = [series for series in summaries if series.name == metric]
    else:
        fitting = [series for series in summaries if series.direction is not None]
    # A metric that is defined for every context is meant as it was measured on held-out data.
    if len({series.name for series in fitting}) == 1:
        fitting = [series for series in fitting if not is_of_training(series)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        problem = "has several metrics that could tell its best save"
    else:
        problem = "has no metric from define_metric" if metric is None else f"has no {metric!r}"
    choices = [series_key(each.context, each.name) for each in fitting or summaries]
    remedy = f"Pass --metric (in Python, metric=), as one of {short_repr(choices)}."
    raise NotFoundError(f"Run {run_id} {problem}. {remedy if choices else 'It logged none.'}")
