"""What the charts draw: metrics of runs and of groups, system stats, and phases by rank."""

from dataclasses import asdict
from itertools import chain
from typing import Any

from provtrack._api.series import Axis, Metric, Span, ThinnedLine, group_mean
from provtrack._api.timing import Breakdown, PhaseTiming, breakdown_with_ranks
from provtrack._viewer.source import StoreSource

_MAX_LINES = 16


def series(
    source: StoreSource,
    run: str,
    metric: Metric,
    x: Axis = "step",
    apart: bool = False,
    span: Span | None = None,
) -> dict[str, Any]:
    """Give a line for each rank if `apart`, and else their mean with a band."""
    chart = source.run(run).series.metric(metric, x, apart=apart, span=span)
    return {
        "attempts": [{"number": number, "x": place} for number, place in chart.attempts.items()],
        "checkpoints": [{"step": step, "x": place} for step, place in chart.checkpoints.items()],
        "ranks": chart.ranks,
        "lines": [{"rank": rank, **vars(line)} for rank, line in chart.lines.items()],
    }


def group(
    source: StoreSource,
    runs: list[str],
    metric: Metric,
    x: Axis = "step",
    apart: bool = False,
    span: Span | None = None,
) -> ThinnedLine:
    """Give the mean, with a band, of the lines that `series` gives for these runs."""
    return group_mean([source.run(run).series for run in runs], metric, x, apart=apart, span=span)


def stats(source: StoreSource, run: str) -> list[str]:
    return source.run(run).series.stat_names()


def stat(source: StoreSource, run: str, name: str) -> dict[str, Any]:
    chart = source.run(run).series.stat(name)
    lines = [{"label": label, **vars(line)} for label, line in chart.lines]
    return {"sources": chart.sources, "lines": lines}


def phases(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the run's breakdown, with each phase's own time on each rank, so that the bars stack."""
    snapshot = source.run(run)
    return snapshot.cached("phases", lambda: _phases(breakdown_with_ranks(snapshot.view)))


def _phases(breakdown: Breakdown | None) -> dict[str, Any]:
    if breakdown is None:
        return {"ranks": [], "clock": "host", "phases": [], "estimated": False}
    of_ranks = [rank.phases for rank in breakdown.by_rank.values()]
    on_device = all(phase.timing.device_own_s is not None for phase in chain(*of_ranks))
    parents = {phase.label.parent for phase in chain(*of_ranks)}
    rows: dict[object, dict[str, Any]] = {}

    def row_of(phase: PhaseTiming) -> dict[str, Any]:
        if (phase.section, phase.label) not in rows:
            # These stay null for a rare phase that the excerpt of a long run did not meet.
            figures = dict.fromkeys(("share", "count", "calls", "mean_s", "p50_s", "p95_s"))
            rows[phase.section, phase.label] = (
                phase.label._asdict()
                | figures
                | {
                    "section": phase.section,
                    "encloses": phase.label.name in parents,
                    "own_s": [0.0] * len(of_ranks),
                }
            )
        return rows[phase.section, phase.label]

    for phase in breakdown.phases:
        timing = phase.timing
        durations = asdict(timing.device if on_device and timing.device else timing.host)
        row_of(phase).update(durations, share=phase.share, count=timing.count, calls=timing.calls)
    for index, of_rank in enumerate(of_ranks):
        for phase in of_rank:
            timing = phase.timing
            row_of(phase)["own_s"][index] = timing.device_own_s if on_device else timing.own_s
    return {
        "ranks": list(breakdown.by_rank),
        "clock": "device" if on_device else "host",
        "phases": sorted(rows.values(), key=lambda row: row["encloses"]),
        "estimated": breakdown.estimated,
    }


def stragglers(source: StoreSource, run: str) -> list[dict[str, Any]]:
    snapshot = source.run(run)
    if len(phases(source, run)["ranks"]) < 2:
        return []
    return snapshot.cached("stragglers", lambda: list(snapshot.view.stragglers().to_pylist()))
