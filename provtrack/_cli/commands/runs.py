"""`provtrack runs`: lists runs, with as many of their params and metrics as there is room for."""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from provtrack import Store, open_store
from provtrack._api import formatting, query
from provtrack._api.live import live_statuses, with_latest_metrics
from provtrack._api.run_labels import listed_labels
from provtrack._cli import as_json
from provtrack._cli.pages.runs import CONTEXT_ORDER, fitting, named_column, run_columns
from provtrack._cli.parsing import label, whole_number
from provtrack._cli.screen import Column, Screen, Styled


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
            as_json.print_list(_as_json(runs))
        return 0

    screen = Screen()
    if not total:
        screen.line(_explain_no_runs(store, args.experiment))
        return 0
    if args.group_by:
        columns, left_out = _group_columns(chosen, screen, fit=not args.columns)
    elif args.columns:
        columns, left_out = [named_column(name, values) for name, values in chosen.items()], 0
    else:
        live = live_statuses(runs)
        overview = with_latest_metrics(runs.overview(), live)
        columns, left_out = run_columns(overview, screen, runs.errors(), listed_labels(runs), live)
    screen.table(columns, indent=0)
    rest = total - len(columns[0].cells)
    if rest:
        noun = "more run" if args.sort else "older run"
        not_shown = formatting.count(rest, "more group" if args.group_by else noun)
        screen.line(Styled(f"{not_shown} not shown", "dim"))
    if left_out:
        note = "left out; choose with --columns, or use --json"
        screen.line(Styled(f"{formatting.count(left_out, 'column')} {note}", "dim"))
    if not (args.group_by or args.columns) and (n_runs := runs.count_unsummarised()):
        subject = f"Metrics of {formatting.count(n_runs, 'killed or long run')}"
        sys.stdout.flush()
        print(f"{subject} need --columns, or `provtrack compact`.", file=sys.stderr)
    return 0


def _as_json(runs: query.RunQuery) -> Iterator[dict[str, Any]]:
    labels, live = listed_labels(runs), live_statuses(runs)
    for run, kinds in zip(runs.summaries(), runs.errors(), strict=True):
        progress = asdict(live[run.id]) if run.id in live else None
        more = {"errors": kinds, "label": labels.get(run.id, run.name), "progress": progress}
        yield as_json.run_fields(run) | more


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


def _group_columns(groups: query.Columns, screen: Screen, *, fit: bool) -> tuple[list[Column], int]:
    """Return the keys, the count and each metric's `mean ± std`, and how many did not fit."""
    names = list(groups)
    n_keys = names.index("count") + 1
    always = [named_column(name, groups[name]) for name in names[:n_keys]]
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
        measured.append(replace(named_column(name, []), cells=cells, least=None))
    if not fit:
        return always + measured, 0
    measured.sort(key=lambda column: CONTEXT_ORDER.get(column.above, 2))
    shown = fitting(always, measured, screen)
    return always + shown, len(measured) - len(shown)
