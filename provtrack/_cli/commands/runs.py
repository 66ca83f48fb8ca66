"""`provtrack runs`: lists runs, with as many of their params and metrics as there is room for."""

import argparse
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from provtrack import Store, open_store
from provtrack._api import formatting, query
from provtrack._cli import as_json
from provtrack._cli.parsing import label, whole_number
from provtrack._cli.screen import GAP, Cell, Column, Screen, Styled, status

_MAX_EXTRAS = 12  # This many params at most are shown, and as many metrics.
_CONTEXT_ORDER = {"test": 0, "validation": 1, "train": 3}  # Any other context is at 2.
_PARAM_ROOM = 20
_ROOM_FOR_DATES = 140
_DATE = "%Y-%m-%d %H:%M"
_FIELDS_WITH_A_PLACE = ("id", "name", "status", "started", "duration_s", "ranks", "attempts")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A KEY is a field such as status, a param such as optim.lr, or a metric such as "
        "validation/accuracy. The end of a name, such as lr, is enough if only one name has it. "
        "Put params. or metrics. before it if it could be either."
    )
    parser.add_argument("--experiment", metavar="NAME", type=label, help="only its runs")
    parser.add_argument(
        "--where",
        metavar="FILTER",
        type=label,
        help="such as 'lr < 0.01 and loss > 0.5', or 'digits status=failed'",
    )
    for option, meaning in (
        ("--sort", "order by these; 'KEY desc' puts the greatest first"),
        ("--columns", "show the id and these"),
        ("--group-by", "a row for each value of these, with the mean and spread of the metrics"),
    ):
        parser.add_argument(
            option, metavar="KEY,...", type=_keys, action="extend", default=[], help=meaning
        )
    parser.add_argument(
        "--limit", metavar="N", type=whole_number(0), default=0, help="only the first N"
    )


def _keys(argument: str) -> list[str]:
    """Split at the commas that are outside double quotes."""
    keys = re.findall(r'(?:"[^"]*"|[^,])+', label(argument))
    return [key.strip() for key in keys] or [argument]


@query.gc_paused()
def run(args: argparse.Namespace) -> int:
    store, limit = open_store(args.store), args.limit or None
    options = {"where": args.where, "experiment": args.experiment, "sort": args.sort}
    if args.group_by:
        groups = query.group_runs(store, args.group_by, args.columns, **options)
        total = len(groups["count"])
        chosen = {name: values[:limit] for name, values in groups.items()}
    else:
        runs = query.RunQuery(store, limit=limit, **options)
        total = runs.total
        chosen = runs.columns(args.columns) if args.columns else {}

    if args.json:
        if chosen:
            rows = zip(*chosen.values(), strict=True)
            as_json.print_list(dict(zip(chosen, row, strict=True)) for row in rows)
        else:
            as_json.print_list(map(as_json.run_fields, runs.summaries()))
        return 0

    screen = Screen()
    if not total:
        screen.line(_explain_no_runs(store, args.experiment))
        return 0
    if args.group_by:
        columns, left_out = _group_columns(chosen, screen, fit=not args.columns)
    elif args.columns:
        columns, left_out = [_column(name, values) for name, values in chosen.items()], 0
    else:
        columns, left_out = _run_columns(runs.overview(), screen)
    screen.table(columns, indent=0)
    rest = total - len(columns[0].cells)
    if rest:
        noun = "more run" if args.sort else "older run"
        not_shown = formatting.count(rest, "more group" if args.group_by else noun)
        screen.line(Styled(f"{not_shown} not shown", "dim"))
    if left_out:
        note = "left out; choose with --columns, or use --json"
        screen.line(Styled(f"{formatting.count(left_out, 'column')} {note}", "dim"))
    return 0


def _explain_no_runs(store: Store, experiment: str | None) -> str:
    place, experiments = query.experiments(store)
    if not experiments:
        remedy = "Record one with `provtrack demo`."
        if place.startswith("s3://"):
            remedy = (
                "Upload some with `provtrack sync`, which also completes an interrupted upload."
            )
        return f"No runs in {place}. {remedy}"
    if experiment is None or experiment in experiments:
        return f"No run in {place} passes the filter."
    others = formatting.abbreviated_list(map(repr, experiments), 10)
    return f"No runs of {experiment!r} in {place}. It has {others}."


def _column(name: str, values: Sequence[Any]) -> Column:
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


def _group_columns(groups: query.Columns, screen: Screen, *, fit: bool) -> tuple[list[Column], int]:
    """Return the keys, the count and each metric's `mean ± std`, and how many did not fit."""
    names = list(groups)
    n_keys = names.index("count") + 1
    always = [_column(name, groups[name]) for name in names[:n_keys]]
    sign = "±" if screen.ellipsis == "…" else "+-"

    def cell(mean: float | None, std: float | None, count: int, group_size: int) -> str:
        text = formatting.number(mean) or "-"
        if std is not None:
            text += f" {sign} {std:.2g}"
        return f"{text} (n={count})" if 0 < count < group_size else text

    measured = []
    for mean in names[n_keys :: len(query.STATISTICS)]:
        name = mean.removesuffix(".mean")
        stds, counts = groups[f"{name}.std"], groups[f"{name}.count"]
        cells = list(map(cell, groups[mean], stds, counts, groups["count"]))
        measured.append(replace(_column(name, []), cells=cells, least=None))
    if not fit:
        return always + measured, 0
    measured.sort(key=lambda column: _CONTEXT_ORDER.get(column.above, 2))
    shown = _fitting(always, measured, screen)
    return always + shown, len(measured) - len(shown)


def _run_columns(overview: query.Overview, screen: Screen) -> tuple[list[Column], int]:
    """Return the fields and whatever tells the runs apart, and how many columns did not fit."""
    fields = _field_columns(overview, screen)
    counts = [
        Column(key, [str(getattr(run, key)) for run in overview.runs], right=True)
        for key in ("ranks", "attempts")
    ]
    sort_keys = [
        _column(name, values)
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
    while len(always) > 3 and _fitting(always, essential, screen) != essential:
        always.pop()
    counts_over_1 = [column for column in counts if set(column.cells) != {"1"}]
    alternating = itertools.chain.from_iterable(itertools.zip_longest(metrics, params))
    extras = [column for column in alternating if column and column not in essential]
    if screen.is_terminal:
        counts_of_1 = [column for column in counts if column not in counts_over_1]
        shown = _fitting(always + essential, counts_over_1 + extras + counts_of_1, screen)
    else:
        shown = counts + _fitting(always + essential + counts, extras, screen)
    shown += essential
    n_wanted = len(fields + counts_over_1) + len(overview.varying_params) + len(overview.metrics)
    n_shown = len(always) + sum(column in shown for column in counts_over_1 + params + metrics)
    in_order = [column for column in counts + params + sort_keys + metrics if column in shown]
    return always + in_order, n_wanted - n_shown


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
        Column("status", list(map(functools.cache(status), (run.status for run in runs)))),
        Column("started", [times[minute] for minute in minutes]),
        Column("duration", [formatting.duration(run.duration_s) for run in runs], right=True),
    ]


def _fitting(always: Sequence[Column], wanted: Sequence[Column], screen: Screen) -> list[Column]:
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
    context = _CONTEXT_ORDER.get(metric.context or "", 2)
    return not metric.directions, -len(metric.values), "max" not in metric.directions, context
