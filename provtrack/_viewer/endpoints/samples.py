"""The samples that hurt, the spikes of the loss, and the way from one to the other.

`series` is the name and context of a per-sample value. By default it is the one that
`provtrack outliers` would rank.
"""

from typing import Any

from provtrack._api.samples import Ranking, SampleSeries, losses_beside
from provtrack._api.series import Metric, Spikes, line_by_step
from provtrack._viewer.source import Snapshot, StoreSource

_TOP = 20
_MAX_SHOWN = 2_000
_MAX_LOSSES = 50


def sample_series(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """List the per-sample values, each with the losses whose steps may be its own."""
    snapshot = source.run(run)
    return [
        {"series": each, "losses": losses_beside(each, snapshot.series.summaries())[:_MAX_LOSSES]}
        for each in snapshot.samples.series()
    ]


def outliers(source: StoreSource, run: str, series: SampleSeries | None = None) -> Ranking:
    return source.run(run).samples.outliers(series, _TOP)


def spikes(source: StoreSource, run: str, metric: Metric | None = None) -> Spikes:
    return source.run(run).series.spikes(metric)


def batch(
    source: StoreSource, run: str, step: int, series: SampleSeries | None = None
) -> dict[str, Any]:
    """Give a step's samples, worst first."""
    snapshot = source.run(run)
    series = series or _default(snapshot)
    rows = snapshot.samples.batch(series, step)
    shown = rows.select(["sample", "value", "rank", "context"]).slice(0, _MAX_SHOWN)
    return {"name": series[0], "count": rows.num_rows, "rows": shown.to_pydict()}


def visits(
    source: StoreSource, run: str, sample: str, series: SampleSeries | None = None
) -> dict[str, Any]:
    """Give a sample's value at each step."""
    snapshot = source.run(run)
    series = series or _default(snapshot)
    return {"name": series[0], **vars(line_by_step(snapshot.samples.visits(series, sample)))}


def _default(run: Snapshot) -> SampleSeries:
    return next(iter(run.samples.series()), (None, None))
