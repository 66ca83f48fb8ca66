"""The sections of `provtrack show` on metrics, goals, and where the time went."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from provtrack._api import formatting
from provtrack._api.details import Summary
from provtrack._api.text import series_key
from provtrack._api.timing import Breakdown, PhaseTiming, Timing
from provtrack._cli import collapse_series
from provtrack._cli.screen import Column, Screen, Styled

_MAX_ROWS = 30


def print_metrics(screen: Screen, summaries: Sequence[Summary]) -> None:
    if not summaries:
        return
    left_out, note = collapse_series.folded(series_key(row.context, row.name) for row in summaries)
    rows = [row for row in summaries if series_key(row.context, row.name) not in left_out]
    contexts = list(dict.fromkeys(row.context for row in rows))
    rows.sort(key=lambda row: contexts.index(row.context))

    def figures(field: str) -> Column:
        # The best is in bold and has no column of its own, since it is always the min or the max.
        cells = [
            Styled(formatting.number(getattr(row, field)), "bold" if row.direction == field else "")
            for row in rows
        ]
        return Column(field, cells, right=True)

    best = ["" if row.best is None else f"{row.best_step} ({row.direction})" for row in rows]
    screen.heading("Metrics")
    screen.table(
        [
            Column("context", [row.context or "" for row in rows], least=10),
            Column("name", [row.name for row in rows], least=12),
            *map(figures, ("count", "last", "min", "max")),
            Column("best step", best, right=True),
        ]
    )
    if left_out:
        screen.paragraph(note, "dim")


def print_goals(screen: Screen, summaries: Sequence[Summary]) -> None:
    rows = [row for row in summaries if row.goal is not None]
    if not rows:
        return
    steps = ["not reached" if row.goal_step is None else str(row.goal_step) for row in rows]
    wall_times = [formatting.interval(row.time_to_goal_s) for row in rows]
    step_times = [formatting.interval(row.train_time_to_goal_s) for row in rows]
    screen.heading("Goals")
    screen.table(
        [
            Column("context", [row.context or "" for row in rows], least=10),
            Column("name", [row.name for row in rows], least=12),
            Column("goal", [formatting.number(row.goal) for row in rows], right=True),
            Column("step", steps, right=True),
            Column("wall time", wall_times, right=True),
            Column("in steps", step_times, right=True),
        ]
    )


class _Row(NamedTuple):
    name: str  # indented by its depth
    context: str | None
    share: float | None
    timing: Timing


def print_phases(screen: Screen, breakdown: Breakdown | None) -> None:
    if breakdown is None:
        return
    if breakdown.step is not None:
        facts = [formatting.count(breakdown.steps, "step")]
        for unit, rate in (("steps", breakdown.steps_per_s), ("samples", breakdown.samples_per_s)):
            if rate:
                facts.append(f"{rate:,.0f} {unit}/s" if rate >= 100 else f"{rate:.3g} {unit}/s")
        if breakdown.estimated:
            facts.append("estimated from part of the run")
        screen.heading("Training step", Styled(f"  {', '.join(facts)}"))
        rows = _nested_rows(breakdown, "training")
        if sum(not row.name.startswith(" ") for row in rows) > 1:
            rows.insert(0, _Row("(all)", None, 1.0, breakdown.step))
        _table(screen, rows, "share", [f"{row.share:.1%}" for row in rows])
    for title, section in (("Evaluation", "evaluation"), ("Other phases", "other")):
        rows = _nested_rows(breakdown, section)
        if rows:
            screen.heading(title)
            _table(screen, rows, "calls", [f"{row.timing.count:,}" for row in rows])


def _nested_rows(breakdown: Breakdown, section: str) -> list[_Row]:
    """List the section's phases, each indented under its parent."""
    phases = [phase for phase in breakdown.phases if phase.section == section]
    names = {phase.label.name for phase in phases}
    children: dict[str | None, list[PhaseTiming]] = {}
    for phase in phases:
        parent = phase.label.parent if phase.label.parent in names else None
        children.setdefault(parent, []).append(phase)
    unlisted = {phase.label for phase in phases}

    def walk(siblings: list[PhaseTiming], depth: int) -> Iterator[_Row]:
        for phase in siblings:
            if phase.label in unlisted:
                unlisted.remove(phase.label)
                name, context, _ = phase.label
                yield _Row("  " * depth + name, context, phase.share, phase.timing)
                yield from walk(children.pop(name, []), depth + 1)

    # Phases that enclose each other have no root, so every phase is tried after the roots.
    return list(walk([*children.get(None, []), *phases], 0))


def _table(screen: Screen, rows: list[_Row], header: str, cells: list[str]) -> None:
    shown = rows[:_MAX_ROWS]
    columns = [Column("phase", [row.name for row in shown], least=12)]
    if len({row.context for row in shown} - {None}) > 1:
        columns.append(Column("context", [row.context or "" for row in shown], least=10))
    columns.append(Column(header, cells[:_MAX_ROWS], right=True))
    for figure in ("mean", "p50", "p95", "p99"):
        seconds = [getattr(row.timing.host, f"{figure}_s") for row in shown]
        columns.append(Column(figure, list(map(formatting.interval, seconds)), right=True))
    device_s = [row.timing.device.mean_s if row.timing.device else None for row in shown]
    columns.append(Column("device mean", list(map(formatting.interval, device_s)), right=True))
    screen.table(columns)
    if len(rows) > _MAX_ROWS:
        screen.paragraph(f"{len(rows) - _MAX_ROWS:,} more: see --json", "dim")
