"""Works out how a script ended. That an exit hook runs is no proof of success.

Python hands exit hooks neither the exception nor the exit code. But a frame that is kept shows,
by its last instruction, whether it returned or raised.
"""

import contextlib
import ctypes
import dis
import itertools
import os
import sys
import threading
import traceback
from pathlib import Path
from types import FrameType
from typing import NamedTuple, NoReturn

from provtrack._format.events import EndStatus, Failure
from provtrack._storage.gc_pause import gc_paused

_MAX_FAILURE_CHARACTERS = 16_000
# These swallow what the function that they call raises.
_CATCHERS = {("torch.multiprocessing.spawn", "_wrap"), ("threading", "_bootstrap_inner")}


class ExitOutcome(NamedTuple):
    status: EndStatus
    exit_code: int | None = None
    failure: Failure | None = None


def outcome_of(error: BaseException | None) -> ExitOutcome:
    if error is None or isinstance(error, GeneratorExit | StopIteration):
        return ExitOutcome("finished")
    if isinstance(error, SystemExit):
        code = error.code % 256 if isinstance(error.code, int) else int(error.code is not None)
        if code == 0:
            return ExitOutcome("finished", 0)
        # `except Exception: sys.exit(1)` is how launchers report a worker's exception.
        behind = outcome_of(error.__context__)
        if behind.failure is not None:
            return behind._replace(exit_code=code)
        return ExitOutcome("failed", code, _failure(error))
    status: EndStatus = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    return ExitOutcome(status, None, _failure(error))


def _failure(error: BaseException) -> Failure:
    try:
        message = str(error)
    except Exception:
        message = ""
    lines = traceback.format_exception(error)
    if (origin := error.__traceback__) and origin.tb_frame.f_code is _noting_exit.__code__:
        # Nothing handled it, so its traceback never gained the callers' frames.
        lines = [*traceback.format_stack(origin.tb_frame.f_back), lines[-1]]
    lines = [line for line in lines if f", in {_noting_exit.__name__}\n" not in line]
    return Failure(
        type=type(error).__name__,
        message=message[: _MAX_FAILURE_CHARACTERS // 4],
        traceback="".join(lines)[-_MAX_FAILURE_CHARACTERS:],
    )


class ExitWatch:
    """Made in `start_run`, on the caller's stack."""

    def __init__(self) -> None:
        self._handled_at_start = sys.exception()
        self._main = _stack(threading.main_thread().ident)[-1:]
        self._thread = threading.get_ident()
        own = _stack(self._thread)[1:]  # this frame would be a cycle, and keep its callers' locals
        pairs = itertools.pairwise(own)
        self._entry = [frame for frame, caller in pairs if _place(caller) in _CATCHERS][:1]
        self._child = [f for f in own if _place(f) == ("multiprocessing.process", "_bootstrap")][:1]
        self.saw_interrupt = False

    def ending(self, exit_file: Path | None) -> ExitOutcome:
        """From the exception in flight or, if the script is over, from how it ended."""
        error = sys.exception()
        if error is not None and error is not self._handled_at_start:
            return outcome_of(error)
        # From Python 3.12.4, a child runs its exit hooks after it has dealt with the exception.
        if any(child.f_locals.get("exitcode") for child in self._child):
            code = self._child[0].f_locals["exitcode"]
            return outcome_of(_last_exit) if _last_exit else ExitOutcome("failed", code)
        if _has_raised(self._main, threading.main_thread().ident):
            error = getattr(sys, "last_value", None)
            if (
                error is not None
                and error.__traceback__
                and error.__traceback__.tb_frame in self._main
            ):
                return outcome_of(error)
            if _last_exit is not None:
                return outcome_of(_last_exit)
            if exit_file is not None:
                _write_exit_code_to(exit_file)
        elif _has_raised(self._entry, self._thread):
            return ExitOutcome("interrupted" if self.saw_interrupt else "failed")
        return ExitOutcome("finished")


def _stack(thread: int | None) -> list[FrameType]:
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


def _place(frame: FrameType) -> tuple[object, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_name


def _has_raised(frames: list[FrameType], thread: int | None) -> bool:
    return any(
        frame not in _stack(thread)
        and "RETURN" not in dis.opname[frame.f_code.co_code[frame.f_lasti]]
        for frame in frames
    )


_last_exit: SystemExit | None = None
_real_exit = sys.exit


def _noting_exit(status: str | int | None = None, /) -> NoReturn:
    try:
        _real_exit(status)
    except SystemExit as error:
        global _last_exit
        if threading.current_thread() is threading.main_thread():
            _last_exit = error
        raise


def watch_sys_exit() -> None:
    global _real_exit, _last_exit
    _last_exit = None
    if sys.exit is not _noting_exit and getattr(sys.exit, "__module__", None) == "sys":
        _real_exit, sys.exit = sys.exit, _noting_exit


def unwatch_sys_exit() -> None:
    global _last_exit
    _last_exit = None
    if sys.exit is _noting_exit:
        sys.exit = _real_exit


def keep_death_by_interrupt() -> None:
    """After an uncaught Ctrl-C, Python dies by SIGINT only if the last code it compiled raised it.

    Ending a run imports modules, whose named tuples and dataclasses would make that exit code 1.
    """
    error = getattr(sys, "last_value", None)
    if isinstance(error, KeyboardInterrupt) and not hasattr(sys, "ps1"):
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _write_exit_code_to(path: Path) -> None:
    """For `raise SystemExit(n)` and `sys.exit(main())`, whose code no Python hook can see.

    glibc calls an `on_exit` function with the exit code and one pointer, which is just what
    `fputc` takes. The byte is written after the interpreter has gone.
    """
    with contextlib.suppress(AttributeError, OSError):  # another C library
        libc = ctypes.CDLL(None)
        on_exit, libc.fopen.restype = libc.on_exit, ctypes.c_void_p
        if stream := libc.fopen(os.fsencode(path), b"we"):
            on_exit(libc.fputc, ctypes.c_void_p(stream))
