"""The table of runs, one run's facts and files, and two runs' differences."""

import json
from collections import Counter
from typing import Any

from provtrack import NotFoundError
from provtrack._viewer.source import StoreSource

_MAX_FAILURES = 8


def runs(source: StoreSource) -> dict[str, Any]:
    """Column by column, newest run first."""
    stamp = source.stamp()  # first, so that a change during the read is seen by the next pulse
    # An id holds no quote.
    where = None if source.only is None else f"id in ({', '.join(map(repr, source.only))})"
    columns = source.store.runs_table(where=where).to_pydict()
    # A page follows only the runs that are running now. Others may have ended while none was open.
    source.drop_snapshots()
    return {"store": source.url or source.root.name, "stamp": stamp, "columns": columns}


def pulse(source: StoreSource, runs: list[str]) -> dict[str, Any]:
    """Stamps that say, at little cost, whether the store or these runs have changed."""
    stamps = {}
    for run_id in runs:
        try:
            found = source.run(run_id, afresh=True)
            stamps[run_id] = f"{found.stamp} {found.view.status}"  # a death changes no file
        except NotFoundError:
            stamps[run_id] = "gone"
    return {"store": source.stamp(), "runs": stamps}


def run(source: StoreSource, run: str) -> dict[str, Any]:
    found = source.run(run, afresh=True)
    described = found.description
    if described["status"] == "running" and found.view.status != "running":
        described = found.keep("description after a death", found.view.describe)
    return described | {
        "params": found.view.params,
        "attempts": [_attempt(each) for each in described["attempts"]],
    }


def metrics(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """All that a page must know before it asks for the series."""
    series = source.run(run, afresh=True).outline["series"]
    return [{key: s[key] for key in ("name", "context", "count", "direction")} for s in series]


def _attempt(attempt: dict[str, Any]) -> dict[str, Any]:
    """With its ranks summed up, since there may be thousands."""
    ranks = attempt["ranks"]
    failures: dict[object, dict[str, Any]] = {}
    # Those that raised come first, and of them the earliest, whose peers died of its absence.
    for rank in sorted(ranks, key=lambda rank: (not rank["failure"], rank["last_seen"] or "")):
        if rank["failure"] or rank["status"] in ("failed", "crashed"):
            alike = json.dumps([rank["failure"], rank["status"], rank["exit_code"]])
            failures.setdefault(alike, rank | {"ranks": []})["ranks"].append(rank["rank"])
    return attempt | {
        "params": None,
        "ranks": Counter(rank["status"] for rank in ranks),
        "hosts": list(dict.fromkeys(rank["host"] for rank in ranks if rank["host"])),
        "started": min((rank["started"] for rank in ranks if rank["started"]), default=None),
        "failures": list(failures.values())[:_MAX_FAILURES],
    }


def artifacts(source: StoreSource, run: str) -> list[dict[str, Any]]:
    """`stored` is also true of a single file whose bytes another save has put in the store."""
    objects = source.root / "objects"

    def is_held(row: dict[str, Any]) -> bool:
        sha256: str = (row["n_files"] is None and row["sha256"]) or ""
        return bool(sha256) and (objects / sha256[:2] / sha256).is_file()

    return [row | {"stored": row["stored"] or is_held(row)} for row in source.run(run).artifacts]


def stored_inputs(source: StoreSource, run: str) -> list[str]:
    """The digests of those that a run upstream has stored. It is slower, but knows directories."""
    found = source.run(run)
    makers = map(source.run, source.store.why(found.view, depth=1).runs)
    stored = {row["sha256"] for maker in makers for row in maker.artifacts if row["stored"]}
    return sorted(stored & {row["sha256"] for row in found.artifacts if row["role"] == "input"})


def diff(source: StoreSource, run: str, other: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = source.store.diff(run, other).to_pylist()
    return rows
