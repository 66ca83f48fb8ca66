"""The columns of a table of runs, with as many params and metrics as there is room for."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from provtrack._api import formatting, query
from provtrack._cli.screen import GAP, Cell, Column, Screen, Styled, status

if TYPE_CHECKING:
    from provtrack._api.live import LiveStatus

_MAX_EXTRAS = 12  # This many params at most are shown, and as many metrics.
CONTEXT_ORDER = {"test": 0, "validation": 1, "train": 3}  # Any other context is at 2.
PRUNED = "pruned"  # the tag of a trial that was stopped early on purpose
_MAX_TRIALS = 50
_PARAM_ROOM = 20
_ROOM_FOR_TIME_LEFT = 100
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
    overview: query.Overview,
    screen: Screen,
    errors: Sequence[list[str]] = (),
    labels: Mapping[str, str] | None = None,
    live: Mapping[str, LiveStatus] | None = None,
) -> tuple[list[Column], int]:
    """Return the fields and whatever tells the runs apart, and how many columns did not fit.

    `labels` stand in for names, and `live` is the status of each live run. Both are by run id.
    """
    statuses = [live.get(run.id) for run in overview.runs] if live else []
    fields = _field_columns(overview, screen)
    names = fields[1]
    labelled = replace(names, cells=[(labels or {}).get(run.id, run.name) for run in overview.runs])
    if labels and screen.is_terminal:  # Other columns leave more room for a label than for a name.
        fields[1] = replace(labelled, least=screen.room // 3)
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
    for metric in _by_importance(overview.metrics, statuses)[:_MAX_EXTRAS]:
        values = map(metric.values.get, range(len(overview.runs)))
        cells = list(map(formatting.number, values))
        metrics.append(Column(metric.name, cells, right=True, above=metric.context or ""))

    # What the runs are judged by matters more than when they ran.
    progress = _live_columns(statuses, screen)
    # In a pipe, neither labels nor these columns take the place of a param or a metric.
    essential = (progress if screen.is_terminal else []) + (sort_keys or metrics[:1])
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
    shown += essential + progress
    n_wanted = len(fields + counts_over_1) + len(overview.varying_params) + len(overview.metrics)
    n_shown = len(always) + sum(column in shown for column in counts_over_1 + params + metrics)
    in_order = counts + progress + params + sort_keys + metrics
    always[1] = labelled
    return always + [column for column in in_order if column in shown], n_wanted - n_shown


def _live_columns(statuses: Sequence[LiveStatus | None], screen: Screen) -> list[Column]:
    """Return the columns of the step, the pace and the time left, where any run has one."""

    def pace(live: LiveStatus) -> Cell:
        if live.stalled_s is not None:
            return Styled(f"stalled {formatting.duration(live.stalled_s)}", "yellow")
        return formatting.pace(live.steps_per_s) if live.steps_per_s else ""

    def left(live: LiveStatus) -> Cell:
        return "" if live.left_s is None else formatting.duration(live.left_s)

    def column(header: str, cell: Callable[[LiveStatus], Cell]) -> list[Column]:
        cells = [cell(live) if live else "" for live in statuses]
        return [Column(header, cells, right=True)] if any(cells) else []

    columns = column("step", lambda live: formatting.number(live.step)) + column("pace", pace)
    return columns + column("left", left) if screen.room >= _ROOM_FOR_TIME_LEFT else columns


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


def _by_importance(
    metrics: Sequence[query.MetricColumn], statuses: Sequence[LiveStatus | None]
) -> list[query.MetricColumn]:
    """Sort the metrics. The first is one that a live run has, so that its row is not blank."""
    ordered = sorted(metrics, key=_importance)
    live_rows = [row for row, live in enumerate(statuses) if live]
    of_live = (metric for metric in ordered if any(row in metric.values for row in live_rows))
    first = next(of_live, None)
    return sorted(ordered, key=lambda metric: metric is not first)


def _importance(metric: query.MetricColumn) -> tuple[object, ...]:
    """Put first the metrics that were defined, that most runs have, and that are held out."""
    context = CONTEXT_ORDER.get(metric.context or "", 2)
    return not metric.directions, -len(metric.values), "max" not in metric.directions, context
