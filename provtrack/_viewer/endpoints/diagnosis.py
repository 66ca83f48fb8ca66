"""What is wrong with a run, and where its time went."""

from dataclasses import asdict
from itertools import chain
from typing import Any

from provtrack import BadValueError, NotFoundError
from provtrack._api.diagnosis import read_health
from provtrack._api.series import is_loss
from provtrack._api.timing import (
    Breakdown,
    PhaseTiming,
    Window,
    breakdown_with_ranks,
    straggler_report,
    timeline_window,
)
from provtrack._viewer.source import StoreSource

_MAX_LOSSES_READ = 100_000_000  # points, which a full diagnosis holds in memory


def findings(source: StoreSource, run: str, however_long: bool = False) -> dict[str, Any]:
    """Give what `provtrack show` finds or, with `however_long`, what `provtrack diagnose` does."""
    snapshot = source.run(run)

    def read() -> dict[str, Any]:
        summaries = snapshot.series.summaries()
        max_count = _MAX_LOSSES_READ / snapshot.series.count_ranks()
        is_too_long = any(each.count > max_count and is_loss(each.name) for each in summaries)
        if however_long and is_too_long:
            raise BadValueError(
                f"Run {run} has over {_MAX_LOSSES_READ:,} points of its loss, which the viewer "
                "does not read at once. Use `provtrack diagnose`."
            )
        health = read_health(snapshot.view, summaries, however_long=however_long)
        time = health.goodput
        goodput = None if time is None else asdict(time) | {"parts": time.parts}
        return health._asdict() | {"goodput": goodput, "is_too_long": is_too_long}

    return snapshot.cached_for_now(("findings", however_long), read)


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


def slow_ranks(source: StoreSource, run: str) -> dict[str, Any]:
    """Give the `rows` of `RunView.stragglers` and the `ranks` compared, or `why_not`."""
    snapshot = source.run(run)

    def read() -> dict[str, Any]:
        try:
            report = straggler_report(snapshot.view)
        except NotFoundError as error:
            return {"rows": [], "ranks": 0, "why_not": str(error)}
        return {"rows": report.rows, "ranks": report.ranks, "why_not": report.why_not}

    return snapshot.cached("slow ranks", read)


def stragglers(source: StoreSource, run: str) -> list[dict[str, Any]]:
    return list(slow_ranks(source, run)["rows"])


def timeline(
    source: StoreSource,
    run: str,
    attempt: int | None = None,
    step: int | None = None,
    ranks: tuple[int, ...] = (),
    pauses: bool = False,
) -> Window:
    snapshot = source.run(run)
    return snapshot.cached(
        ("timeline", attempt, step, ranks, pauses),
        lambda: timeline_window(snapshot.view, attempt, step, ranks, pauses=pauses),
    )
