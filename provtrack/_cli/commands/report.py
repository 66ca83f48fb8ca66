"""`provtrack report`."""

import argparse

from provtrack._api.formatting import printable
from provtrack._api.output import is_stream, writing
from provtrack._api.store import open_store
from provtrack._cli.parsing import label
from provtrack._format.paths import s3_url
from provtrack._viewer.extra import require
from provtrack._viewer.report import build_report
from provtrack._viewer.source import StoreSource


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN",
        type=label,
        nargs="*",
        help="an id, the start of one, a name, or 'latest' (default: every run)",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="report.html", help="(default: report.html)"
    )


def run(args: argparse.Namespace) -> int:
    require("A report", "plotly")
    store = open_store(args.store)
    source = StoreSource(
        store, [store.run(ref).id for ref in args.runs] or None, url=s3_url(args.store)
    )
    with writing(args.output) as file:
        file.write(build_report(source).encode())
    if not is_stream(args.output):
        print(printable(args.output))
    return 0
