"""`provtrack export`."""

import argparse
import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from provtrack._cli.output import is_stream, refuse_raster, writing
from provtrack._cli.parsing import add_run
from provtrack._errors import BadValueError, MissingFileError
from provtrack._exchange.exporters import EXPORTERS
from provtrack._format.atomic import temporary_in
from provtrack._read.store import open_store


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
        with _filling(path) as directory:
            exporter.write_directory(views, directory)
        return 0
    with writing(path) as file:
        if exporter.binary and file.isatty():
            raise BadValueError(f"{name} is not text, and would garble the terminal. {remedy}")
        exporter.write(views, file)
    return 0


@contextlib.contextmanager
def _filling(path: str) -> Iterator[Path]:
    """Yield a directory whose files then move to `path`, which must be new or empty."""
    target = Path(os.path.realpath(path))
    exists = target.exists()
    if exists and (not target.is_dir() or any(target.iterdir())):
        raise BadValueError(f"{path} is in the way. Give -o a new or empty directory, or a .zip.")
    if not target.parent.is_dir():
        raise MissingFileError(f"Cannot write {path}: create the directory {target.parent} first.")
    # One that exists is kept: it may be a mount point, or a shell's current directory.
    building = temporary_in(target if exists else target.parent)
    try:
        building.mkdir()
    except OSError as error:  # the temporary name would mean nothing to the user
        raise OSError(error.errno, error.strerror, path) from None
    try:
        yield building
        if exists:
            for child in list(building.iterdir()):
                child.rename(target / child.name)
        else:
            building.rename(target)
    finally:
        shutil.rmtree(building, ignore_errors=True)
