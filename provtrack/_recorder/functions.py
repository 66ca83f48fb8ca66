"""The module functions: each is the Run method of that name, called on the active run."""

import functools
import inspect
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from provtrack._errors import RunStateError
from provtrack._format.events import EndStatus
from provtrack._recorder.calls.dynamo import untraced
from provtrack._recorder.calls.phases import Phase, Phases, new_phase
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.lifecycle.handle import inherited_handle, is_reimport
from provtrack._recorder.run import Run, inert_run, rejoin
from provtrack._recorder.switch import is_disabled

P = ParamSpec("P")
R = TypeVar("R")
_per_thread = ACTIVE.per_thread


def _active() -> Run:
    run = ACTIVE.current()
    if run is not None and (run._writer is not None or not is_disabled()):
        return run
    if is_disabled() or is_reimport():
        return inert_run()
    run = _inherit_run()
    if run is None:
        raise RunStateError("No run is active. Call provtrack.start_run() before logging.")
    return run


def _inherit_run() -> Run | None:
    """In a spawned worker, make the parent's run the active one."""
    handle = inherited_handle()
    if handle is not None:
        ACTIVE.inherited = rejoin(handle)
    return ACTIVE.inherited


def active_run(*, strict: bool = True) -> Run | None:
    """Return the run that the module functions would log to.

    That is the run which this thread started, or else the only open one. In a worker process it
    is the parent's.

    Args:
        strict: Whether to raise, and not return None, if several runs are open on other threads.

    Returns:
        The active run, or None if there is none.

    Raises:
        RunStateError: Several runs are open on other threads, and `strict` is true.

    Example:
        >>> with provtrack.start_run() as run:
        ...     provtrack.active_run() is run
        True
    """
    try:
        run = ACTIVE.current() or _inherit_run()
    except RunStateError:
        if strict:
            raise
        return None
    return run if run is not None and run.is_open and run._open() else None


def _on_active_run(method: Callable[Concatenate[Run, P], R]) -> Callable[P, R]:
    """Make a module function of a method, with its signature and docstring."""

    @functools.wraps(method)
    def function(*args: P.args, **kwargs: P.kwargs) -> R:
        return method(_active(), *args, **kwargs)

    signature = inspect.signature(method)
    function.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=list(signature.parameters.values())[1:]
    )
    function.__qualname__, function.__module__ = method.__name__, "provtrack"
    return untraced(function)


def _documented_by(
    method: Callable[Concatenate[Run, P], R],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Give a function the method's docstring. Type checkers then also hold it to its signature."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        function.__doc__ = method.__doc__
        return untraced(function)

    return decorate


log_image = _on_active_run(Run.log_image)
log_histogram = _on_active_run(Run.log_histogram)
log_samples = _on_active_run(Run.log_samples)
mark = _on_active_run(Run.mark)
log_phase = _on_active_run(Run.log_phase)
alert = _on_active_run(Run.alert)
watch = _on_active_run(Run.watch)
is_best = _on_active_run(Run.is_best)
goal_reached = _on_active_run(Run.goal_reached)
log_params = _on_active_run(Run.log_params)
log_param = _on_active_run(Run.log_param)
log_artifact = _on_active_run(Run.log_artifact)
use_artifact = _on_active_run(Run.use_artifact)
log_dataset = _on_active_run(Run.log_dataset)
log_model = _on_active_run(Run.log_model)
define_metric = _on_active_run(Run.define_metric)
add_probe = _on_active_run(Run.add_probe)
rewind = _on_active_run(Run.rewind)
flush = _on_active_run(Run.flush)


# `log` and `log_metric` run on every step. They are written out, to save the cost of forwarding.


@_documented_by(Run.log)
def log(
    values: Mapping[str, Any],
    step: int | None = None,
    *,
    context: str | None = None,
    time: datetime | float | None = None,
) -> None:
    if (run := _per_thread.run) and (writer := run._writer) and time is None:
        return writer.points.log(values, step, context)
    return _active().log(values, step, context=context, time=time)


@_documented_by(Run.log_metric)
def log_metric(
    name: str, value: Any, step: int | None = None, *, context: str | None = None
) -> None:
    if (run := _per_thread.run) and (writer := run._writer):
        return writer.points.log_one(name, value, step, context)
    return _active().log_metric(name, value, step, context=context)


@_documented_by(Run.phase)
def phase(name: str, *, step: int | None = None, context: str | None = None) -> Phase:
    return new_phase(_active_phases, name, step, context)


def _active_phases() -> Phases | None:
    return _active()._phases()


@_documented_by(Run.end)
def end_run(status: EndStatus | None = None) -> None:
    run = ACTIVE.thread_run or ACTIVE.current()
    if run is not None:
        run.end(status)
