"""What provtrack raises and warns. Each error is also the built-in that a caller would expect."""

import contextlib
import re
import reprlib
import sys
import warnings


class ProvtrackError(Exception):
    """Base of every error that provtrack raises. The message gives the value and the remedy."""


class ProvtrackWarning(UserWarning):
    """Something went wrong that must not stop the program."""


class BadTypeError(ProvtrackError, TypeError):
    """An argument is of a type that cannot be used."""


class BadValueError(ProvtrackError, ValueError):
    """An argument has a value that cannot be used."""


class RunStateError(ProvtrackError, RuntimeError):
    """The call does not fit the state of the run."""


class NotFoundError(ProvtrackError, LookupError):
    """No one run, series or artifact fits the reference."""


class MissingFileError(ProvtrackError, FileNotFoundError):
    """A path that the caller named is not there."""


class StoreError(ProvtrackError, OSError):
    """The store, or a file in it, cannot be used."""


_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


def short_repr(value: object) -> str:
    """A repr that fits in a message, whatever the size of the value."""
    return re.sub(r"\s*\n\s*", " ", _brief.repr(value))


def warn(message: str) -> None:
    """Warn without ever raising, even under `-W error` or with stderr closed."""
    try:
        warnings.warn_explicit(message, ProvtrackWarning, "provtrack", 0, module="provtrack")
    except Exception:
        with contextlib.suppress(Exception):
            print(f"provtrack: {message}", file=sys.stderr)
