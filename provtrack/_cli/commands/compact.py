"""`provtrack compact`: writes the files that killed runs could not, and packs large runs."""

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
    parser.add_argument(
        "--no-pack",
        action="store_true",
        help="leave the files of large runs loose",
    )
    parser.add_argument(
        "--force", action="store_true", help="take silent ranks on other hosts for dead"
    )


def run(args: argparse.Namespace) -> int:
    with reporting_to(Progress("Compacting")):
        result = open_to_change(args.store).compact(
            *args.runs, pack=not args.no_pack, force=args.force
        )
    if args.json:
        as_json.print_object(dataclasses.asdict(result))
        return 0
    print(f"Compacted {count(result.compacted, 'segment')} in {count(result.runs, 'run')}.")
    if result.packed:
        print(f"Packed {count(result.packed, 'file')} into zip archives.")
    if result.left:
        reasons = "live, maybe suspended, or damaged"
        print(f"Left in the journal, and still readable: {result.left} ({reasons}).")
    return 0
