"""Helps a drop-in replacement take every call and argument that the other tracker took."""

import functools
import hashlib
import inspect
import math
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from provtrack.integrations._adapter import Attachment, warn_failed, warn_once, warn_unsupported

P = ParamSpec("P")
R = TypeVar("R")


def tolerant(library: str) -> Callable[[Callable[P, R]], Callable[P, R | None]]:
    """Return a decorator that turns a failure, or an unknown keyword, into one warning."""

    def decorate(function: Callable[P, R]) -> Callable[P, R | None]:
        call = f"{library}.{function.__name__}"
        parameters = inspect.signature(function).parameters
        takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R | None:
            if kwargs and not takes_any_keyword:
                warn_ignored(call, {name: kwargs.pop(name) for name in kwargs.keys() - parameters})
            try:
                return function(*args, **kwargs)
            except Exception as error:
                warn_failed(call, error)
                return None

        return guarded

    return decorate


def warn_ignored(call: str, keywords: Mapping[str, object]) -> None:
    """Warn that these keywords are ignored, unless they are None or False and ask for nothing."""
    for name, value in keywords.items():
        if value is not None and value is not False:
            warn_unsupported(f"{call}({name}=)")


class UnsupportedName:
    """A name of the other library that has no counterpart. Using it, or its members, warns once.

    The script goes on whatever it does with it: it is false, empty and zero, and its own result.
    """

    def __init__(self, name: str, *, has_warned: bool = False) -> None:
        self._name, self._has_warned = name, has_warned

    def __getattr__(self, member: str) -> "UnsupportedName":
        if member.startswith("_"):
            raise AttributeError(member)
        return UnsupportedName(f"{self._name}.{member}", has_warned=self._has_warned)

    def __call__(self, *args: object, **kwargs: object) -> "UnsupportedName":
        if not self._has_warned:
            warn_unsupported(self._name)
        return UnsupportedName(self._name, has_warned=True)

    __enter__ = __getitem__ = __setitem__ = __delitem__ = __or__ = __ror__ = __call__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __call__
    __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = __call__

    def __setattr__(self, member: str, value: object) -> None:
        if member.startswith("_"):
            super().__setattr__(member, value)
        else:
            self()

    def __len__(self) -> int:
        self()
        return 0

    __index__ = __len__

    def __float__(self) -> float:
        self()
        return math.nan  # if it is logged, it must not pass for a measurement

    def __iter__(self) -> Iterator[Any]:
        self()
        return iter(())

    def __exit__(self, *exception: object) -> None:
        return None

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        self()
        return (_UnsupportedBase,)

    def __format__(self, specification: str = "") -> str:
        self()
        return self._name

    __str__ = __fspath__ = __format__

    def __repr__(self) -> str:
        return self._name


class _UnsupportedBase:
    """The base of a script's class that derives from an `UnsupportedName`."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


def script_name() -> str:
    """Return the script's name, as an experiment that is the same on every rank."""
    stem = Path(sys.argv[0] if sys.argv else "").stem
    return "default" if stem in ("", "-", "-c", "__main__", "ipykernel_launcher") else stem


def new_run_id() -> str:
    """Return an id for a run that must neither take the job's id nor be agreed among the ranks."""
    return uuid.uuid4().hex[:12]


def as_run_id(other_id: str) -> str:
    """Return the other tracker's id or, if that cannot name a folder, a hash of it."""
    if other_id != "latest" and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}(?<!\.)", other_id):
        return other_id
    return hashlib.sha256(other_id.encode(errors="surrogatepass")).hexdigest()[:16]


def integer_step(step: Any) -> int | None:
    """Return the step as an int, with a warning if a fraction has to be cut off."""
    if step is None or type(step) is int:
        return step
    truncated = int(step)
    if truncated != step:
        warn_once(
            "fractional step",
            f"The step {step} was recorded as {truncated}, since steps are integers. Log a "
            "fractional epoch as a value of its own.",
        )
    return truncated


Absent, Beside = UnsupportedName, Attachment  # as saved checkpoints name them
