"""`provtrack sync`: copies or merges runs into another store."""

import argparse

from provtrack import open_store
from provtrack._api.formatting import count, printable, size
from provtrack._api.progress import reporting_to
from provtrack._cli import as_json
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("destination", metavar="DEST", help="a directory or s3://BUCKET/PREFIX")
    parser.add_argument(
        "runs", metavar="RUN", type=label, nargs="*", help="the runs to copy (default: all)"
    )


def run(args: argparse.Namespace) -> int:
    with reporting_to(Progress("Syncing")):
        result = open_store(args.store).sync(args.destination, *args.runs)
    if args.json:
        copied = {"runs": result.runs, "files": result.files, "bytes": result.size_bytes}
        as_json.print_object(copied | {"damaged": result.damaged, "references": result.references})
    else:
        print(
            f"Synced {count(result.runs, 'run')} to {printable(result.destination)}: "
            f"copied {count(result.files, 'file')} ({size(result.size_bytes)})."
        )
        if result.references:
            print(
                f"Not included: the bytes of {count(result.references, 'output')} logged by "
                "reference. Keep the originals, or log with copy=True."
            )
    return 0 if result.ok else 1
