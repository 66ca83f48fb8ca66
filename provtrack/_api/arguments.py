"""Checks the arguments of `Store` and `RunView`, and spells their text as the store does."""

from collections.abc import Collection, Sequence
from typing import Any

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.text import escape


def names(given: Sequence[object]) -> list[str]:
    for name in given:
        if not isinstance(name, str):
            raise BadTypeError(
                f"A name must be a string, not {short_repr(name)}. Pass each as its own argument."
            )
    return [escape(str(name)) for name in given]


def label(what: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise BadTypeError(
            f"{what} must be a string, not {short_repr(value)}. Leave it out for all."
        )
    return None if value is None else escape(value)


def number(what: str, value: Any) -> int | None:
    if value is not None and not hasattr(value, "__index__"):
        remedy = f"Pass int({what})." if hasattr(value, "__int__") else "Pass one whole number."
        raise BadTypeError(f"{what} must be an integer, not {short_repr(value)}. {remedy}")
    return None if value is None else int(value)


def choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise BadValueError(f"{what}={short_repr(value)} is not known. Use one of {list(choices)}.")


def check_history(history: object) -> None:
    choice("history", history, ["current", "all"])


def sample_id(value: object) -> int | str | None:
    return escape(value) if isinstance(value, str) else number("sample", value)


def one_or_many(value: str | Sequence[str] | None) -> Sequence[str]:
    if isinstance(value, str):
        return [value]
    return value or ()


def check_flags(**flags: object) -> None:
    """Refuse a value such as "no", which Python would take for true."""
    for name, value in flags.items():
        if value not in (True, False):
            raise BadTypeError(f"{name} must be True or False, not {short_repr(value)}.")


def check_separate(what: str, values: Sequence[object]) -> None:
    """Refuse a list where a method takes each item as an argument."""
    for value in values:
        if isinstance(value, list | tuple | set):
            raise BadTypeError(f"Pass each {what} as its own argument, not {short_repr(value)}.")
