"""Runs the viewer's server. It only reads, and listens only on the loopback."""

import errno
import os
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pyarrow as pa

from provtrack import BadTypeError, BadValueError, Store
from provtrack._api.formatting import printable
from provtrack._api.text import short_repr
from provtrack._viewer.page import require
from provtrack._viewer.source import StoreSource

_USUAL_PORT = 7768
_MAX_REQUEST_BYTES = 2 << 20  # A request names each run of a group.


def require_server() -> None:
    require("The viewer", "plotly", "starlette", "uvicorn")


def serve(store: Store, *, port: int | None = None) -> None:
    """Serve the viewer on 127.0.0.1 until interrupted, as `provtrack ui` does.

    It prints a link, whose token is new at each start and opens the whole store. It starts no
    browser, since a browser's command line, token and all, is open to a machine's other users.

    Args:
        store: The store to show, from `open_store`.
        port: The port to listen on, or 0 for any free one. By default it is 7768 if that is free,
            and else any.

    Raises:
        BadValueError: The port is in use, or is no port.
        ProvtrackError: The `ui` extra is not installed.
        KeyboardInterrupt: Ctrl-C, or a notebook's interrupt, has stopped the server.
    """
    if not isinstance(store, Store):
        raise BadTypeError(f"serve needs a Store, not {short_repr(store)}. Call open_store first.")
    if port is not None and not (isinstance(port, int) and 0 <= port <= 65535):
        raise BadValueError(f"port={short_repr(port)} is no port. Give a number from 0 to 65535.")
    require_server()
    import uvicorn

    from provtrack._viewer.app import application

    source, token = StoreSource(store), secrets.token_urlsafe(24)
    config = uvicorn.Config(
        application(source, token),
        log_config=None,  # The caller's logging stays as it is.
        log_level="error",
        access_log=False,  # It would hold the token.
        loop="asyncio",
        lifespan="off",
        ws="none",
        http="h11",
        h11_max_incomplete_event_size=_MAX_REQUEST_BYTES,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    config.load()
    server = uvicorn.Server(config)
    pa.array([])  # The first one imports pandas, if that is installed. No page should wait for it.
    # On a thread, the server takes no signal handler, and runs beside a notebook's event loop.
    with _listen(port) as listener, ThreadPoolExecutor(1) as pool:
        try:
            serving = pool.submit(server.run, [listener])
            _print_link(store.url or str(source.root), listener.getsockname()[1], token)
            while not serving.done():
                wait([serving], timeout=0.5)  # On Windows, Ctrl-C cannot break an endless wait.
            serving.result()
        finally:
            server.should_exit = True


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise BadValueError(
            f"Cannot listen on port {port}: {reason}. Give another --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _print_link(store: str, port: int, token: str) -> None:
    lines = [
        f"Serving {printable(store)} until Ctrl-C. Open",
        f"  http://127.0.0.1:{port}/?token={token}",
    ]
    if "SSH_CONNECTION" in os.environ:
        tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
        lines += ["On your own machine, first run", f"  {tunnel}"]
    print("\n".join(lines), flush=True)
