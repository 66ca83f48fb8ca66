"""The columns of a table of runs, with as many params and metrics as there is room for."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from provtrack._api import formatting, query
from provtrack._cli.screen import GAP, Cell, Column, Screen, Styled, status

_MAX_EXTRAS = 12  # This many params at most are shown, and as many metrics.
CONTEXT_ORDER = {"test": 0, "validation": 1, "train": 3}  # Any other context is at 2.
PRUNED = "pruned"  # the tag of a trial that was stopped early on purpose
_MAX_TRIALS = 50
_PARAM_ROOM = 20
_ROOM_FOR_DATES = 140
_DATE = "%Y-%m-%d %H:%M"
_FIELDS_WITH_A_PLACE = ("id", "name", "status", "started", "duration_s", "ranks", "attempts")


def print_trials(screen: Screen, trials: query.Overview) -> None:
    """Print a command's trials. Of a long sweep, it prints the last."""
    if not trials.runs:
        return
    states = Counter(status_cell(run.status, PRUNED in run.tags).text for run in trials.runs)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.items())
    screen.heading("Trials", Styled(f"  {counts}"))
    columns, _ = run_columns(trials, screen)
    screen.table(
        [
            replace(column, cells=column.cells[-_MAX_TRIALS:])
            for column in columns
            if column.header not in ("ranks", "attempts") or set(column.cells) != {"1"}
        ]
    )
    if len(trials.runs) > _MAX_TRIALS:
        command = f"provtrack runs --where \"parent = '{trials.runs[0].parent}'\""
        screen.paragraph(f"These are the last {_MAX_TRIALS}. `{command}` lists all.", "dim")


def named_column(name: str, values: Sequence[Any]) -> Column:
    """Make a column that was asked for by name, and so is printed even if it is empty."""
    family, _, header = name.partition(".")
    cells = ["-" if value is None else _cell(name, value) for value in values]
    if family == "metrics":
        context, _, header = header.rpartition("/")
        return Column(header, cells, right=True, above=context)
    is_number = name in ("count", "ranks", "attempts", "duration_s")
    least = None if name == "id" else _PARAM_ROOM
    return Column(header or name, cells, right=is_number or family == "params", least=least)


def _cell(name: str, value: Any) -> Cell:
    if name.startswith("params."):
        return formatting.param(value)
    if isinstance(value, datetime):
        return formatting.timestamp(value, _DATE)
    if isinstance(value, list):
        return ", ".join(value) or "-"
    if isinstance(value, str):
        return status(value) if name == "status" else value
    return formatting.number(value)


def run_columns(
    overview: query.Overview, screen: Screen, errors: Sequence[list[str]] = ()
) -> tuple[list[Column], int]:
    """Return the fields and whatever tells the runs apart, and how many columns did not fit."""
    fields = _field_columns(overview, screen)
    flags = [",".join(kinds) for kinds in errors]
    if any(flags):
        fields.insert(
            3, Column("error", [Styled(flag or "-", flag and "bold red") for flag in flags])
        )
    counts = [
        Column(key, [str(getattr(run, key)) for run in overview.runs], right=True)
        for key in ("ranks", "attempts")
    ]
    sort_keys = [
        named_column(name, values)
        for name, values in overview.sorted_by.items()
        if name not in _FIELDS_WITH_A_PLACE
    ]
    params = [
        Column(name, _param_cells(overview.params, name), right=True, least=_PARAM_ROOM)
        for name in overview.varying_params[:_MAX_EXTRAS]
    ]
    metrics = []
    for metric in sorted(overview.metrics, key=_importance)[:_MAX_EXTRAS]:
        values = map(metric.values.get, range(len(overview.runs)))
        cells = list(map(formatting.number, values))
        metrics.append(Column(metric.name, cells, right=True, above=metric.context or ""))

    # What the runs are judged by matters more than when they ran.
    essential = sort_keys or metrics[:1]
    always = list(fields)
    while len(always) > 3 + any(flags) and fitting(always, essential, screen) != essential:
        always.pop()
    counts_over_1 = [column for column in counts if set(column.cells) != {"1"}]
    alternating = itertools.chain.from_iterable(itertools.zip_longest(metrics, params))
    extras = [column for column in alternating if column and column not in essential]
    if screen.is_terminal:
        counts_of_1 = [column for column in counts if column not in counts_over_1]
        shown = fitting(always + essential, counts_over_1 + extras + counts_of_1, screen)
    else:
        shown = counts + fitting(always + essential + counts, extras, screen)
    shown += essential
    n_wanted = len(fields + counts_over_1) + len(overview.varying_params) + len(overview.metrics)
    n_shown = len(always) + sum(column in shown for column in counts_over_1 + params + metrics)
    in_order = [column for column in counts + params + sort_keys + metrics if column in shown]
    return always + in_order, n_wanted - n_shown


@functools.cache
def status_cell(state: str, is_pruned: bool) -> Styled:
    return Styled("pruned", "dim") if is_pruned and state == "finished" else status(state)


def _field_columns(overview: query.Overview, screen: Screen) -> list[Column]:
    runs = overview.runs
    # Each distinct minute is formatted only once.
    minutes = [(run.started_iso or "")[: len("YYYY-MM-DDThh:mm")] for run in runs]
    times = {}
    for minute, run in dict(zip(minutes, runs, strict=True)).items():
        if screen.room < _ROOM_FOR_DATES:
            times[minute] = formatting.short_timestamp(run.started)
        else:
            times[minute] = formatting.timestamp(run.started, _DATE)
    return [
        Column("id", [run.id for run in runs]),
        Column("name", [run.name for run in runs], least=max(screen.room // 6, 10)),
        Column("status", [status_cell(run.status, PRUNED in run.tags) for run in runs]),
        Column("started", [times[minute] for minute in minutes]),
        Column("duration", [formatting.duration(run.duration_s) for run in runs], right=True),
    ]


def fitting(always: Sequence[Column], wanted: Sequence[Column], screen: Screen) -> list[Column]:
    def width_of(column: Column) -> int:
        width = screen.width(replace(column, cells=list(set(column.cells))))
        return GAP + (min(width, column.least) if column.least and screen.is_terminal else width)

    room = screen.room + GAP - sum(map(width_of, always))
    chosen = []
    for column in wanted:
        if width_of(column) <= room:
            room -= width_of(column)
            chosen.append(column)
    return chosen


def _param_cells(rows: Sequence[dict[str, Any]], name: str) -> list[str]:
    """Format a param of each run, and each distinct value only once."""
    reprs = [repr(row[name]) if name in row else "" for row in rows]
    examples = dict(zip(reprs, rows, strict=True))
    texts = {key: formatting.param(row[name]) for key, row in examples.items() if key}
    return [texts.get(key, "") for key in reprs]


def _importance(metric: query.MetricColumn) -> tuple[object, ...]:
    """Put first the metrics that were defined, that most runs have, and that are held out."""
    context = CONTEXT_ORDER.get(metric.context or "", 2)
    return not metric.directions, -len(metric.values), "max" not in metric.directions, context
