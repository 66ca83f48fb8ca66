"""Where each rank's time went, and what its machine was doing."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from provtrack._viewer.endpoints.series import seconds_since_start
from provtrack._viewer.groups import Groups
from provtrack._viewer.source import Snapshot, StoreSource
from provtrack._viewer.thinning import BUCKETS, Line, by_x, thin

_MAX_LINES = 16


def phases(source: StoreSource, run: str) -> dict[str, Any]:
    found = source.run(run)
    return found.keep("phases", lambda: _phases(found))


def _phases(run: Snapshot) -> dict[str, Any]:
    """`own_s` is a phase's time on each rank without the phases inside it, so that they stack."""
    rows = run.view.phases()
    on_device = rows.num_rows > 0 and rows["device_duration_s"].null_count == 0
    seconds = rows["device_duration_s" if on_device else "duration_s"]
    rows = rows.select(["name", "parent", "rank"]).append_column("s", seconds)
    ranks = sorted(rows["rank"].unique().to_pylist())
    place = {rank: at for at, rank in enumerate(ranks)}
    own_s: dict[str, Any] = defaultdict(lambda: np.zeros(len(ranks)))
    totals = rows.group_by(["name", "parent", "rank"], use_threads=False).aggregate([("s", "sum")])
    for total in totals.to_pylist():
        own_s[total["name"]][place[total["rank"]]] += total["s_sum"]
        if total["parent"] is not None:
            own_s[total["parent"]][place[total["rank"]]] -= total["s_sum"]
    parents = set(totals["parent"].to_pylist())
    found = []
    for (name,), own in Groups(rows.select(["name", "s"]), "name").items():
        each = own["s"].to_numpy()
        p50, p95 = np.percentile(each, [50, 95])
        figures = {"calls": len(each), "mean_s": each.mean(), "p50_s": p50, "p95_s": p95}
        found.append({"name": name, "encloses": name in parents, "own_s": own_s[name].clip(0)})
        found[-1] |= figures
    return {
        "ranks": ranks,
        "clock": "device" if on_device else "host",
        "phases": sorted(found, key=lambda phase: phase["encloses"]),
    }


def stragglers(source: StoreSource, run: str) -> list[dict[str, Any]]:
    found = source.run(run)
    if len(phases(source, run)["ranks"]) < 2:
        return []
    return found.keep("stragglers", lambda: list(found.view.stragglers().to_pylist()))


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
