"""`provtrack import`: brings in other trackers' logs."""

import argparse
import sys

from provtrack import BadValueError
from provtrack._api.formatting import count, printable
from provtrack._api.importing import format_titles, import_into
from provtrack._api.progress import reporting_to
from provtrack._cli import as_json
from provtrack._cli.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help = f"{format_titles()} logs, or a folder to search for them"
    parser.add_argument("paths", metavar="PATH", nargs="+", help=help)


def run(args: argparse.Namespace) -> int:
    with reporting_to(Progress("Importing")):
        result = import_into(args.store, args.paths)
    for failure in result.failed:
        message = f"Cannot import {failure.source}. {failure.error}"
        if len(result.runs) == 1:
            raise BadValueError(message)
        print(f"error: {printable(message)}", file=sys.stderr)
    if args.json:
        as_json.print_list(result.runs)
    else:
        for entry in result.runs:
            if entry.outcome in ("added", "updated"):
                points = count(entry.points or 0, "point")
                print(printable(f"{entry.outcome:<7}  {entry.id}  {entry.name}  ({points})"))
        print(f"{result}.")
    return 0 if result.ok else 1
