"""`provtrack sync`."""

import argparse

from provtrack import BadValueError
from provtrack._api import formatting
from provtrack._api.store import open_store
from provtrack._cli import as_json
from provtrack._cli.choosing import chosen_runs
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress
from provtrack._format.paths import StorePaths, s3_url
from provtrack._maintenance.destination import Destination, Folder
from provtrack._maintenance.sync import Sync


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("destination", metavar="DEST", help="a directory or s3://BUCKET/PREFIX")
    parser.add_argument("runs", metavar="RUN", type=label, nargs="*", help="(default: all)")


def run(args: argparse.Namespace) -> int:
    source, progress = open_store(args.store)._paths, Progress("Syncing")
    runs = chosen_runs(source, args.runs)
    destination = _destination(args, source, progress)
    sync = Sync(destination)
    for paths in progress.through(runs):
        sync.run(paths)
    if args.json:
        counts = {"files": destination.files, "bytes": destination.size_bytes}
        left = {"damaged": sync.damaged, "references": sync.references}
        as_json.print_object({"runs": len(runs), **counts, **left})
    else:
        copied = f"{formatting.count(destination.files, 'file')} ({formatting.size(destination.size_bytes)})"
        place = formatting.printable(str(destination.paths))
        print(f"Synced {formatting.count(len(runs), 'run')} to {place}: copied {copied}.")
        if sync.references:
            print(
                f"Not included: the bytes of {formatting.count(sync.references, 'output')} logged by "
                "reference. Keep the originals, or log with copy=True."
            )
    return int(sync.damaged > 0)


def _destination(args: argparse.Namespace, source: StorePaths, progress: Progress) -> Destination:
    if url := s3_url(args.destination):
        from provtrack._maintenance.upload import Upload  # loads the AWS SDK

        return Upload(url, progress.add_bytes, all_runs=not args.runs)
    paths = StorePaths.locate(args.destination)
    if paths.root.resolve().is_relative_to(source.root.resolve()):
        raise BadValueError(
            f"{paths.root} is the store itself, or inside it. Give another destination, or "
            "name the store to copy from with --store."
        )
    return Folder(paths, progress.add_bytes)
