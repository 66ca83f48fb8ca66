"""`provtrack outliers`: ranks a run's samples by their loss."""

import argparse

from provtrack._api import formatting
from provtrack._api.store import open_store
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run, label, whole_number
from provtrack._cli.screen import Column, Screen

_MEANINGS = {
    "sample-loss": "The score is the mean of the sample's own {}, plus its standard deviation.",
    "batch-loss": "The score is how far the sample's loss lies above the usual, estimated from "
    "the {} of its batches.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--top",
        metavar="N",
        type=whole_number(1),
        default=10,
        help="how many to show (default: 10)",
    )
    parser.add_argument(
        "--loss",
        metavar="NAME",
        type=label,
        help="a value from log_samples, or the metric with each batch's loss (default: loss)",
    )
    parser.add_argument(
        "--ids",
        metavar="NAME",
        type=label,
        help="the array with each batch's sample ids (default: the ids from log_samples)",
    )
    parser.add_argument(
        "--context", type=label, help="that of the ids (default: train, or the only one)"
    )


def run(args: argparse.Namespace) -> int:
    view = open_store(args.store).run(args.run)
    rows = view.outliers(args.top, loss=args.loss, ids=args.ids, context=args.context).to_pylist()
    if args.json:
        as_json.print_list(rows)
        return 0

    def numbers(header: str, key: str, *, always: bool = False) -> Column:
        cells = [formatting.number(row[key]) if always or row[key] else "" for row in rows]
        return Column(header, cells, right=True)

    method, name, context = (rows[0][key] for key in ("method", "name", "context"))
    screen = Screen()
    title = f"Worst samples of {context}" if context else "Worst samples"
    screen.heading(f"{title}, by the {method} method")
    screen.paragraph(_MEANINGS[method].format(repr(name)), "dim")
    is_text = isinstance(rows[0]["sample"], str)
    screen.table(
        [
            Column("sample", [str(row["sample"]) for row in rows], right=not is_text, least=20),
            numbers("score", "score", always=True),
            numbers("mean", "mean_loss", always=True),
            numbers("visits", "visits"),
            numbers("non-finite", "non_finite"),
            numbers("twins", "twins"),
        ]
    )
    return 0
