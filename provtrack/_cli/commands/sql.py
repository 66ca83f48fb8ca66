"""`provtrack sql`: runs one query over the store's views."""

import argparse

from provtrack._api.store import open_store
from provtrack._cli import stdin
from provtrack._cli.parsing import label, whole_number
from provtrack._cli.result_table import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "query",
        metavar="QUERY",
        type=label,
        help="one SELECT, or - to read it from standard input; `SHOW TABLES` lists the views",
    )
    parser.add_argument(
        "--limit",
        metavar="N",
        type=whole_number(0),
        default=40,
        help="rows to show, from the two ends (default: 40; 0 for all)",
    )


def run(args: argparse.Namespace) -> int:
    store, query = open_store(args.store), args.query
    if query == "-":
        query = label(stdin.text())
    print_result(store.sql(query), as_json=args.json, limit=args.limit)
    return 0
