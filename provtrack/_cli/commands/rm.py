"""`provtrack rm`."""

import argparse
import sys

from provtrack import BadValueError
from provtrack._api import formatting
from provtrack._api.store import open_to_change
from provtrack._api.text import short_repr
from provtrack._cli.choosing import chosen_runs
from provtrack._cli.parsing import label
from provtrack._maintenance.edit import check_removable, remove
from provtrack._storage.catalog.lookup import read_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", type=label, nargs="+")
    parser.add_argument(
        "-y",
        "--yes",
        action="store_true",
        help="do not ask; with no terminal, needed except for whole ids",
    )
    parser.add_argument(
        "--force", action="store_true", help="even if a rank on another host left no end record"
    )


def run(args: argparse.Namespace) -> int:
    runs = chosen_runs(open_to_change(args.store)._paths, args.runs)
    for paths in runs:
        check_removable(paths, force=args.force)
    names = formatting.printable(
        ", ".join(f"{paths.id} ({read_summary(paths).name})" for paths in runs)
    )
    can_ask = sys.stdin is not None and sys.stdin.isatty()
    guessed = [ref for ref in args.runs if ref not in {paths.id for paths in runs}]
    if guessed and not (args.yes or can_ask):
        raise BadValueError(
            f"{short_repr(guessed[0])} is not a whole id, and there is no terminal to ask on. "
            f"To remove {names}, give whole ids or pass --yes."
        )
    if can_ask and not args.yes:
        print(f"Remove {names} for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("Nothing was removed.")
            return 0
    for paths in runs:
        remove(paths)
    print(f"Removed {names}. `provtrack gc` frees the space of artifacts.")
    return 0
