"""The checkpoint that a run started from, and the lines that it inherits."""

from dataclasses import asdict
from typing import Any

from provtrack._api.forks import ancestry_of, fork_status
from provtrack._api.series import Metric, Span
from provtrack._viewer.source import StoreSource


def fork(source: StoreSource, run: str) -> dict[str, Any] | None:
    """Give a `message`, the `fork` if that is certain, and the same of `earlier` ancestors."""
    statuses: dict[str, dict[str, Any]] = {}
    child: str | None = run
    while child is not None and child not in statuses:
        status = source.of_forks(child, "status", fork_status)
        if status is None:
            break
        statuses[child] = asdict(status)
        child = status.fork.parent if status.fork else None
    return statuses.pop(run) | {"earlier": list(statuses.values())} if statuses else None


def inherited(
    source: StoreSource, run: str, metric: Metric, span: Span | None = None
) -> dict[str, Any]:
    """Give each ancestor's line, the parent's first, on the steps of this run."""
    ancestry = source.of_forks(run, "ancestry", ancestry_of)
    lines = source.of_forks(run, ("lines", metric), lambda view, finder: ancestry.lines(metric))
    parts = [
        {"fork": asdict(part.fork), "shift": part.shift, "x": part.x, "line": vars(part.line)}
        for part in ancestry.chart(metric, lines, span)
    ]
    return {"parts": parts, "problem": ancestry.problem}
