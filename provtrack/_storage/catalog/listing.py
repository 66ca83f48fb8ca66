"""What a list of runs shows of each, kept so that an unchanged run need not be read again."""

import json
import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from provtrack._format.derived import RunSummary, Summary
from provtrack._format.events import Process, Status
from provtrack._format.paths import RunPaths
from provtrack._format.text import from_json_value, series_key
from provtrack._storage import liveness
from provtrack._storage.catalog.stamps import Stamp
from provtrack._storage.run import fingerprint
from provtrack._storage.series.losses import may_have_diverged

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().raw_decode


# A metric's context, name and direction, and one number: its best if defined, and else its last.
MetricSummary = tuple[str | None, str, str | None, float]
MetricSummaries = dict[str, MetricSummary]  # by `series_key`


def metric_summaries_of(series: Iterable[Summary]) -> MetricSummaries:
    """Reduce each series to one number. If two have the key `a/b`, the one with a context wins."""
    result: MetricSummaries = {}
    for summary in sorted(series, key=lambda summary: summary.context is not None):
        value = summary.last if summary.best is None else summary.best
        key = series_key(summary.context, summary.name)
        result[key] = summary.context, summary.name, summary.direction, value
    return result


class Listing(NamedTuple):
    """One run's row. Its text is still escaped, and params and metrics stay JSON until needed."""

    id: str
    name: str
    experiment: str
    group: str | None
    parent: str | None
    status: Status
    tags: list[str]
    notes: list[str]
    started_iso: str | None
    duration_s: float
    ranks: int  # of the latest attempt
    attempts: int
    may_have_errors: bool  # if not, a diagnosis has no error-level finding
    last_start_s: float  # a run that was just resumed is the latest, however old it is
    command: list[str]  # of the latest attempt
    params_json: str
    metrics_json: str | None  # None unless run.json has them
    fingerprint: str  # empty unless all this came from a current run.json
    # The processes that left no end event. None if the status may yet change with time alone.
    silent: list[dict[str, Any]] | None
    events: Stamp | None
    points: Stamp | None

    @classmethod
    def of(
        cls,
        run: RunSummary,
        silent: list[Process] | None,
        events: Stamp | None,
        points: Stamp | None,
    ) -> "Listing":
        ranks = run.attempts[-1].ranks if run.attempts else []
        starts = [rank.started.timestamp() for rank in ranks if rank.started]
        return cls(
            id=run.id,
            name=run.name,
            experiment=run.experiment,
            group=run.group,
            parent=run.parent,
            status=run.status,
            tags=run.tags,
            notes=[note.text for note in run.notes],
            started_iso=None if run.started is None else run.started.astimezone(UTC).isoformat(),
            duration_s=run.duration_s,
            ranks=len({rank.rank for rank in ranks}),
            attempts=len(run.attempts),
            may_have_errors=run.status != "finished"
            or run.has_parted_replicas
            or run.series is None
            or any(map(may_have_diverged, run.series)),
            last_start_s=min(starts, default=-math.inf),
            command=run.attempts[-1].command if run.attempts else [],
            params_json=_to_json(run.params),
            metrics_json=None if run.series is None else _to_json(metric_summaries_of(run.series)),
            fingerprint=run.fingerprint,
            silent=None if silent is None else [process.model_dump() for process in silent],
            events=events,
            points=points,
        )

    @property
    def started(self) -> datetime | None:
        return None if self.started_iso is None else datetime.fromisoformat(self.started_iso)

    def params(self) -> dict[str, Any]:
        """Parse the params, with NaN and the infinities as floats again."""
        params: dict[str, Any] = _from_json(self.params_json)[0]
        if '"$' in self.params_json:
            return {name: from_json_value(value) for name, value in params.items()}
        return params

    def figures(self) -> MetricSummaries:
        summaries: MetricSummaries = _from_json(self.metrics_json or "{}")[0]
        return summaries

    def has_current_labels(self) -> bool:
        """Tell whether the names, tags and params, which follow from events alone, still hold."""
        return self.events is not None and self.events.holds()

    def is_current(self, paths: RunPaths | None = None) -> bool:
        if self.silent is None or not self.has_current_labels():
            return False
        # On its own machine, a job that is only suspended is known to be running.
        if self.silent and any(liveness.is_alive(Process(**p)) for p in self.silent):
            return False
        if self.points is not None:
            return self.points.holds()
        if paths is None or not self.fingerprint:
            return False
        return self.fingerprint == fingerprint(paths)

    def to_cells(self, root: str) -> Sequence[Any] | None:
        events, points = self.events, self.points
        if self.silent is None or events is None or points is None:
            return None
        if not (events.is_lasting and points.is_lasting):
            return None
        return [*self[:-2], *events.to_cells(root), *points.to_cells(root)]

    @classmethod
    def if_current(cls, root: str, cells: list[Any]) -> "Listing | None":
        events = Stamp.from_cells(root, cells[-4], cells[-3])
        run = cls._make([*cells[:-4], events, Stamp.from_cells(root, cells[-2], cells[-1])])
        return run if run.is_current() else None
