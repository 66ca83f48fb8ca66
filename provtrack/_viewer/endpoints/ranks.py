"""Where each rank's time went, and what its machine was doing."""

from dataclasses import asdict
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from provtrack._api.timing import Breakdown, PhaseTiming, breakdown_with_ranks
from provtrack._viewer.endpoints.series import seconds_since_start
from provtrack._viewer.groups import Groups
from provtrack._viewer.source import Snapshot, StoreSource
from provtrack._viewer.thinning import BUCKETS, Line, by_x, thin

_MAX_LINES = 16


def phases(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the run's breakdown, with each phase's own time on each rank, so that the bars stack."""
    snapshot = source.run(run)
    return snapshot.keep("phases", lambda: _phases(breakdown_with_ranks(snapshot.view)))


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
    return snapshot.keep("stragglers", lambda: list(snapshot.view.stragglers().to_pylist()))


def stats(source: StoreSource, run: str) -> list[str]:
    return [name for (name,) in _system(source.run(run))]


def stat(source: StoreSource, run: str, name: str) -> dict[str, Any]:
    """A line for each rank, host or device; past 16 of them, their mean with a band."""
    found = source.run(run)
    rows = _system(found).get((name,))
    if rows is None:
        return {"sources": 0, "lines": []}
    scope = rows["scope"][0].as_py()
    keys = ("rank", "device") if scope == "process" else ("host", "device")
    parts = Groups(rows, *keys)
    if len(parts) > _MAX_LINES:
        line = _envelope(_line(found, rows), rows.num_rows // len(parts))
        return {
            "sources": len(parts),
            "lines": [{"label": f"mean of {len(parts):,}", **thin(line)}],
        }
    lines = []
    for (owner, device), own in parts.items():
        words = [f"rank {owner}" if scope == "process" else owner, device and device[:16]]
        label = " · ".join(filter(None, words))
        lines.append({"label": label, **thin(_line(found, own), buckets=BUCKETS // 3)})
    return {"sources": len(parts), "lines": sorted(lines, key=lambda line: line["label"])}


def _system(run: Snapshot) -> Groups:
    return run.keep("system", lambda: Groups(run.view.system(), "name"))


def _line(run: Snapshot, rows: pa.Table) -> Line:
    return by_x(Line(seconds_since_start(run, rows["time"]), rows["value"].to_numpy()))


def _envelope(line: Line, samples_each: int) -> Line:
    edges = np.linspace(line.x[0], line.x[-1], min(samples_each, BUCKETS), endpoint=False)
    starts = np.unique(np.searchsorted(line.x, edges))
    sizes = np.diff(starts, append=len(line.x))
    x, y = (np.add.reduceat(each, starts) / sizes for each in (line.x, line.y))
    return Line(x, y, np.minimum.reduceat(line.y, starts), np.maximum.reduceat(line.y, starts))
