"""`provtrack export`."""

import argparse

from provtrack import BadValueError
from provtrack._api.output import filling, is_stream, refuse_raster, writing
from provtrack._api.store import open_store
from provtrack._cli.parsing import add_run
from provtrack._exporters import EXPORTERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    formats = "; ".join(f"{name}: {exporter.summary}" for name, exporter in EXPORTERS.items())
    parser.add_argument(
        "--format",
        metavar="FORMAT",
        choices=EXPORTERS,
        help=f"{formats} (default: by the extension of -o, else prov-json)",
    )
    parser.add_argument("-o", "--output", metavar="PATH", help="(default: standard output)")
    parser.add_argument("--lineage", action="store_true", help="add every run upstream of it")


def run(args: argparse.Namespace) -> int:
    refuse_raster(path := args.output or "-")
    name = args.format or next((n for n, e in EXPORTERS.items() if e.fits(path)), "prov-json")
    exporter = EXPORTERS[name]
    remedy = f"Name a file, as in -o run{exporter.extensions[0]}"
    remedy += ", or a new directory." if exporter.directory else "."
    if exporter.binary and not args.output:
        raise BadValueError(f"{name} is not text, so it needs -o. {remedy}")

    store = open_store(args.store)
    views = [store.run(args.run)]
    if args.lineage:
        views += [store.run(run_id) for run_id in store.why(views[0]).runs[1:]]

    if exporter.directory and not (exporter.fits(path) or is_stream(path)):
        with filling(path) as directory:
            exporter.write_directory(views, directory)
        return 0
    with writing(path) as file:
        if exporter.binary and file.isatty():
            raise BadValueError(f"{name} is not text, and would garble the terminal. {remedy}")
        exporter.write(views, file)
    return 0
