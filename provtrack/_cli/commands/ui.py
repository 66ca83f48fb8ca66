"""`provtrack ui` serves the viewer."""

import argparse
import signal
import sys

from provtrack import open_store
from provtrack._cli.parsing import whole_number
from provtrack._viewer.server import require_server, serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        metavar="N",
        type=whole_number(0, 65535),
        help="the port on 127.0.0.1; 0 is any free one (default: 7768 if that is free, else any)",
    )


def run(args: argparse.Namespace) -> int:
    require_server()
    # As an exit, so that the temporary folders of a read-only store are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    serve(open_store(args.store), port=args.port)
    return 0
