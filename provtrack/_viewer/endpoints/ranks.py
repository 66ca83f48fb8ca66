"""Where each rank's time went, and which ranks hold the others up."""

from dataclasses import asdict
from itertools import chain
from typing import Any

from provtrack._api.timing import Breakdown, PhaseTiming, breakdown_with_ranks
from provtrack._viewer.source import StoreSource

_MAX_LINES = 16


def phases(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the run's breakdown, with each phase's own time on each rank, so that the bars stack."""
    snapshot = source.run(run)
    return snapshot.cached("phases", lambda: _phases(breakdown_with_ranks(snapshot.view)))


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
    return snapshot.cached("stragglers", lambda: list(snapshot.view.stragglers().to_pylist()))
