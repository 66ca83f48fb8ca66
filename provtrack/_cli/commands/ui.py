"""`provtrack ui`."""

import argparse
import os
import socket

from provtrack._cli.parsing import whole_number
from provtrack._cli.words import plain
from provtrack._read.store import open_store
from provtrack._viewer.extra import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        metavar="N",
        type=whole_number(0, 65535),
        help="on 127.0.0.1; 0 is any free one (default: 7768 if that is free, else any)",
    )


def run(args: argparse.Namespace) -> int:
    require("The viewer", "plotly", "starlette", "uvicorn")
    from provtrack._viewer.server import serve

    store = open_store(args.store)

    # No browser is started: its command line, token and all, would be open to the node's users.
    def announce(link: str, port: int) -> None:
        lines = [f"Serving {plain(str(store.path))} until Ctrl-C. Open", f"  {link}"]
        if "SSH_CONNECTION" in os.environ:
            tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
            lines += ["On your own machine, first run", f"  {tunnel}"]
        print("\n".join(lines), flush=True)

    serve(store, args.port, announce)
    return 0
