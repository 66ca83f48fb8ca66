"""Sums up a run's series from its rollup."""

import math
from collections.abc import Sequence

from provtrack._format.derived import Summary, summaries_from
from provtrack._format.events import Definition
from provtrack._storage.rollups.access import RollupView
from provtrack._storage.rollups.blocks import Key
from provtrack._storage.rollups.current import CurrentGroup
from provtrack._storage.rollups.extremes import current_extremes
from provtrack._storage.rollups.lines import first_position
from provtrack._storage.series.goals import with_goal_at

_NOT_DEFINED = {"direction": None, "best": None, "best_step": None}


def summarise_rollup(view: RollupView, names: Sequence[str]) -> dict[Key, Summary | None]:
    """Sum up every series, or those of these names, in order. One with no rollup gives None."""
    grouping, wanted = view.grouping, set(names)
    keys = list(grouping.numbers)
    in_order = (keys[number] for number in grouping.in_logging_order().tolist())
    result: dict[Key, Summary | None] = {k: None for k in in_order if not names or k[0] in wanted}
    definitions = {(event.name, event.context): event for event in view.record.of(Definition)}
    for group in grouping.groups.values():
        series = group.series.tolist()
        rows = [row for row, number in enumerate(series) if keys[number] in result]
        if not rows:
            continue
        current = view.current(group, keys[series[0]][1])
        if current.size == 0:  # all its points were rewound
            for row in rows:
                del result[keys[series[row]]]
            continue
        low, high, last, low_at, high_at = (each.tolist() for each in current_extremes(current))
        last_step = current.call_at(current.last_position()).step
        own_keys = [keys[series[row]] for row in rows]
        shared = {"count": current.size, "last_step": last_step, **_NOT_DEFINED}
        fields = (
            {"name": name, "context": context, "last": last[row], "min": low[row], "max": high[row]}
            for row, (name, context) in zip(rows, own_keys, strict=True)
        )
        summaries = summaries_from(each | shared for each in fields)
        for row, key, summary in zip(rows, own_keys, summaries, strict=True):
            definition = definitions.get(key) or definitions.get((key[0], None))
            if definition is not None:
                best_at = low_at[row] if definition.best == "min" else high_at[row]
                summary = _with_best(view, summary, definition, current, series[row], best_at)
            result[key] = summary
    return result


def _with_best(
    view: RollupView,
    summary: Summary,
    definition: Definition,
    current: CurrentGroup,
    series: int,
    best_at: int,
) -> Summary:
    summary = summary.model_copy(update={"direction": definition.best, "goal": definition.goal})
    best, goal = summary.min if definition.best == "min" else summary.max, definition.goal
    if math.isnan(best):
        return summary
    summary = summary.model_copy(update={"best": best, "best_step": current.call_at(best_at).step})
    if goal is None or not definition.is_met_by(best):
        return summary
    sign = 1 if definition.best == "max" else -1
    call = current.call_at(first_position(current, series, lambda y: sign * y >= sign * goal))
    return with_goal_at(view.record, summary, call.step, call.attempt, call.latest_time)
