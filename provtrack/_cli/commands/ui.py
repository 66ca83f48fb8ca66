"""`provtrack ui`."""

import argparse
import os
import socket

from provtrack._api.formatting import printable
from provtrack._api.store import open_store
from provtrack._cli.parsing import whole_number
from provtrack._format.paths import s3_url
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
    from provtrack._viewer.source import StoreSource

    source = StoreSource(open_store(args.store), url=s3_url(args.store))
    where = printable(source.url or str(source.root))

    # No browser is started: its command line, token and all, would be open to the node's users.
    def announce(link: str, port: int) -> None:
        lines = [f"Serving {where} until Ctrl-C. Open", f"  {link}"]
        if "SSH_CONNECTION" in os.environ:
            tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
            lines += ["On your own machine, first run", f"  {tunnel}"]
        print("\n".join(lines), flush=True)

    serve(source, args.port, announce)
    return 0
