"""`provtrack tag`: adds, removes or lists a run's tags."""

import argparse

from provtrack._api.formatting import printable
from provtrack._api.store import open_to_change
from provtrack._api.text import escape
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run, label


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=False)
    parser.add_argument("add", metavar="TAG", type=label, nargs="*", help="tags to add")
    parser.add_argument(
        "--remove",
        metavar="TAG",
        type=label,
        action="append",
        default=[],
        help="a tag to remove; may be repeated",
    )


def run(args: argparse.Namespace) -> int:
    view = open_to_change(args.store).run(args.run)
    tags = [escape(tag) for tag in view.tag(*args.add, remove=args.remove)]
    if args.json:
        as_json.print_list(tags)
    else:
        for tag in tags:
            print(printable(tag))
    return 0
