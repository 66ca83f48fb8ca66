"""`provtrack sync`: copies or merges runs into another store."""

import argparse
from collections.abc import Iterable

from provtrack import Store, SyncResult, open_store
from provtrack._api.formatting import abbreviated_list, count, printable, size
from provtrack._api.progress import reporting_to
from provtrack._cli import as_json
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress

_LINEAGE_FIELDS = ("upstream", "untraced_inputs", "missing_parents")
_MAX_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("destination", metavar="DEST", help="a directory or s3://BUCKET/PREFIX")
    parser.add_argument(
        "runs", metavar="RUN", type=label, nargs="*", help="the runs to copy (default: all)"
    )
    parser.add_argument(
        "--lineage", action="store_true", help="also copy every run upstream, so that `why` works"
    )


def run(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    with reporting_to(Progress("Syncing")):
        result = store.sync(args.destination, *args.runs, lineage=args.lineage)
    if args.json:
        copied: dict[str, object]
        copied = {"runs": result.runs, "files": result.files, "bytes": result.size_bytes}
        if args.lineage:
            copied |= {name: list(getattr(result, name)) for name in _LINEAGE_FIELDS}
        as_json.print_object(copied | {"damaged": result.damaged, "references": result.references})
    else:
        print(
            f"Synced {count(result.runs, 'run')} to {printable(result.destination)}: "
            f"copied {count(result.files, 'file')} ({size(result.size_bytes)})."
        )
        if args.lineage and args.runs:
            _print_lineage(store, result)
        if result.references:
            print(
                f"Not included: the bytes of {count(result.references, 'output')} logged by "
                "reference. Keep the originals, or log with copy=True."
            )
    return 0 if result.ok else 1


def _print_lineage(store: Store, result: SyncResult) -> None:
    def print_list(title: str, items: Iterable[str]) -> None:
        print(printable(f"{title}: {abbreviated_list(items, _MAX_LISTED)}."))

    if result.upstream:
        names = (f"{store.run(run_id).name} ({run_id})" for run_id in result.upstream)
        print_list(f"With {count(len(result.upstream), 'run')} upstream", names)
    else:
        print("No other run in this store is upstream.")
    if result.untraced_inputs:
        print_list("Made by no run in this store, so `why` ends there", result.untraced_inputs)
    if result.missing_parents:
        print_list("Parents that are not in this store", result.missing_parents)
