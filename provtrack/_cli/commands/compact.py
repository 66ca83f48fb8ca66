"""`provtrack compact`: writes the files that killed runs could not."""

import argparse
import dataclasses

from provtrack._api.formatting import count
from provtrack._api.progress import reporting_to
from provtrack._api.store import open_to_change
from provtrack._cli import as_json
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", type=label, nargs="*", help="the runs to compact (default: all)"
    )


def run(args: argparse.Namespace) -> int:
    with reporting_to(Progress("Compacting")):
        result = open_to_change(args.store).compact(*args.runs)
    if args.json:
        as_json.print_object(dataclasses.asdict(result))
        return 0
    print(f"Compacted {count(result.compacted, 'segment')} in {count(result.runs, 'run')}.")
    if result.left:
        reasons = "live, maybe suspended, or damaged"
        print(f"Left in the journal, and still readable: {result.left} ({reasons}).")
    return 0
