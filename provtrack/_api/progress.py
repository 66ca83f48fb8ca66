"""How a call, such as `sync` or `verify`, tells a front end where it works and how far it is."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")


class ProgressListener:
    """Receives progress and shows nothing. The command line has a subclass that prints it."""

    def found_store(self, path: str) -> None:
        """Note that no store was named, and that one in a folder above is used."""

    def through(self, runs: Sequence[T]) -> Iterator[T]:
        """Yield each run when work on it begins."""
        return iter(runs)

    def add_bytes(self, size_bytes: int) -> None:
        """Count bytes that were read or copied."""


_listener: ContextVar[ProgressListener | None] = ContextVar("progress", default=None)


def current_listener() -> ProgressListener:
    return _listener.get() or ProgressListener()


@contextlib.contextmanager
def reporting_to(listener: ProgressListener) -> Iterator[None]:
    """Send the progress of the calls in this block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
