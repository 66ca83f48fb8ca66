"""The facts about one run that `provtrack show` and the viewer's overview give."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from provtrack._analysis.excerpts import (
    EstimatedStat,
    ExcerptCount,
    SampleCount,
    SeriesCount,
    StatSummary,
    count_current,
    count_images,
    count_samples,
    summarise_system,
)
from provtrack._analysis.phases.breakdown import Breakdown, break_down
from provtrack._analysis.progress import ProgressReader, RankHealth, RunProgress
from provtrack._api import aliases, formatting
from provtrack._api.forks import ForkStatus, fork_status
from provtrack._api.query import Overview, overview_of
from provtrack._api.run_view import RunView
from provtrack._api.summary import run_summary, summary_without_series
from provtrack._api.trials import Trial, trial_of, trials_of
from provtrack._format.derived import (
    AttemptSummary,
    DeviceEnergy,
    Energy,
    GapSummary,
    Note,
    RankSummary,
    RunSummary,
    Summary,
)
from provtrack._format.events import Git
from provtrack._format.tables import CONSOLE_CONTEXT, CONSOLE_STREAMS
from provtrack._format.text import from_json_value
from provtrack._storage import artifact_lookup
from provtrack._storage.gaps import fold_gaps
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.writers import by_first_failure, seconds_in_run

__all__ = [
    "AttemptSummary",
    "DeviceEnergy",
    "Energy",
    "EstimatedStat",
    "GapSummary",
    "Git",
    "Note",
    "RankHealth",
    "RankSummary",
    "RunDetails",
    "RunProgress",
    "RunSummary",
    "StatSummary",
    "Summary",
    "failure_groups",
    "fold_gaps",
    "follow_progress",
    "frozen",
    "frozen_if_ended",
    "gc_paused",
    "read_details",
    "read_summary",
    "record_status",
    "seconds_in_run",
]

_LAST_LINES = 8
_MIN_PAUSE_S = 1.0


@dataclass(frozen=True)
class ParamValue:
    """A value of a param, and the attempt that brought it."""

    attempt: int
    value: Any


@dataclass(frozen=True)
class RunDetails:
    """One run, described in full."""

    summary: RunSummary
    trial: Trial | None  # which trial of its parent it is
    fork: ForkStatus | None
    trials: Overview  # its own, in the order in which they began
    path: str  # a directory, or an s3:// URL
    failures: list[RankSummary]  # of the latest attempt, a cause before its effects
    param_changes: dict[str, list[ParamValue]]  # only the params that differ between attempts
    artifacts: list[dict[str, Any]]  # the rows of `RunView.artifacts`, with their metadata parsed
    aliases: list[aliases.Alias]  # those that name one of its saves
    arrays: list[SeriesCount]
    texts: list[SeriesCount]
    images: list[ExcerptCount]
    samples: list[SampleCount]
    breakdown: Breakdown | None
    system: list[StatSummary]
    last_output: str  # of a command that failed with no traceback to show

    @property
    def latest_attempt(self) -> AttemptSummary | None:
        return self.summary.attempts[-1] if self.summary.attempts else None


def read_summary(view: RunView, *, check: bool = True, series: bool = True) -> RunSummary:
    """Return what `RunView.describe` does, as a model, with or without its `series`."""
    if series:
        return run_summary(view._paths, check=check)
    with view._record() as record:
        return summary_without_series(record)


def frozen(view: RunView) -> RunView:
    """Return a view whose answers all come from one reading of the run's events."""
    return view._frozen()


def frozen_if_ended(view: RunView) -> RunView | None:
    """Return `frozen` if every process has left its end, so that time alone changes no answer."""
    with gc_paused():
        fixed = view._frozen()
    with fixed._record() as record:
        writers = (writer for writer in record.writers.values() if writer.id.role != "e")
        return fixed if record.attempts and all(writer.end for writer in writers) else None


def record_status(view: RunView) -> str:
    with view._record() as record:
        return record.status


def read_details(view: RunView) -> RunDetails:
    with view._record() as record:
        summary = run_summary(view._paths, check=True, record=record)
        view._reported.update(summary.damage)  # the page itself lists it
        artifacts = artifact_lookup.as_rows(record, "current")
        for artifact in artifacts:
            artifact["metadata"] = _decoded(json.loads(artifact["metadata"]))
        arrays, texts = count_current(record, "arrays"), count_current(record, "texts")
        system = summarise_system(record)
        images, samples = count_images(record), count_samples(record)
        breakdown = break_down(record, samples)
        trial = trial_of(record)
    return RunDetails(
        summary=summary,
        trial=trial,
        fork=fork_status(view),
        trials=overview_of([] if trial else trials_of(view)),
        path=f"{view._paths.store}/runs/{view.id}",
        failures=_failed_ranks(summary.attempts[-1]) if summary.attempts else [],
        param_changes=_param_changes(summary),
        artifacts=artifacts,
        aliases=aliases.of_run(view),
        arrays=arrays,
        texts=texts,
        images=images,
        samples=samples,
        breakdown=breakdown,
        system=system,
        last_output=_last_output(view, summary),
    )


def failure_groups(attempt: AttemptSummary) -> list[list[RankSummary]]:
    """Group the ranks that failed in the same way. A cause comes before its effects."""
    groups: dict[object, list[RankSummary]] = {}
    for rank in _failed_ranks(attempt):
        reason = (rank.failure.type, rank.failure.message) if rank.failure else rank.exit_code or 0
        groups.setdefault((rank.status, reason), []).append(rank)
    return list(groups.values())


def follow_progress(view: RunView) -> Iterator[RunProgress]:
    """Yield the run's progress about once a second, for as long as it is running."""
    reader = ProgressReader(view._paths)
    while True:
        began_s = time.monotonic()
        progress = reader.read()
        if progress.run.status != "running":
            return
        yield progress
        # However large the run, reading and drawing it takes at most a quarter of a core.
        time.sleep(max(_MIN_PAUSE_S, 3 * (time.monotonic() - began_s)))


def _failed_ranks(attempt: AttemptSummary) -> list[RankSummary]:
    ranks = by_first_failure(attempt.ranks)
    return [rank for rank in ranks if rank.failure or rank.status in ("failed", "crashed")]


def _param_changes(summary: RunSummary) -> dict[str, list[ParamValue]]:
    history: dict[str, list[ParamValue]] = {}
    for attempt in summary.attempts:
        for key, value in _decoded(attempt.params).items():
            values = history.setdefault(key, [])
            # Compared as text, so that NaN equals NaN and 1 differs from True.
            if not values or formatting.param(values[-1].value) != formatting.param(value):
                values.append(ParamValue(attempt.number, value))
    return {key: values for key, values in history.items() if len(values) > 1}


def _decoded(values: dict[str, Any]) -> dict[str, Any]:
    return {name: from_json_value(value) for name, value in values.items()}


def _last_output(view: RunView, summary: RunSummary) -> str:
    if summary.status == "finished" or not summary.attempts or not summary.attempts[-1].ranks:
        return ""
    cause = by_first_failure(summary.attempts[-1].ranks)[0]
    is_explained = cause.failure and cause.failure.traceback and cause.exit_code is None
    if cause.status == "running" or is_explained:
        return ""
    rows = view.texts(*CONSOLE_STREAMS, context=CONSOLE_CONTEXT)
    texts = rows.slice(max(rows.num_rows - _LAST_LINES, 0))["value"].to_pylist()
    return "\n".join("\n".join(texts).split("\n")[-_LAST_LINES:])
