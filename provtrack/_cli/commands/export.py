"""`provtrack export`."""

import argparse

from provtrack import BadValueError, open_store
from provtrack._api.export import EXPORTERS
from provtrack._cli.parsing import add_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    formats = "; ".join(f"{name}: {exporter.summary}" for name, exporter in EXPORTERS.items())
    parser.add_argument(
        "--format",
        metavar="FORMAT",
        choices=EXPORTERS,
        help=f"{formats} (default: by the extension of -o, else prov-json)",
    )
    parser.add_argument(
        "-o", "--output", metavar="PATH", help="where to write it (default: standard output)"
    )
    parser.add_argument("--lineage", action="store_true", help="add every run upstream of it")


def run(args: argparse.Namespace) -> int:
    exporter = EXPORTERS.get(args.format)
    if exporter and exporter.binary and not args.output:
        or_directory = ", or a new directory" if exporter.directory_writer else ""
        raise BadValueError(
            f"{args.format} is not text, so it needs -o. "
            f"Name a file, as in -o run{exporter.extensions[0]}{or_directory}."
        )
    view = open_store(args.store).run(args.run)
    view.export(args.output or "-", format=args.format, lineage=args.lineage)
    return 0
