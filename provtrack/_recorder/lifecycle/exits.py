"""Works out how a script ended. That an exit hook runs is no proof of success.

Python hands exit hooks neither the exception nor the exit code. From Python 3.12, `sys.monitoring`
reports the exception that leaves the script's outermost frame. Otherwise `exit_fallback` is used.
"""

import contextlib
import itertools
import sys
import threading
from types import CodeType, FrameType
from typing import Any, NamedTuple

from provtrack._format.events import EndStatus, Failure
from provtrack._recorder.calls.dynamo import untraced
from provtrack._recorder.lifecycle import exit_fallback
from provtrack._storage.gc_pause import gc_paused

_MAX_FAILURE_CHARACTERS = 16_000
# These functions swallow what the function that they call raises.
_PROCESS_CATCHERS = {("multiprocessing.process", "_bootstrap")}
_TARGET_CATCHERS = {("torch.multiprocessing.spawn", "_wrap"), ("threading", "_bootstrap_inner")}
_TOOL_IDS = (4, 3)  # the others are set aside for debuggers, coverage, profilers and optimisers

_monitoring: Any = getattr(sys, "monitoring", None)
_tool_id: int | None = None
_hooked_watches: list["ExitWatch"] = []


class ExitOutcome(NamedTuple):
    """What an end event says about how the process ended."""

    status: EndStatus
    exit_code: int | None = None
    failure: Failure | None = None


def outcome_of(error: BaseException | None) -> ExitOutcome:
    """Return the outcome of code that ended with this exception, or with none."""
    if error is None or isinstance(error, GeneratorExit | StopIteration):
        return ExitOutcome("finished")
    if any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__):  # Optuna's early stop
        return ExitOutcome("finished")
    if isinstance(error, KeyboardInterrupt):
        return ExitOutcome("interrupted", None, _failure(error))
    if not isinstance(error, SystemExit):
        return ExitOutcome("failed", None, _failure(error))
    code = 0 if error.code is None else 1  # a message exits with 1
    if isinstance(error.code, int):
        code = error.code % 256
    if code == 0:
        return ExitOutcome("finished", 0)
    # `except Exception: sys.exit(1)` is how launchers report a worker's exception.
    cause = outcome_of(error.__context__)
    if cause.failure is not None:
        return cause._replace(exit_code=code)
    return ExitOutcome("failed", code, _failure(error))


def _failure(error: BaseException) -> Failure:
    try:
        message = str(error)
    except Exception:
        message = ""
    return Failure(
        type=type(error).__name__,
        message=message[: _MAX_FAILURE_CHARACTERS // 4],
        traceback=exit_fallback.format_traceback(error)[-_MAX_FAILURE_CHARACTERS:],
    )


class ExitWatch:
    """Watches the frames whose end is the end of a run. `start_run` makes it on its own stack.

    They are the body of a multiprocessing child, the main thread's outermost frame, and the target
    of a thread or of `mp.spawn`. The first of those that raised gives the outcome.
    """

    def __init__(self) -> None:
        self.saw_interrupt = False
        self._handled_at_start = sys.exception()
        self._thread = threading.get_ident()
        stack = _stack(self._thread)[1:]  # this frame would be a cycle, and keep callers' locals
        self._process_body, self._bootstrap = _find_call(stack, _PROCESS_CATCHERS)
        self._main = next(reversed(_stack(threading.main_thread().ident)), None)
        self._target, _ = _find_call(stack, _TARGET_CATCHERS)
        frames = [frame for frame in (self._process_body, self._main, self._target) if frame]
        self._code_ids = {id(frame.f_code) for frame in frames}  # hashing code is slow
        self._errors: dict[FrameType, BaseException | None] = dict.fromkeys(frames)
        self._is_monitored = False

    def install(self) -> None:
        """Install the hook that shows an uncaught exception or exit."""
        _hooked_watches.append(self)
        self._is_monitored = _start_monitoring()
        if not self._is_monitored:
            exit_fallback.wrap_sys_exit()

    def uninstall(self) -> None:
        """Remove the hook, unless another run still needs it."""
        with contextlib.suppress(ValueError):  # it was never installed
            _hooked_watches.remove(self)
        if not _hooked_watches:
            _stop_monitoring()
            exit_fallback.unwrap_sys_exit()

    def outcome(self) -> ExitOutcome | None:
        """Return the outcome of the exception in flight or, if the script is over, of its end.

        None means that the script ended by a `SystemExit` whose code was not seen.
        """
        error = sys.exception()
        if error is not None and error is not self._handled_at_start:
            return outcome_of(error)
        if not self._is_monitored:
            return self._outcome_from_frames()
        errors = (error for error in self._errors.values() if error is not None)
        return outcome_of(next(errors, None))

    def _outcome_from_frames(self) -> ExitOutcome | None:
        last_exit = exit_fallback.last_exit
        # From Python 3.12.4, a child runs its exit hooks after it has dealt with the exception.
        child_code = self._bootstrap.f_locals.get("exitcode") if self._bootstrap else None
        if child_code:
            return outcome_of(last_exit) if last_exit else ExitOutcome("failed", child_code)
        if _has_raised(self._main, threading.main_thread().ident):
            error = getattr(sys, "last_value", None)
            origin = getattr(error, "__traceback__", None)
            if origin is not None and origin.tb_frame is self._main:
                return outcome_of(error)
            return outcome_of(last_exit) if last_exit else None
        if _has_raised(self._target, self._thread):
            return ExitOutcome("interrupted" if self.saw_interrupt else "failed")
        return ExitOutcome("finished")


@untraced
def _on_unwind(code: CodeType, offset: int, error: BaseException) -> None:
    """Python calls this whenever an exception leaves any frame, so it must be quick."""
    for watch in _hooked_watches:
        if id(code) in watch._code_ids and sys._getframe(1) in watch._errors:
            watch._errors[sys._getframe(1)] = error


def _start_monitoring() -> bool:
    """Return False if Python has no `sys.monitoring`, or other tools hold its free ids."""
    global _tool_id
    if _monitoring is None:
        return False
    for tool_id in _TOOL_IDS:
        if _tool_id is None and _monitoring.get_tool(tool_id) is None:
            _monitoring.use_tool_id(tool_id, "provtrack")
            _monitoring.register_callback(tool_id, _monitoring.events.PY_UNWIND, _on_unwind)
            _monitoring.set_events(tool_id, _monitoring.events.PY_UNWIND)
            _tool_id = tool_id
    return _tool_id is not None


def _stop_monitoring() -> None:
    global _tool_id
    tool_id, _tool_id = _tool_id, None
    if tool_id is not None:
        _monitoring.set_events(tool_id, 0)
        _monitoring.register_callback(tool_id, _monitoring.events.PY_UNWIND, None)
        _monitoring.free_tool_id(tool_id)


def _stack(thread: int | None) -> list[FrameType]:
    """Return a thread's frames, innermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    if thread != threading.get_ident():
        # In Python 3.11 this call holds a lock that a collection inside it may wait for, for ever.
        with gc_paused():
            frame = sys._current_frames().get(thread or 0)
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _find_call(
    stack: list[FrameType], callers: set[tuple[str, str]]
) -> tuple[FrameType | None, FrameType | None]:
    """Return the innermost frame that one of these functions called, and the caller's frame."""
    for frame, caller in itertools.pairwise(stack):
        if (caller.f_globals.get("__name__"), caller.f_code.co_name) in callers:
            return frame, caller
    return None, None


def _has_raised(frame: FrameType | None, thread: int | None) -> bool:
    return frame is not None and frame not in _stack(thread) and exit_fallback.has_raised(frame)


def keep_death_by_interrupt() -> None:
    """Let the process die by SIGINT after an uncaught Ctrl-C, as it would without a run.

    Python does so only if the last code that it compiled raised the `KeyboardInterrupt`. Ending a
    run imports modules, whose named tuples and dataclasses would make the exit code 1.
    """
    error = getattr(sys, "last_value", None)
    if isinstance(error, KeyboardInterrupt) and not hasattr(sys, "ps1"):
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
