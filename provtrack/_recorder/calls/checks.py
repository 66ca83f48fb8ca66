"""The limits on what can be logged, and the checks that refuse bad arguments at the call."""

import math
import operator
from collections.abc import Collection
from datetime import datetime
from typing import Any

from provtrack._errors import BadTypeError, BadValueError, short_repr

MAX_NAME_CHARACTERS = 4096
MAX_NESTING = 32
MAX_SERIES = 250_000
MAX_ARRAY_ELEMENTS = 4_000_000
MAX_TEXT_CHARACTERS = 8_000_000
_MAX_MESSAGE_CHARACTERS = 16_000
INT64 = range(-(2**63), 2**63)


def name(value: object, what: str = "A name") -> str:
    if not isinstance(value, str):
        raise BadTypeError(
            f"{what} must be a string, not {short_repr(value)}. Convert it with str()."
        )
    if not 0 < len(value) <= MAX_NAME_CHARACTERS:
        raise BadValueError(
            f"{what} must have 1 to {MAX_NAME_CHARACTERS:,} characters; {short_repr(value)} has "
            f"{len(value):,}. Use a short name, and log long text as a value."
        )
    return str.__str__(value)  # the text itself, even of an enum member


def optional_name(value: object, what: str) -> str | None:
    return None if value is None else name(value, what)


def message(value: object, what: str) -> str:
    """Return a text for people. A long one is cut, since a failing job must get its word out."""
    if not isinstance(value, str):
        raise BadTypeError(
            f"{what} must be a string, not {short_repr(value)}. Convert it with str()."
        )
    return value if len(value) <= _MAX_MESSAGE_CHARACTERS else value[:_MAX_MESSAGE_CHARACTERS] + "…"


def context(value: object) -> str | None:
    if isinstance(value, str) and not value:
        return ""
    return optional_name(value, "context")


def integer(value: Any, what: str, allowed: range, remedy: str = "") -> int:
    try:
        if isinstance(value, bool) or getattr(value, "ndim", None):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise BadTypeError(
            f"{what} must be an integer, not {short_repr(value)}. Pass int({what}){remedy}."
        ) from None
    if number not in allowed:
        raise BadValueError(
            f"{what}={short_repr(number)} is out of range. Use {allowed[0]} to {allowed[-1]}."
        )
    return number


def step(value: object) -> int:
    return integer(value, "step", INT64[1:], ", or log a fractional epoch as a value of its own")


def optional_step(value: object) -> int | None:
    return None if value is None else step(value)


def number(value: Any, what: str, *, minimum: float = -math.inf) -> float:
    if isinstance(value, bool | str) or not hasattr(value, "__float__"):
        raise BadTypeError(f"{what} must be a number, not {short_repr(value)}. Pass a float.")
    if not (math.isfinite(value) and value >= minimum):
        bound = f", {minimum} or more" if math.isfinite(minimum) else ""
        raise BadValueError(
            f"{what}={short_repr(value)} cannot be used. Pass a finite number{bound}."
        )
    return float(value)


def time_ns(value: object, what: str = "time") -> int:
    seconds = value.timestamp() if isinstance(value, datetime) else number(value, what)
    if not 0 <= seconds < INT64.stop / 1e9:
        raise BadValueError(
            f"{what}={short_repr(value)} is not between 1970 and 2262. Pass a datetime, or Unix "
            "seconds rather than milliseconds."
        )
    return round(seconds * 1e6) * 1000


def choice(value: object, what: str, choices: Collection[object]) -> None:
    if not any(type(value) is type(option) and value == option for option in choices):
        raise BadValueError(f"{what}={short_repr(value)} is not known. Use one of {list(choices)}.")


def nesting(depth: int, what: str) -> None:
    if depth > MAX_NESTING:
        raise BadValueError(
            f"{short_repr(what)} is nested over {MAX_NESTING} deep, or contains itself. Flatten it."
        )
