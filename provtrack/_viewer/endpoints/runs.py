"""The table of runs, one run's facts and files, and two runs' differences."""

from collections import Counter
from typing import Any

from provtrack import NotFoundError
from provtrack._api.details import AttemptSummary, failure_groups, read_summary
from provtrack._api.store_files import has_object
from provtrack._viewer.source import StoreSource

_MAX_FAILURES = 8


def runs(source: StoreSource) -> dict[str, Any]:
    """Give the table of runs column by column, with the newest run first."""
    stamp = source.stamp()  # first, so that a change during the read is seen by the next poll
    # An id holds no quote.
    where = None if source.only is None else f"id in ({', '.join(map(repr, source.only))})"
    columns = source.store.runs_table(where=where).to_pydict()
    # A page follows only the runs that are running now. Others may have ended while none was open.
    source.drop_snapshots()
    return {"store": source.store.url or source.root.name, "stamp": stamp, "columns": columns}


def poll(source: StoreSource, runs: list[str]) -> dict[str, Any]:
    """Give stamps that say, at little cost, whether the store or these runs have changed."""
    stamps = {}
    for run_id in runs:
        try:
            snapshot = source.run(run_id, afresh=True)
            stamps[run_id] = f"{snapshot.stamp} {snapshot.view.status}"  # a death changes no file
        except NotFoundError:
            stamps[run_id] = "gone"
    return {"store": source.stamp(), "runs": stamps}


def run(source: StoreSource, run: str) -> dict[str, Any]:
    """Give what `RunView.describe` does, with the ranks of each attempt summed up."""
    snapshot = source.run(run, afresh=True)
    summary = snapshot.cached("summary", lambda: read_summary(snapshot.view))
    if summary.status == "running" and snapshot.view.status != "running":
        summary = snapshot.cached("summary after a death", lambda: read_summary(snapshot.view))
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


def metrics(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """Give all that a page must know before it requests the series."""
    summaries = source.run(run, afresh=True).series.summaries()
    return [row.model_dump(include={"name", "context", "count", "direction"}) for row in summaries]


def artifacts(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """`stored` is also true of a single file whose bytes another save has put in the store."""

    def is_stored(row: dict[str, Any]) -> bool:
        is_file = row["n_files"] is None and row["sha256"] is not None
        return bool(row["stored"]) or (is_file and has_object(source.store, row["sha256"]))

    return [row | {"stored": is_stored(row)} for row in source.run(run).artifacts]


def stored_inputs(source: StoreSource, run: str) -> list[str]:
    """Give the digests of the inputs that a run upstream has stored.

    This is slower than `artifacts`, but also knows of directories.
    """
    snapshot = source.run(run)
    makers = map(source.run, source.store.why(snapshot.view, depth=1).runs)
    stored = {row["sha256"] for maker in makers for row in maker.artifacts if row["stored"]}
    return sorted(stored & {row["sha256"] for row in snapshot.artifacts if row["role"] == "input"})


def diff(source: StoreSource, run: str, other: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = source.store.diff(run, other).to_pylist()
    return rows
