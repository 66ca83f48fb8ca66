"""Finds what a framework does not pass to its callbacks, on the stack or by wrapping a method."""

import inspect
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def caller_frames() -> Iterator[FrameType]:
    """Yield this thread's frames, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def callers_local(name: str, *packages: str) -> Any:
    """Return the variable `name` of the innermost frame of these packages that has it, or None."""
    for frame in caller_frames():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in packages and name in frame.f_code.co_varnames and name in frame.f_locals:
            return frame.f_locals[name]
    return None


class _Wrapped:
    """A wrapped method. This is a class and not a closure, because trainers are pickled."""

    def __init__(self, original: Callable[..., Any], around: Callable[..., Any]) -> None:
        self.__wrapped__, self.around = original, around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.around(self.__wrapped__, *args, **kwargs)


def wrap(owner: object, method: str, around: Callable[..., Any]) -> None:
    """Make this one object's `method` call `around(original, ...)`, replacing any earlier wrap."""
    current = getattr(owner, method)
    original = current.__wrapped__ if isinstance(current, _Wrapped) else current
    setattr(owner, method, _Wrapped(original, around))
