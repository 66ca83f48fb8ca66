"""The part of `provtrack show` that sums up the metrics and their goals."""

from collections.abc import Sequence

from provtrack._api import formatting
from provtrack._api.details import Summary
from provtrack._api.text import series_key
from provtrack._cli import collapse_series
from provtrack._cli.screen import Column, Screen, Styled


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
