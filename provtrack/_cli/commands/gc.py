"""`provtrack gc`."""

import argparse
import dataclasses

from provtrack import StoreError
from provtrack._api.formatting import abbreviated_list, count, size
from provtrack._api.store import open_to_change
from provtrack._cli import as_json
from provtrack._maintenance.gc import collect_garbage, damaged_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--now", action="store_true", help="empty the trash at once, unless a run is being written"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--force", action="store_true", help="even if a run's events are damaged")


def run(args: argparse.Namespace) -> int:
    store = open_to_change(args.store)._paths
    if not args.force and (damaged := damaged_runs(store)):
        raise StoreError(
            f"The events of {abbreviated_list(damaged)} are damaged, so artifacts that they refer to may look "
            "unused. Restore or remove those runs, or pass --force."
        )
    done = collect_garbage(store, now=args.now, dry_run=args.dry_run)
    if args.json:
        as_json.print_object(dataclasses.asdict(done))
        return 0
    moved, purged = ("Would move", "would purge") if args.dry_run else ("Moved", "purged")
    print(
        f"{moved} {count(done.trashed, 'object')} ({size(done.trashed_bytes)}) to the trash, and "
        f"{purged} {done.purged:,} ({size(done.purged_bytes)})."
    )
    if done.waiting_bytes:
        sooner = f"; not now, since run {done.held_by} is live" if done.held_by else ", or by --now"
        print(f"{size(done.waiting_bytes)} in the trash will be purged by a gc a day on{sooner}.")
    return 0
