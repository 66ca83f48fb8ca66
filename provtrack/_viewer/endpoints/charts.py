"""What the charts draw: the metrics of runs and of groups, and system stats."""

from typing import Any

from provtrack._api.details import Summary, gc_paused
from provtrack._api.series import (
    Axis,
    GroupLine,
    LayerMap,
    Metric,
    Span,
    families_of,
    group_mean,
    is_loss,
)
from provtrack._viewer.source import StoreSource

_MAX_BEST = 3


def metrics(source: StoreSource, run: str) -> list[dict[str, Any]]:
    summaries = source.run(run, afresh=True).series.summaries()
    return [row.model_dump(include={"name", "context", "count", "direction"}) for row in summaries]


def metric_names(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the families of per-layer metrics, the others with their precedence, and the `best`."""
    snapshot = source.run(run)

    @gc_paused()
    def read() -> dict[str, Any]:
        summaries = snapshot.series.summaries()
        families, others = families_of(summaries)
        best = sorted((s for s in summaries if s.best is not None), key=lambda s: -s.count)
        return {
            "others": [(each.name, each.context, _precedence(each)) for each in others],
            "families": [
                {"pattern": pattern, "context": members[0].context}
                | {"names": [each.name for each in members]}
                for pattern, members in families
            ],
            "best": best[:_MAX_BEST],
        }

    return snapshot.cached("metric names", read)


def _precedence(series: Summary) -> int:
    """Curves come before lone points; and of either, losses, and then those that have a best."""
    by_kind = 0 if is_loss(series.name) else 1 if series.direction else 2
    return by_kind + 3 * (series.count == 1)


def series(
    source: StoreSource,
    run: str,
    metric: Metric,
    x: Axis = "step",
    apart: bool = False,
    span: Span | None = None,
    in_full: bool = False,
) -> dict[str, Any]:
    """Give a line for each rank if `apart`, and else their mean with a band."""
    reader = source.run(run).series
    chart = reader.metric(metric, x, apart=apart, span=span, in_full=in_full)
    return {
        "attempts": [{"number": number, "x": place} for number, place in chart.attempts.items()],
        "checkpoints": [{"step": step, "x": place} for step, place in chart.checkpoints.items()],
        "ranks": chart.ranks,
        "lines": [{"rank": rank, **vars(line)} for rank, line in chart.lines.items()],
        "damage": reader.damage(),
    }


def group(
    source: StoreSource, runs: list[str], metric: Metric, x: Axis = "step", span: Span | None = None
) -> GroupLine:
    """Give the mean, with a band, of the lines that `series` gives for these runs."""
    return group_mean([source.run(run).series for run in runs], metric, x, span)


def layer_map(source: StoreSource, run: str, pattern: str, span: Span | None = None) -> LayerMap:
    snapshot = source.run(run)
    return snapshot.cached(("map", pattern, span), lambda: snapshot.series.heat_map(pattern, span))


def stats(source: StoreSource, run: str) -> list[str]:
    return source.run(run).series.stat_names()


def stat(source: StoreSource, run: str, name: str) -> dict[str, Any]:
    chart = source.run(run).series.stat(name)
    lines = [{"label": label, **vars(line)} for label, line in chart.lines]
    return {"sources": chart.sources, "lines": lines}
