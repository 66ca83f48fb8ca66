"""The part of `provtrack show` that sums up the metrics and their goals."""

from collections.abc import Sequence

from provtrack._api import formatting
from provtrack._cli import collapse_series
from provtrack._cli.screen import Column, Screen, Styled
from provtrack._format.derived import Summary


def print_metrics(screen: Screen, every: Sequence[Summary]) -> None:
    if not every:
        return
    left_out, note = collapse_series.folded(collapse_series.label(s.context, s.name) for s in every)
    shown = [s for s in every if collapse_series.label(s.context, s.name) not in left_out]
    contexts = {c: index for index, c in enumerate(dict.fromkeys(s.context for s in shown))}
    series = sorted(shown, key=lambda each: contexts[each.context])

    def figures(header: str, field: str) -> Column:
        return Column(
            header, [formatting.number(getattr(each, field)) for each in series], right=True
        )

    # Bold rather than a column of its own, since the best is always the min or the max.
    def extreme(which: str) -> Column:
        cells = [
            Styled(formatting.number(getattr(each, which)), "bold" * (each.direction == which))
            for each in series
        ]
        return Column(which, cells, right=True)

    best = ["" if s.best is None else f"{s.best_step} ({s.direction})" for s in series]
    screen.heading("Metrics")
    screen.table(
        [
            Column("context", [each.context or "" for each in series], least=10),
            Column("name", [each.name for each in series], least=12),
            figures("count", "count"),
            figures("last", "last"),
            extreme("min"),
            extreme("max"),
            Column("best step", best, right=True),
        ]
    )
    if left_out:
        screen.paragraph(note, "dim")


def print_goals(screen: Screen, series: Sequence[Summary]) -> None:
    if not (aims := [each for each in series if each.goal is not None]):
        return
    steps = ["not reached" if each.goal_step is None else str(each.goal_step) for each in aims]
    screen.heading("Goals")
    screen.table(
        [
            Column("context", [each.context or "" for each in aims], least=10),
            Column("name", [each.name for each in aims], least=12),
            Column("goal", [formatting.number(each.goal) for each in aims], right=True),
            Column("step", steps, right=True),
            Column("wall time", [formatting.interval(s.time_to_goal_s) for s in aims], right=True),
            Column(
                "in steps", [formatting.interval(s.train_time_to_goal_s) for s in aims], right=True
            ),
        ]
    )
