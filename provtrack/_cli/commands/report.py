"""`provtrack report` writes the viewer as one file."""

import argparse

from provtrack import open_store
from provtrack._api.formatting import printable
from provtrack._api.output import is_stream
from provtrack._cli.parsing import label
from provtrack._viewer.report import require_report, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN",
        type=label,
        nargs="*",
        help="an id, the start of one, a name, or 'latest' (default: every run)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="report.html",
        help="the file to write, or - for standard output (default: report.html)",
    )
    parser.add_argument(
        "--layout",
        metavar="LINK",
        help="a link from the viewer, in quotes; the report opens as it does, and without RUN has "
        "the runs that it shows",
    )


def run(args: argparse.Namespace) -> int:
    require_report()
    store = open_store(args.store)
    write_report(args.output, [store.run(ref) for ref in args.runs] or store, layout=args.layout)
    if not is_stream(args.output):
        print(printable(args.output))
    return 0
