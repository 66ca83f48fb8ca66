"""What every adapter promises: it finds or starts a run, and it never stops training."""

import contextlib
import functools
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

import provtrack

P = ParamSpec("P")
C = TypeVar("C", bound=type)
# Takes a trial's source and the arguments of `start_run`. Gives its run, and whether it is its own.
TrialStarter = Callable[[str, dict[str, Any]], tuple[provtrack.Run, bool] | None]
_MAX_WARNINGS = 100
_trial_starter: TrialStarter | None = None
_warned: set[str] = set()
_uses_of_id: Counter[str] = Counter()
_listener: ContextVar[Callable[[str, str], None] | None] = ContextVar("listener", default=None)


@dataclass
class Attachment:
    """The run that an adapter logs to, and whether the adapter started it."""

    run: provtrack.Run
    is_owner: bool

    def close(self, status: Literal["finished", "failed", "interrupted"] | None = None) -> None:
        """End the run if the adapter started it. Someone else's run is theirs to end."""
        if self.is_owner:
            self.run.end(status)


def set_trial_starter(starter: TrialStarter) -> None:
    """Have `provtrack run` or `autolog` choose the run of each trial, since they see all kinds."""
    global _trial_starter
    _trial_starter = starter


def attach_to_command(source: str, arguments: dict[str, Any]) -> Attachment | None:
    """Attach to the run that a capture gives a new trial. Return None if nothing is capturing."""
    answer = _trial_starter(source, arguments) if _trial_starter else None
    if answer is None:
        return None
    attachment = Attachment(*answer)
    if arguments.get("params") is not None:
        with warn_on_error("params"):
            attachment.run.log_params(arguments["params"])
    return attachment


def attach(experiment: str = "default", *, source: str | None = None, **options: Any) -> Attachment:
    """Attach to the active run, else to one that is started with these arguments of `start_run`.

    `source` names a tracker each of whose runs is a trial of the command.
    """
    in_command = source and attach_to_command(source, {"experiment": experiment, **options})
    if in_command:
        return in_command
    active = provtrack.active_run()
    if active is None:
        return Attachment(provtrack.start_run(experiment, **options), is_owner=True)
    if options.get("params") is not None:
        active.log_params(options["params"])
    return Attachment(active, is_owner=False)


def store_path(run: provtrack.Run) -> Path:
    return run.path.parent.parent


def next_trial_id(run_id: str | None = None, uses: Counter[str] = _uses_of_id) -> str | None:
    """Return the id, then `<id>-2` and so on. It is `run_id`, else `PROVTRACK_RUN_ID`, if any."""
    if not run_id:
        run_id, uses = os.environ.get("PROVTRACK_RUN_ID"), _uses_of_id
    if not run_id:
        return None
    uses[run_id] += 1  # one id cannot hold two trials
    return run_id if uses[run_id] == 1 else f"{run_id}-{uses[run_id]}"


def warn_once(topic: str, message: str) -> None:
    """Warn the first time that a topic comes up. This never raises, even under `-W error`."""
    if topic in _warned or len(_warned) >= _MAX_WARNINGS:
        return
    _warned.add(topic)
    listener = _listener.get()
    if listener is not None:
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


def warn_unsupported(call: str, remedy: str = "") -> None:
    """Warn of a call or an argument that has no counterpart in provtrack."""
    warn_once(call, f"{call} is not recorded by provtrack. {remedy}".rstrip())


def warn_failed(call: str, error: Exception) -> None:
    warn_once(call, f"{call} was not recorded, and training goes on: {error}")


@contextlib.contextmanager
def warn_on_error(call: str) -> Iterator[None]:
    """Turn whatever the block raises into one warning that names `call`."""
    try:
        yield
    except Exception as error:
        warn_failed(call, error)


def warns_on_error(function: Callable[P, None]) -> Callable[P, None]:
    """Turn whatever the function raises into one warning. A call costs less than a `with`."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except Exception as error:
            warn_failed(function.__qualname__, error)

    return guarded


def decorate_methods(decorator: Callable[[Any], Any], *prefixes: str) -> Callable[[C], C]:
    """Return a class decorator, which decorates each method whose name has one of the prefixes."""

    def decorate(cls: C) -> C:
        for name, method in list(vars(cls).items()):
            if name.startswith(prefixes):
                setattr(cls, name, decorator(method))
        return cls

    return decorate


hooks_warn_on_error = decorate_methods(warns_on_error, "on_")


def log_each(
    run: provtrack.Run,
    values: Mapping[str, Any],
    step: int | None,
    *,
    context: str | None = None,
    time: float | None = None,
) -> None:
    """Log the values in one call. If that fails, log each alone, so that only the bad are lost."""
    try:
        run.log(values, step, context=context, time=time)
    except Exception:
        run.log({}, step, context=context, time=time)  # raises if no one value is at fault
        for name, value in values.items():
            with warn_on_error(f"The value {name!r}"):
                run.log({name: value}, step, context=context, time=time)
