"""The module functions: each is the Run method of that name, called on the active run."""

import functools
import inspect
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, TypeVar

from provtrack._errors import RunStateError
from provtrack._format.events import EndStatus
from provtrack._recorder.calls.dynamo import untraced
from provtrack._recorder.calls.phases import Phase, Phases
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.lifecycle.handle import inherited_handle, is_reimport
from provtrack._recorder.run import Run, rejoin
from provtrack._recorder.switch import is_disabled

P = ParamSpec("P")
R = TypeVar("R")
_own = ACTIVE.own


def _active() -> Run:
    run = ACTIVE.implied()
    if run is not None and (run._writer is not None or not is_disabled()):
        return run
    if is_disabled() or is_reimport():
        return Run()
    if handle := inherited_handle():
        ACTIVE.inherited = rejoin(handle)
        return ACTIVE.inherited
    raise RunStateError("No run is active. Call provtrack.start_run() before logging.")


def active_run(*, strict: bool = True) -> Run | None:
    """The open run that the module functions would log to, if there is one."""
    run = ACTIVE.implied(strict=strict)
    if run is None and (handle := inherited_handle()):
        run = ACTIVE.inherited = rejoin(handle)
    return run if run is not None and run.is_open and run._open() else None


def _on_active_run(method: Callable[Concatenate[Run, P], R]) -> Callable[P, R]:
    @functools.wraps(method)
    def function(*args: P.args, **kwargs: P.kwargs) -> R:
        return method(_active(), *args, **kwargs)

    signature = inspect.signature(method)
    function.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=list(signature.parameters.values())[1:]
    )
    function.__qualname__, function.__module__ = method.__name__, "provtrack"
    return untraced(function)


log_image = _on_active_run(Run.log_image)
log_histogram = _on_active_run(Run.log_histogram)
log_samples = _on_active_run(Run.log_samples)
mark = _on_active_run(Run.mark)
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


# The two that run on every step are written out, which saves the cost of forwarding.


@untraced
def log(
    values: Mapping[str, Any],
    step: int | None = None,
    *,
    context: str | None = None,
    time: datetime | float | None = None,
) -> None:
    """`Run.log` on the active run."""
    if (run := _own.run) and (writer := run._writer) and time is None:
        return writer.points.log(values, step, context)
    return _active().log(values, step, context=context, time=time)


@untraced
def log_metric(
    name: str, value: Any, step: int | None = None, *, context: str | None = None
) -> None:
    """`Run.log_metric` on the active run."""
    if (run := _own.run) and (writer := run._writer):
        return writer.points.log_one(name, value, step, context)
    return _active().log_metric(name, value, step, context=context)


@untraced
def phase(name: str, *, step: int | None = None, context: str | None = None) -> Phase:
    """`Run.phase` on the run that is active when the phase begins."""
    return Phase(_active_phases, name, step, context)


def _active_phases() -> Phases | None:
    return _active()._phases()


def end_run(status: EndStatus | None = None) -> None:
    """`Run.end` on this thread's run, else on the active one. With none, it does nothing."""
    if run := _own.run or ACTIVE.implied():
        run.end(status)
