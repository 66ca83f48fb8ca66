"""One run's facts, gaps and figures, and two runs' differences."""

from collections import Counter
from typing import Any

from provtrack._api.details import AttemptSummary, GapSummary, Summary, failure_groups, read_summary
from provtrack._viewer.source import StoreSource

_MAX_FAILURES = 8


def run(source: StoreSource, run: str, series: bool = True) -> dict[str, Any]:
    """Give what `RunView.describe` does, with the ranks of each attempt summed up."""
    snapshot = source.run(run, afresh=series)
    summary = snapshot.cached_for_now(
        ("summary", series), lambda: read_summary(snapshot.view, series=series)
    )
    return summary.model_dump(mode="json", exclude={"fingerprint", "attempts"}) | {
        "params": snapshot.view.params,
        "attempts": [_attempt(attempt) for attempt in summary.attempts],
    }


def _attempt(attempt: AttemptSummary) -> dict[str, Any]:
    """Sum up the ranks, since there may be thousands."""
    return dict(attempt) | {
        "params": None,
        "ranks": Counter(rank.status for rank in attempt.ranks),
        "hosts": list(dict.fromkeys(rank.host for rank in attempt.ranks if rank.host)),
        "started": min((rank.started for rank in attempt.ranks if rank.started), default=None),
        "failures": [
            dict(ranks[0]) | {"ranks": [rank.rank for rank in ranks]}
            for ranks in failure_groups(attempt)[:_MAX_FAILURES]
        ],
    }


def gaps(source: StoreSource, runs: list[str]) -> dict[str, list[GapSummary]]:
    snapshots = {run: source.run(run) for run in runs}
    return {run: each.cached_for_now("gaps", each.series.gaps) for run, each in snapshots.items()}


def summaries(source: StoreSource, run: str) -> dict[str, list[Any]]:
    """Give the run's metrics column by column. A column that none of them has is left out."""
    rows = source.run(run).series.summaries()
    columns = {name: [getattr(row, name) for row in rows] for name in Summary.model_fields}
    return {name: cells for name, cells in columns.items() if cells.count(None) < len(cells)}


def diff(source: StoreSource, run: str, other: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = source.store.diff(run, other).to_pylist()
    return rows
