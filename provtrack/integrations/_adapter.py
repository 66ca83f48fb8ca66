"""What every adapter promises: it finds or starts a run, and it never stops training."""

import contextlib
import functools
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal, ParamSpec

import provtrack

P = ParamSpec("P")
_MAX_WARNINGS = 100
_warned: set[str] = set()
_uses_of_id: Counter[str] = Counter()
_listener: ContextVar[Callable[[str, str], None] | None] = ContextVar("listener", default=None)


class Attachment:
    """The active run, else one started with these arguments of `start_run`."""

    def __init__(self, experiment: str = "default", **options: Any) -> None:
        active = provtrack.active_run()
        self.is_owner = active is None
        self.run = active or provtrack.start_run(experiment, **options)
        if active and options.get("params") is not None:
            active.log_params(options["params"])

    def close(self, status: Literal["finished", "failed", "interrupted"] | None = None) -> None:
        """End the run if it was started here. Someone else's run is theirs to end."""
        if self.is_owner:
            self.run.end(status)


def active_run() -> provtrack.Run | None:
    """None also where several are open, each on a thread of its own."""
    try:
        return provtrack.active_run()
    except provtrack.ProvtrackError:
        return None


def next_id(given: str, uses: Counter[str]) -> str:
    """One id cannot hold two trials, so those after the first are numbered."""
    uses[given] += 1
    return given if uses[given] == 1 else f"{given}-{uses[given]}"


def next_id_from_environment() -> str | None:
    given = os.environ.get("PROVTRACK_RUN_ID")
    return next_id(given, _uses_of_id) if given else None


def warn_once(topic: str, message: str) -> None:
    """Never raises, even under `-W error`."""
    if topic in _warned or len(_warned) >= _MAX_WARNINGS:
        return
    _warned.add(topic)
    if (listener := _listener.get()) is not None:
        listener(topic, message)
        return
    try:
        warnings.warn_explicit(message, provtrack.ProvtrackWarning, "provtrack", 0, "provtrack")
    except Exception:
        with contextlib.suppress(Exception):
            print(f"provtrack: {message}", file=sys.stderr)


@contextlib.contextmanager
def warnings_to(listener: Callable[[str, str], None]) -> Iterator[None]:
    """Hand each topic and message to `listener`, in place of warning."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def unsupported(call: str, instead: str = "") -> None:
    """For a call or an argument that has no counterpart here."""
    warn_once(call, f"{call} is not recorded by provtrack. {instead}".rstrip())


@contextlib.contextmanager
def warn_on_error(call: str) -> Iterator[None]:
    """Turn whatever the block raises into one warning that names `call`."""
    try:
        yield
    except Exception as error:
        warn_once(call, f"{call} was not recorded, and training goes on: {error}")


def warns_on_error(function: Callable[P, None]) -> Callable[P, None]:
    """`warn_on_error`, around a whole function."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except Exception:
            with warn_on_error(function.__qualname__):
                raise

    return guarded


def log_each(
    run: provtrack.Run,
    values: Mapping[str, Any],
    step: int | None,
    *,
    context: str | None = None,
    time: float | None = None,
) -> None:
    """As one call if it can be. A value that cannot be logged does not take the others with it."""
    try:
        run.log(values, step, context=context, time=time)
    except Exception:
        run.log({}, step, context=context, time=time)  # raises if no one value is at fault
        for name, value in values.items():
            with warn_on_error(f"The value {name!r}"):
                run.log({name: value}, step, context=context, time=time)
