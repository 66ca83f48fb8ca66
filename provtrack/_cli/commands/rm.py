"""`provtrack rm`: removes runs, after asking."""

import argparse

from provtrack import BadValueError
from provtrack._api.formatting import printable
from provtrack._api.maintenance import preview_removal
from provtrack._api.store import open_to_change
from provtrack._api.text import escape, short_repr
from provtrack._cli import confirm
from provtrack._cli.parsing import label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", type=label, nargs="+", help="the runs to remove")
    parser.add_argument(
        "-y",
        "--yes",
        action="store_true",
        help="do not ask; with no terminal, needed except for whole ids",
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="even if an alias names a save, or a rank on another host left no end record",
    )


def run(args: argparse.Namespace) -> int:
    store = open_to_change(args.store)
    views = preview_removal(store, args.runs, force=args.force)
    ids = [view.id for view in views]
    names = printable(", ".join(f"{view.id} ({escape(view.name)})" for view in views))
    can_ask = confirm.can_ask()
    inexact = [ref for ref in args.runs if ref not in ids]
    if inexact and not (args.yes or can_ask):
        raise BadValueError(
            f"{short_repr(inexact[0])} is not a whole id, and there is no terminal to ask on. "
            f"To remove {names}, give whole ids or pass --yes."
        )
    if can_ask and not args.yes and not confirm.is_confirmed(f"Remove {names} for good?"):
        print("Nothing was removed.")
        return 0
    store.remove(*ids, force=args.force)
    print(f"Removed {names}. `provtrack gc` frees the space of artifacts.")
    return 0
