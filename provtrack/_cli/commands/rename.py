"""`provtrack rename`: gives a run another name."""

import argparse

from provtrack._api.formatting import printable
from provtrack._api.store import open_to_change
from provtrack._cli.parsing import add_run, label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=False)
    parser.add_argument("name", metavar="NAME", type=label, help="its new name")


def run(args: argparse.Namespace) -> int:
    view = open_to_change(args.store).run(args.run)
    former = view.name
    view.rename(args.name)
    print(printable(f"Run {view.id} is now {view.name!r}. It was {former!r}."))
    return 0
