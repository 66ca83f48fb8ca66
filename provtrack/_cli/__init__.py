"""The command line. `parsing.COMMANDS` lists the commands."""

import contextlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from provtrack import ProvtrackError, ProvtrackWarning
from provtrack._api.formatting import printable
from provtrack._api.progress import reporting_to
from provtrack._cli.parsing import parse
from provtrack._cli.progress import StoreNotice

_SIGPIPE = 13  # Windows has no signal.SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Bad use and bad input give no traceback."""
    if argv is None and "_ARGCOMPLETE" in os.environ:  # The user has pressed Tab.
        from provtrack._cli.completion import answer_shell

        answer_shell()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    printed: set[str] = set()

    def print_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in printed:
            printed.add(str(message))
            _print_to_stderr("warning", str(message))

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ProvtrackWarning)
            warnings.showwarning = print_once
            status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _flush_or_drop_stdout()
        return 128 + _SIGPIPE
    except (ProvtrackError, OSError) as error:
        _flush_or_drop_stdout()
        _print_to_stderr("error", _explain(error))
        return 2
    return status


def _run(argv: Sequence[str]) -> int:
    try:
        command, args = parse(argv)
    except SystemExit:  # argparse has printed the help or the version
        return 0
    with reporting_to(StoreNotice()):
        return command(args)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def _print_to_stderr(label: str, message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"{label}: {printable(message)}", file=sys.stderr)


def _flush_or_drop_stdout() -> None:
    """Drop what cannot be written, or Python would try again at exit and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
