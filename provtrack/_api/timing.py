"""Where a run's time went: the breakdown of a step, and the ranks that hold the others up."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from provtrack._analysis.excerpts import count_samples
from provtrack._analysis.phases.breakdown import (
    SECTIONS,
    Breakdown,
    PhaseTiming,
    Timing,
    break_down,
)
from provtrack._analysis.phases.stragglers import MIN_SHARE, StragglerReport, find_stragglers
from provtrack._analysis.phases.window import Window, window_around
from provtrack._api.run_view import RunView
from provtrack._storage.run import RunRecord

__all__ = [
    "MIN_SHARE",
    "SECTIONS",
    "Breakdown",
    "PhaseTiming",
    "StragglerReport",
    "Timing",
    "Window",
    "breakdown_table",
    "breakdown_with_ranks",
    "straggler_report",
    "timeline_window",
]

_DURATIONS = ("mean_s", "p50_s", "p95_s", "p99_s")
_SCHEMA = pa.schema(
    {
        "rank": pa.int32(),
        **dict.fromkeys(("section", "name", "context", "parent", "part"), pa.string()),
        "share": pa.float64(),
        "count": pa.int64(),
        "calls": pa.int64(),
        **dict.fromkeys((*_DURATIONS, "own_s"), pa.float64()),
        **{f"device_{name}": pa.float64() for name in (*_DURATIONS, "own_s")},
        "steps_per_s": pa.float64(),
        "samples_per_s": pa.float64(),
        "estimated": pa.bool_(),
    }
)


def breakdown_table(record: RunRecord, *, by_rank: bool) -> pa.Table:
    """Build the table that `RunView.breakdown` documents."""
    breakdown = break_down(record, () if by_rank else count_samples(record), by_rank=by_rank)
    rows = []
    if breakdown is not None:
        for rank, part in breakdown.by_rank.items() if by_rank else [(None, breakdown)]:
            rows += [row | {"rank": rank, "estimated": part.estimated} for row in _rows(part)]
    table = pa.Table.from_pylist(rows, _SCHEMA)
    return table if by_rank else table.drop_columns("rank")


def _rows(breakdown: Breakdown) -> list[dict[str, Any]]:
    rows = []
    if breakdown.step is not None:
        rates = {"steps_per_s": breakdown.steps_per_s, "samples_per_s": breakdown.samples_per_s}
        # The whole step is no phase, so it has no calls and no time of its own.
        no_phase = {"calls": None, "own_s": None, "device_own_s": None}
        rows.append(_columns(breakdown.step) | no_phase | rates | {"section": "step", "share": 1.0})
    for phase in breakdown.phases:
        place = {"section": phase.section, "part": phase.part, "share": phase.share}
        rows.append(phase.label._asdict() | place | _columns(phase.timing))
    return rows


def _columns(timing: Timing) -> dict[str, Any]:
    columns = asdict(timing)
    host, device = columns.pop("host"), columns.pop("device") or {}
    return {**columns, **host, **{f"device_{name}": value for name, value in device.items()}}


def breakdown_with_ranks(view: RunView) -> Breakdown | None:
    """Return the figures of both forms of `RunView.breakdown`, but for samples, from one read."""
    with view._record() as record:
        return break_down(record, by_rank=True)


def straggler_report(view: RunView) -> StragglerReport:
    """Return the rows of `RunView.stragglers`, and how many ranks could be compared."""
    with view._record() as record:
        return find_stragglers(record)


def timeline_window(
    view: RunView, attempt: int | None, step: int | None, ranks: Sequence[int], *, pauses: bool
) -> Window:
    """Return the phases of a few steps on some ranks, as `window_around` chooses them."""
    with view._record() as record:
        return window_around(record, attempt, step, ranks, pauses=pauses)
