"""The lines of the charts: a metric of a run or of a group of runs, and system stats."""

from typing import Any

from provtrack._api.series import Axis, Metric, Span, ThinnedLine, group_mean
from provtrack._viewer.source import StoreSource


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
