"""`provtrack tag`."""

import argparse

from provtrack._api import formatting
from provtrack._api.store import open_to_change
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run, label
from provtrack._maintenance.edit import tag
from provtrack._recorder.calls import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=False)
    parser.add_argument("add", metavar="TAG", type=label, nargs="*", help="tags to add")
    parser.add_argument(
        "--remove", metavar="TAG", type=label, action="append", default=[], help="may be repeated"
    )


def run(args: argparse.Namespace) -> int:
    add = [checks.name(name, "A tag") for name in args.add]
    tags = tag(open_to_change(args.store).run(args.run)._paths, add=add, remove=args.remove)
    if args.json:
        as_json.print_list(tags)
    else:
        print("".join(f"{formatting.printable(name)}\n" for name in tags), end="")
    return 0
