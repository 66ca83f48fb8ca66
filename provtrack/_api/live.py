"""The step, pace and latest metrics of the live runs in a list. An ended run costs nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from provtrack._api.query import MetricColumn, Overview, RunQuery
from provtrack._errors import ProvtrackError
from provtrack._format.text import series_key

if TYPE_CHECKING:
    from provtrack._analysis.progress import LiveStatus as LiveStatus
    from provtrack._api.run_view import RunView


def status_of(view: RunView) -> LiveStatus | None:
    """Return where one run is now, or None if it is not running."""
    from provtrack._analysis.progress import live_status  # Arrow is slow to import

    return live_status(view._paths) if view.status == "running" else None


def live_statuses(runs: RunQuery) -> dict[str, LiveStatus]:
    """Return the status of each live run, by its id."""
    statuses = {}
    for row in runs._rows:
        if row.run.status == "running":
            from provtrack._analysis.progress import live_status  # Arrow is slow to import

            with contextlib.suppress(OSError, ProvtrackError):  # it has just been removed
                status = live_status(row.paths)
                if status is not None:
                    statuses[row.run.id] = status
    return statuses


def with_latest_metrics(overview: Overview, live: Mapping[str, LiveStatus]) -> Overview:
    """Add the live runs' newest values, where a filter or a sort has not worked out a figure."""
    if not live:
        return overview
    metrics = {(m.context, m.name): replace(m, values=dict(m.values)) for m in overview.metrics}
    for index, run in enumerate(overview.runs):
        for latest in live[run.id].metrics if run.id in live else ():
            key = latest.context, latest.name
            if f"metrics.{series_key(*key)}" not in overview.sorted_by:
                metrics.setdefault(key, MetricColumn(*key)).values.setdefault(index, latest.value)
    return replace(overview, metrics=list(metrics.values()))
