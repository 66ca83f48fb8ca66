"""`provtrack metrics`."""

import argparse
import difflib

import pyarrow as pa

from provtrack import BadValueError, NotFoundError
from provtrack._api import formatting
from provtrack._api.run_view import RunView
from provtrack._api.store import open_store
from provtrack._api.text import escape, short_repr, warn
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run, label, whole_number
from provtrack._cli.points import print_points
from provtrack._cli.screen import Screen
from provtrack._storage.series.reduce import COMBINE, reduce_ranks

_BATCH_ROWS = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "names", metavar="NAME", type=label, nargs="*", default=[], help="(default: every scalar)"
    )
    parser.add_argument("--context", type=label, help="only this one, such as validation")
    parser.add_argument("--rank", metavar="N", type=whole_number(0), help="only this rank")
    parser.add_argument("--reduce", choices=COMBINE, help="combine the ranks' values at each step")
    parser.add_argument(
        "--history",
        choices=["current", "all"],
        nargs="?",
        default="current",
        const="all",
        help="'all' adds what later attempts replayed or rewound",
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
    # Not `view.metrics`, which warns of a name that this command looks for in the other tables.
    scalars = view._rows("metrics", args.names, **filters)
    tables = [reduce_ranks(scalars, args.reduce) if args.reduce else scalars]
    if args.names:
        tables += [view.texts(*args.names, **filters), view.arrays(*args.names, **filters)]
    if args.reduce and (others := _distinct(tables[1:], "name")):
        raise BadValueError(f"--reduce combines scalars, not {short_repr(others)}. Leave it out.")
    found = _distinct(tables, "name")
    for name in args.names:
        if escape(name) not in found:
            _explain_absence(view, name)
    if not found and not args.names:
        _explain_absence(view)

    if args.json:
        batches = (batch for table in tables for batch in table.to_batches(_BATCH_ROWS))
        as_json.print_list(row for batch in batches for row in batch.to_pylist())
    else:
        screen = Screen()
        for table in tables:
            print_points(screen, table, limit=args.limit, by_attempt=args.history == "all")
    return 0


def _explain_absence(view: RunView, *names: str) -> None:
    """Warn if the filters left nothing; raise if the run has no such name."""
    kinds = ("metrics", "texts", "arrays") if names else ("metrics",)
    tables = [view._rows(kind, names, None, None, "all") for kind in kinds]
    if ranks := _distinct(tables, "rank"):
        contexts = formatting.abbreviated_list(map(repr, _distinct(tables, "context")), 10)
        warn(
            f"No point{''.join(f' of {name!r}' for name in names)} fits. With --history all there "
            f"are some in context {contexts}, from rank {formatting.number_ranges(map(int, ranks))}."
        )
        return

    known = [series["name"] for series in view.describe()["series"]]
    known = list(dict.fromkeys(known + _distinct([view.texts(), view.arrays()], "name")))
    if not names:
        others = f" Name one of its texts or arrays: {formatting.abbreviated_list(map(repr, known), 10)}."
        warn(f"Run {view.id} has no scalar metrics.{others * bool(known)}")
        return
    context, _, rest = names[0].partition("/")
    if rest in known:
        hint = f"Try {rest!r} with --context {context!r}."
    elif closest := difflib.get_close_matches(names[0][:200], known[:5000]):
        hint = f"Closest: {', '.join(map(repr, closest))}."
    else:
        hint = f"It has {formatting.abbreviated_list(map(repr, known), 10) or 'none'}."
    raise NotFoundError(f"Run {view.id} has no metric {short_repr(names[0])}. {hint}")


def _distinct(tables: list[pa.Table], column: str) -> list[str]:
    return list(dict.fromkeys(v for table in tables for v in table[column].unique().to_pylist()))
