"""`provtrack gc`: frees the space of artifacts that no run refers to."""

import argparse
import dataclasses

from provtrack._api.formatting import count, size
from provtrack._api.store import open_to_change
from provtrack._cli import as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--now", action="store_true", help="empty the trash at once, unless a run is being written"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--force", action="store_true", help="even if a run's events are damaged")


def run(args: argparse.Namespace) -> int:
    result = open_to_change(args.store).gc(now=args.now, dry_run=args.dry_run, force=args.force)
    if args.json:
        as_json.print_object(dataclasses.asdict(result))
        return 0
    moved, purged = ("Would move", "would purge") if args.dry_run else ("Moved", "purged")
    print(
        f"{moved} {count(result.trashed, 'object')} ({size(result.trashed_bytes)}) to the trash, "
        f"and {purged} {result.purged:,} ({size(result.purged_bytes)})."
    )
    if result.waiting_bytes:
        waiting = f"{size(result.waiting_bytes)} in the trash will be purged by a gc a day on"
        if result.held_by:
            print(f"{waiting}; not now, since run {result.held_by} is live.")
        else:
            print(f"{waiting}, or by --now.")
    return 0
