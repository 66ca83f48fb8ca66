"""`provtrack note`: adds, lists or removes the notes on a run."""

import argparse

from provtrack import open_store
from provtrack._api.store import open_to_change
from provtrack._cli import as_json
from provtrack._cli.pages.labels import print_notes
from provtrack._cli.parsing import add_run, label, whole_number
from provtrack._cli.screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=False)
    meaning = "the note to add (default: list the run's notes)"
    parser.add_argument("text", metavar="TEXT", type=label, nargs="*", help=meaning)
    parser.add_argument("--remove", metavar="N", type=whole_number(1), help="remove note N")


def run(args: argparse.Namespace) -> int:
    is_change = bool(args.text) or args.remove is not None
    view = (open_to_change if is_change else open_store)(args.store).run(args.run)
    text = " ".join(args.text) if args.text else None
    notes = view.note(text, remove=args.remove) if is_change else view.notes
    if args.json:
        as_json.print_list(notes)
    elif notes:
        print_notes(Screen(), notes)
    else:
        print(f"Run {view.id} has no notes. Add one with `provtrack note {view.id} TEXT`.")
    return 0
