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
from provtrack._cli.parsing import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Bad use and bad input give no traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", ProvtrackWarning)
            warnings.showwarning = _Warnings().show
            status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _settle_stdout()
        return 128 + signal.SIGPIPE
    except (ProvtrackError, OSError) as error:
        _settle_stdout()
        _tell("error", _explain(error))
        return 2
    return status


def _run(argv: Sequence[str]) -> int:
    try:
        command, args = parse(argv)
    except SystemExit:  # argparse has printed the help or the version
        return 0
    return command(args)


class _Warnings:
    """Prints each warning once, as one line."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def show(self, message: Warning | str, *_: object, **__: object) -> None:
        if (text := str(message)) not in self._seen:
            self._seen.add(text)
            _tell("warning", text)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error)


def _tell(label: str, message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"{label}: {printable(message)}", file=sys.stderr)


def _settle_stdout() -> None:
    """Drop what cannot be written, or Python would try again at exit and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
