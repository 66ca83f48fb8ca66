"""`provtrack runs`."""

import argparse
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from provtrack._analysis.query.run_row import Key, RunRow
from provtrack._analysis.query.selection import STATISTICS, Columns, Selection
from provtrack._api import formatting
from provtrack._api.store import Store, open_store
from provtrack._cli import as_json
from provtrack._cli.parsing import label, whole_number
from provtrack._cli.screen import GAP, Cell, Column, Screen, Styled, status
from provtrack._format.paths import s3_url
from provtrack._storage.catalog.lookup import listings, read_summary
from provtrack._storage.gc_pause import gc_paused

_MAX_EXTRAS = 12  # of params, and of metrics
_CONTEXT_ORDER = {"test": 0, "validation": 1, "train": 3}
_PARAM_ROOM = 20
_ROOM_FOR_DATES = 140


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A KEY is a field such as status, a param such as optim.lr, or a metric such as "
        "validation/accuracy. Put params. or metrics. before it if it could be either."
    )
    parser.add_argument("--experiment", metavar="NAME", type=label, help="only its runs")
    parser.add_argument(
        "--where",
        metavar="SQL",
        type=label,
        help="""such as 'params.lr < 0.01 and metrics."validation/accuracy" > 0.9'""",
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


@gc_paused()
def run(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    found = Selection(store._paths, args.where, args.experiment)
    if args.group_by:
        groups = found.grouped(args.group_by, args.columns, args.sort)
        total = len(groups["count"])
        chosen = {name: values[: args.limit or None] for name, values in groups.items()}
    else:
        orders = [found.order(key) for key in args.sort]
        found.sort(orders)
        total, found.entries = len(found.entries), found.entries[: args.limit or None]
        chosen = found.columns(args.columns) if args.columns else {}

    if args.json:
        cells = zip(*chosen.values(), strict=True)
        as_json.print_list(
            (dict(zip(chosen, row, strict=True)) for row in cells)
            if chosen
            else (as_json.run_fields(read_summary(entry.paths)) for entry in found.entries)
        )
        return 0

    screen = Screen()
    if not total:
        screen.line(_why_none(store, args))
        return 0
    if args.group_by:
        columns, left_out = _group_columns(chosen, screen, fit=not args.columns)
    elif args.columns:
        columns, left_out = [_column(name, values) for name, values in chosen.items()], 0
    else:
        columns, left_out = _run_columns(found.entries, [order.key for order in orders], screen)
    screen.table(columns, indent=0)
    if rest := total - len(columns[0].cells):
        noun = "more group" if args.group_by else "more run" if args.sort else "older run"
        screen.line(Styled(f"{formatting.count(rest, noun)} not shown", "dim"))
    if left_out:
        note = (
            f"{formatting.count(left_out, 'column')} left out; choose with --columns, or use --json"
        )
        screen.line(Styled(note, "dim"))
    return 0


def _why_none(store: Store, args: argparse.Namespace) -> str:
    paths = store._paths
    experiments = [run.experiment for run in listings(paths)]
    if not experiments:
        remedy = "Record one with `provtrack demo`."
        if s3_url(args.store):
            remedy = (
                "Upload some with `provtrack sync`, which also completes an interrupted upload."
            )
        return f"No runs in {paths}. {remedy}"
    if args.experiment is None or args.experiment in experiments:
        return f"No run in {paths} passes the filter."
    others = formatting.abbreviated_list(map(repr, experiments), 10)
    return f"No runs of {args.experiment!r} in {paths}. It has {others}."


def _column(name: str, values: Sequence[Any]) -> Column:
    """One that was asked for by name, and so is printed even if it is empty."""
    family, _, own = name.partition(".")
    cells = ["-" if value is None else _cell(name, value) for value in values]
    if family == "metrics":
        context, _, own = own.rpartition("/")
        return Column(own, cells, right=True, above=context)
    is_number = name in ("count", "ranks", "attempts", "duration_s")
    least = None if name == "id" else _PARAM_ROOM
    return Column(own or name, cells, right=is_number or family == "params", least=least)


def _cell(name: str, value: Any) -> Cell:
    if name.startswith("params."):
        return formatting.param(value)
    if isinstance(value, datetime):
        return formatting.timestamp(value, "%Y-%m-%d %H:%M")
    if isinstance(value, list):
        return ", ".join(value) or "-"
    if isinstance(value, str):
        return status(value) if name == "status" else value
    return formatting.number(value)


def _group_columns(groups: Columns, screen: Screen, *, fit: bool) -> tuple[list[Column], int]:
    """The keys and the count, then `mean ± std` of each metric, and its count if that is less."""
    names = list(groups)
    first = names.index("count") + 1
    always = [_column(name, groups[name]) for name in names[:first]]
    sign = "±" if screen.ellipsis == "…" else "+-"
    measured = []
    for name in (name.removesuffix(".mean") for name in names[first :: len(STATISTICS)]):
        figures = (groups[f"{name}.{each}"] for each in ("mean", "std", "count"))
        cells = [
            (formatting.number(mean) or "-")
            + ("" if std is None else f" {sign} {std:.2g}")
            + f" (n={count})" * (0 < count < size)
            for mean, std, count, size in zip(*figures, groups["count"], strict=True)
        ]
        measured.append(replace(_column(name, []), cells=cells, least=None))
    if not fit:
        return always + measured, 0
    measured.sort(key=lambda column: _CONTEXT_ORDER.get(column.above, 2))
    shown = _fitting(always, measured, screen)
    return always + shown, len(measured) - len(shown)


def _run_columns(
    entries: Sequence[RunRow], sorted_by: Sequence[Key], screen: Screen
) -> tuple[list[Column], int]:
    """Who and how; then whatever tells the runs apart, and how much of that found no room."""
    rows = [entry.run for entry in entries]
    is_tight = screen.room < _ROOM_FOR_DATES
    minutes = [row.started_iso and row.started_iso[: len("YYYY-MM-DDThh:mm")] for row in rows]
    times = {key: row.started for key, row in dict(zip(minutes, rows, strict=True)).items()}
    told = {
        minute: formatting.short_timestamp(time)
        if is_tight
        else formatting.timestamp(time, "%Y-%m-%d %H:%M")
        for minute, time in times.items()
    }
    always = [
        Column("id", [row.id for row in rows]),
        Column("name", [row.name for row in rows], least=max(screen.room // 6, 10)),
        Column("status", list(map(functools.cache(status), (row.status for row in rows)))),
        Column("started", [told[minute] for minute in minutes]),
        Column("duration", [formatting.duration(row.duration_s) for row in rows], right=True),
    ]
    counts = [
        Column(key, [str(getattr(row, key)) for row in rows], right=True)
        for key in ("ranks", "attempts")
    ]
    pinned = [
        _column(str(key), [entry.value(key) for entry in entries])
        for key in sorted_by
        if key.family != "field" or key.name in ("experiment", "group", "parent", "tags")
    ]
    params, n_params = _params(entries, but={k.name for k in sorted_by if k.family == "params"})
    metrics, n_metrics = _metrics(entries, but={k.name for k in sorted_by if k.family == "metrics"})
    n_extras = n_params + n_metrics

    # What the runs are judged by outranks when they ran.
    lead, dropped = pinned or metrics[:1], 0
    while len(always) > 3 and _fitting(always, lead, screen) != lead:
        always, dropped = always[:-1], dropped + 1
    telling = [column for column in counts if set(column.cells) != {"1"}]
    turns = itertools.chain.from_iterable(itertools.zip_longest(metrics, params))
    wanted = [*telling, *(c for c in turns if c and c not in lead)]
    if screen.is_terminal:
        shown = _fitting(always + lead, wanted + [c for c in counts if c not in telling], screen)
    else:
        shown = counts + _fitting(always + lead + counts, wanted[len(telling) :], screen)
    shown += lead
    left_out = (
        dropped + n_extras + len(telling) - sum(c in shown for c in telling + params + metrics)
    )
    return always + [c for c in counts + params + pinned + metrics if c in shown], left_out


def _fitting(always: Sequence[Column], wanted: Sequence[Column], screen: Screen) -> list[Column]:
    def needs(column: Column) -> int:
        width = screen.width(replace(column, cells=list(set(column.cells))))
        return GAP + (min(width, column.least) if column.least and screen.is_terminal else width)

    room = screen.room + GAP - sum(map(needs, always))
    chosen = []
    for column in wanted:
        if needs(column) <= room:
            room -= needs(column)
            chosen.append(column)
    return chosen


def _params(entries: Sequence[RunRow], *, but: set[str]) -> tuple[list[Column], int]:
    """The commonest few whose values differ among the runs that have them, and how many do."""
    rows = [entry.params for entry in entries]
    counts = Counter(itertools.chain.from_iterable(rows))
    keys = [
        key
        for key, _ in counts.most_common()
        if key not in but and _differ(row[key] for row in rows if key in row)
    ]
    columns = [
        Column(key, _param_cells(rows, key), right=True, least=_PARAM_ROOM)
        for key in keys[:_MAX_EXTRAS]
    ]
    return columns, len(keys)


def _differ(values: Iterator[Any]) -> bool:
    first = repr(next(values))  # which tells 1 from 1.0 and True
    return any(repr(value) != first for value in values)


def _param_cells(rows: Sequence[dict[str, Any]], key: str) -> list[str]:
    """Each distinct value is put into words only once."""
    reprs = [repr(row[key]) if key in row else "" for row in rows]
    examples = dict(zip(reprs, rows, strict=True))
    texts = {same: same and formatting.param(row[key]) for same, row in examples.items()}
    return [texts[same] for same in reprs]


def _metrics(entries: Sequence[RunRow], *, but: set[str]) -> tuple[list[Column], int]:
    """The first few, with defined and held-out series foremost, and the number of them all."""
    found: dict[tuple[str | None, str], dict[int, float]] = defaultdict(dict)
    defined: dict[tuple[str | None, str], set[str]] = defaultdict(set)
    for index, entry in enumerate(entries):
        for key, (context, name, direction, value) in entry.known_figures.items():
            if key not in but:
                found[context, name][index] = value
                if direction is not None:
                    defined[context, name].add(direction)

    def interest(key: tuple[str | None, str]) -> tuple[object, ...]:
        directions = defined.get(key, ())
        context = _CONTEXT_ORDER.get(key[0] or "", 2)
        return not directions, -len(found[key]), "max" not in directions, context

    columns = []
    for context, name in sorted(found, key=interest)[:_MAX_EXTRAS]:
        cells = list(map(formatting.number, map(found[context, name].get, range(len(entries)))))
        columns.append(Column(name, cells, right=True, above=context or ""))
    return columns, len(found)
