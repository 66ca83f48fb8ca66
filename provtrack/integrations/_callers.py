"""Reaches what a framework knows and does not pass to its loggers and callbacks."""

import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def callers(*packages: str) -> Iterator[FrameType]:
    """This thread's frames, innermost first: those of these packages, if any are named."""
    frame = inspect.currentframe()
    while frame is not None:
        if not packages or str(frame.f_globals.get("__name__")).partition(".")[0] in packages:
            yield frame
        frame = frame.f_back


def callers_local(name: str, *packages: str) -> Any:
    """The variable `name` of the innermost frame of these packages that has one, else None."""
    for frame in callers(*packages):
        if name in frame.f_code.co_varnames and name in frame.f_locals:
            return frame.f_locals[name]
    return None


class _Wrapped:
    """A class and not a closure, since trainers are pickled."""

    def __init__(self, original: Callable[..., Any], around: Callable[..., Any]) -> None:
        self.__wrapped__, self.around = original, around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.around(self.__wrapped__, *args, **kwargs)


def wrap(owner: object, method: str, around: Callable[..., Any]) -> None:
    """Have this one object's `method` call `around(original, ...)`, in place of an earlier one."""
    current = getattr(owner, method)
    original = current.__wrapped__ if isinstance(current, _Wrapped) else current
    setattr(owner, method, _Wrapped(original, around))
