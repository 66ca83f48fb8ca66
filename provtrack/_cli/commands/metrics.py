"""`provtrack metrics`: prints points by step. Series with the same steps share a table."""

import argparse
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from provtrack import open_store
from provtrack._api import formatting
from provtrack._api.points import REDUCTIONS, line_up, read_points
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run, label, whole_number
from provtrack._cli.screen import GAP, Column, Screen, Styled

_BATCH_ROWS = 4096
_MAX_ELEMENTS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "names",
        metavar="NAME",
        type=label,
        nargs="*",
        default=[],
        help="what to print (default: every scalar)",
    )
    parser.add_argument("--context", type=label, help="only this one, such as validation")
    parser.add_argument("--rank", metavar="N", type=whole_number(0), help="only this rank")
    parser.add_argument(
        "--reduce", choices=REDUCTIONS, help="combine the ranks' values at each step"
    )
    parser.add_argument(
        "--history",
        choices=["current", "all"],
        nargs="?",
        default="current",
        const="all",
        help="'all' adds what later attempts replayed or rewound",
    )
    parser.add_argument(
        "--inherit",
        action="store_true",
        help="begin with the history of the checkpoint that the run started from",
    )
    parser.add_argument(
        "--inherit-from",
        metavar="INPUT",
        type=label,
        help="the same, through this input or this parent run",
    )
    parser.add_argument(
        "--limit",
        metavar="N",
        type=whole_number(0),
        default=20,
        help="rows a table, from its two ends; 0 for all (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    view = open_store(args.store).run(args.run)
    filters = {"context": args.context, "rank": args.rank, "history": args.history}
    inherit = args.inherit if args.inherit_from is None else args.inherit_from
    tables = read_points(view, args.names, reduce=args.reduce, inherit=inherit, **filters)
    if args.json:
        batches = (batch for table in tables for batch in table.to_batches(_BATCH_ROWS))
        as_json.print_list(row for batch in batches for row in batch.to_pylist())
        return 0
    screen = Screen()
    for table in tables:
        if table.num_rows:
            _print_points(screen, table, limit=args.limit, by_attempt=args.history == "all")
    return 0


def _print_points(screen: Screen, rows: pa.Table, *, limit: int, by_attempt: bool) -> None:
    keys = [
        key
        for key in ("attempt", "step", "rank", "n_ranks")
        if key in rows.column_names and (key in ("step", "n_ranks") or len(rows[key].unique()) > 1)
    ]
    for group, hidden in line_up(rows, limit=limit, by_attempt=by_attempt):
        first = group[0]
        leading = [
            Column(key, list(map(formatting.number, first[key].to_pylist())), right=True)
            for key in keys
        ]
        if "run_id" in first.column_names:
            leading.insert(0, Column("run", first["run_id"].to_pylist(), least=12))
        values = [_value_column(series, whole=not limit) for series in group]
        note = f"{screen.ellipsis} {formatting.count(hidden, 'row')} left out; --limit 0 shows all"
        room = screen.room - sum(screen.width(column) + GAP for column in leading)
        for page in _pages(values, screen, room):
            screen.heading(first["context"][0].as_py() or Styled("(no context)", "dim"))
            screen.table(leading + page, notes={(limit + 1) // 2: note} if hidden else None)


def _value_column(series: pa.Table, *, whole: bool) -> Column:
    name, values = series["name"][0].as_py(), series["value"].to_pylist()
    if "shape" in series.column_names:
        cells = [_array_cell(row, whole=whole) for row in series.to_pylist()]
    elif "int_value" in series.column_names:
        pairs = zip(values, series["int_value"].to_pylist(), strict=True)
        cells = [formatting.number(value if exact is None else exact) for value, exact in pairs]
        return Column(name, cells, right=True)
    else:
        cells = [text or '""' for text in values]
    return Column(name, cells, least=None if whole else 20)


def _array_cell(row: dict[str, Any], *, whole: bool) -> str:
    elements = row["text_value"] or row["int_value"] or row["value"] or []
    shown = elements if whole else elements[:_MAX_ELEMENTS]
    texts = [repr(item) if isinstance(item, str) else formatting.number(item) for item in shown]
    if len(shown) < len(elements):
        texts.append("...")
    return f"{row['dtype']}{row['shape']}: {', '.join(texts)}"


def _pages(columns: list[Column], screen: Screen, room: int) -> Iterator[list[Column]]:
    page: list[Column] = []
    used = 0
    for column in columns:
        width = screen.width(column) + GAP
        if page and used + width > room:
            yield page
            page, used = [], 0
        page.append(column)
        used += width
    yield page
