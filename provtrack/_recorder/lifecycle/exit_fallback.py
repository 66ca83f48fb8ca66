"""Learns how a script ended where `sys.monitoring` cannot be used, as on Python 3.11.

There, nothing supported shows an uncaught `SystemExit` to an exit hook. Three things stand in:
a frame's last instruction shows whether it raised, a wrapper of `sys.exit` keeps the exception,
and the C library saves the code of an exit that did not pass through the wrapper.
"""

import contextlib
import ctypes
import dis
import os
import sys
import threading
import traceback
from pathlib import Path
from types import FrameType
from typing import NoReturn

from provtrack._format.sharing import share

last_exit: SystemExit | None = None  # the last that `sys.exit` raised on the main thread
_real_exit = sys.exit


def has_raised(frame: FrameType) -> bool:
    """Return whether a frame that has finished did so by an exception."""
    return "RETURN" not in dis.opname[frame.f_code.co_code[frame.f_lasti]]


def wrap_sys_exit() -> None:
    """Wrap `sys.exit`, unless something else has replaced it."""
    global _real_exit, last_exit
    last_exit = None
    if getattr(sys.exit, "__module__", None) == "sys":
        _real_exit, sys.exit = sys.exit, _recording_exit


def unwrap_sys_exit() -> None:
    global last_exit
    last_exit = None
    if sys.exit is _recording_exit:
        sys.exit = _real_exit


def _recording_exit(status: str | int | None = None, /) -> NoReturn:
    global last_exit
    try:
        _real_exit(status)
    except SystemExit as error:
        if threading.current_thread() is threading.main_thread():
            last_exit = error
        raise


def format_traceback(error: BaseException) -> str:
    """Format an exception as it would look without the wrapper of `sys.exit`."""
    lines = traceback.format_exception(error)
    origin = error.__traceback__
    if origin is not None and origin.tb_frame.f_code is _recording_exit.__code__:
        # Nothing handled it, so its traceback never gained the callers' frames.
        lines = [*traceback.format_stack(origin.tb_frame.f_back), lines[-1]]
    return "".join(line for line in lines if f", in {_recording_exit.__name__}\n" not in line)


def write_exit_code_at_exit(path: Path) -> bool:
    """Have glibc write the exit code to `path`, as one byte. Return whether it will.

    This is for `raise SystemExit(n)`, and for `sys.exit(main())`, which looks `sys.exit` up before
    the run starts. glibc calls an `on_exit` function with the exit code and one pointer, which is
    just what `fputc` takes. The byte is written after the interpreter has gone.
    """
    with contextlib.suppress(AttributeError, OSError, TypeError):  # another C library, or Windows
        libc = ctypes.CDLL(None)
        on_exit = libc.on_exit
        libc.fopen.restype = ctypes.c_void_p
        stream = libc.fopen(os.fsencode(path), b"we")
        if stream:
            share(path)
            return bool(on_exit(libc.fputc, ctypes.c_void_p(stream)) == 0)
    return False
