"""`provtrack compact`."""

import argparse

from provtrack._api import formatting
from provtrack._api.store import open_to_change
from provtrack._cli import as_json
from provtrack._cli.choosing import chosen_runs
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress
from provtrack._maintenance.edit import compact


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", type=label, nargs="*", help="(default: all)")


def run(args: argparse.Namespace) -> int:
    runs = chosen_runs(open_to_change(args.store)._paths, args.runs)
    compacted = left = 0
    for paths in Progress("Compacting").through(runs):
        try:
            gone, stay = compact(paths)
        except FileNotFoundError:
            if paths.root.exists():
                raise
            continue  # removed meanwhile
        compacted, left = compacted + gone, left + stay
    if args.json:
        as_json.print_object({"runs": len(runs), "compacted": compacted, "left": left})
        return 0
    print(
        f"Compacted {formatting.count(compacted, 'segment')} in {formatting.count(len(runs), 'run')}."
    )
    if left:
        print(
            f"Left in the journal, and still readable: {left} (live, maybe suspended, or damaged)."
        )
    return 0
