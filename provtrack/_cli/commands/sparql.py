"""`provtrack sparql`."""

import argparse
import json

from provtrack._api.documents import open_document
from provtrack._api.store import open_store
from provtrack._cli import stdin
from provtrack._cli.parsing import whole_number
from provtrack._cli.result_table import print_result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help="SPARQL 1.1, or - to read standard input")
    parser.add_argument(
        "--document", metavar="FILE", help="query this PROV document instead of the store"
    )
    parser.add_argument(
        "--limit",
        metavar="N",
        type=whole_number(0),
        default=40,
        help="rows to show (default: %(default)s; 0 for all)",
    )


def run(args: argparse.Namespace) -> int:
    query = stdin.text() if args.query == "-" else args.query
    source = open_store(args.store) if args.document is None else open_document(args.document)
    answer = source.sparql(query)
    if isinstance(answer, bool):
        print(json.dumps(answer))
    else:
        print_result(answer, as_json=args.json, limit=args.limit)
    return 0
