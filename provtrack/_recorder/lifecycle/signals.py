"""Sees SIGTERM and crashes without changing what they do to the process."""

import _signal  # type: ignore[import-not-found]
import contextlib
import ctypes
import faulthandler
import os
import select
import signal
import socket
import sys
import threading
import weakref
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

from provtrack._recorder.threads import start_thread


class Listener(Protocol):
    def saw(self, signals: bytes) -> None:
        """Only take note: it must not block."""

    def terminated(self, *, fatally: bool) -> None: ...


_set_handler, _get_handler = _signal.signal, _signal.getsignal


class SignalWatch:
    """Puts a handler of its own in front of the program's, which goes on seeing only its own.

    Made and closed on the main thread. A Python handler cannot run while that thread is blocked
    in a collective, so a thread also listens on the wake-up descriptor, which the C-level handler
    writes to in every case.
    """

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._lock = threading.RLock()
        self._is_open = True
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        if hasattr(socket, "SO_PASSCRED"):  # tells our signals from those of a native fork's child
            self._reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._their_wakeup = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._theirs = _get_handler(signal.SIGTERM)
        if callable(self._theirs) or _has_default_action(signal.SIGTERM):
            self._signal(signal.SIGTERM, self._theirs)
        # `signal.signal` looks these up at each call, so a handler that is set later is seen too.
        _signal.signal, _signal.getsignal = self._signal, self._getsignal
        self._thread = start_thread("signals", self._listen)

    def catch_up(self) -> bytes | None:
        """Tell the listener of the signals that have come, and return them. None once closed."""
        signals = b""
        with self._lock, contextlib.suppress(BlockingIOError):
            while True:
                data, notes, _, _ = self._reader.recvmsg(256, socket.CMSG_SPACE(12))
                if not data:
                    return None
                if all(int.from_bytes(n[2][:4], sys.byteorder) == os.getpid() for n in notes):
                    self._listener.saw(data)
                    signals += data
                    if self._their_wakeup != -1:
                        with contextlib.suppress(OSError):
                            os.write(self._their_wakeup, data)
        return signals

    def close(self, *, in_child: bool = False) -> None:
        self._is_open = False
        if _signal.signal == self._signal:
            _signal.signal, _signal.getsignal = _set_handler, _get_handler
        if _get_handler(signal.SIGTERM) == self._handle:
            _set_handler(signal.SIGTERM, self._theirs)
        try:
            current = signal.set_wakeup_fd(self._their_wakeup)
        except (OSError, ValueError):  # its owner has closed it
            current = signal.set_wakeup_fd(-1)
        if not in_child:
            self._writer.shutdown(socket.SHUT_WR)
            self._thread.join(1.0)
        self._reader.close()
        if current in (self._writer.fileno(), -1):
            self._writer.close()
        else:
            signal.set_wakeup_fd(current)
            self._writer.detach()  # whoever displaced it may put its number back

    def _signal(self, signum: int, handler: Any) -> Any:
        if signum != signal.SIGTERM or not self._is_open:
            return _set_handler(signum, handler)
        # Process 1 ignores a signal that it has no handler for.
        acts = callable(handler) or (handler == signal.SIG_DFL and os.getpid() != 1)
        with self._lock:
            self.catch_up()  # what came before is not for the new handler to decide
            _set_handler(signum, self._handle if acts else handler)
            previous, self._theirs = self._theirs, handler
        return previous

    def _getsignal(self, signum: int) -> Any:
        handler = _get_handler(signum)
        return self._theirs if handler == self._handle else handler

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        if not callable(theirs := self._theirs):
            return self._die()
        self._listener.terminated(fatally=False)
        theirs(signum, frame)
        return None

    def _listen(self) -> None:
        poll = select.poll()
        poll.register(self._reader, select.POLLIN)
        with contextlib.suppress(OSError):
            while poll.poll():
                with self._lock:
                    signals, is_fatal = self.catch_up(), self._theirs == signal.SIG_DFL
                if signals is None:
                    return
                if signal.SIGTERM in signals:
                    if is_fatal:
                        self._die()
                    self._listener.terminated(fatally=False)

    def _die(self) -> None:
        try:
            self._listener.terminated(fatally=True)
        finally:
            # Unlike signal.signal, this works on any thread.
            ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)
            os.kill(os.getpid(), signal.SIGTERM)


class ForkGuard(threading.local):
    """Holds SIGTERM back across a fork, until the child has its own handler again.

    Or a child that is terminated at once would run ours, and Python would forget the signal.
    """

    _was_blocked = True

    def hold(self) -> None:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        self._was_blocked = signal.SIGTERM in before

    def release(self) -> None:
        if not self._was_blocked:
            self._was_blocked = True
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _has_default_action(signum: int) -> bool:
    """Asks the OS, since Python does not know of handlers that native code has set."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)
    return prototype(("PyOS_getsig", ctypes.pythonapi))(signum) is None


class FaultLog:
    """Has a segfault or an abort leave its traceback in a file, unless it is handled already."""

    class _Target:
        def __init__(self, descriptor: int) -> None:
            self.fileno = lambda: descriptor

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        if not faulthandler.is_enabled() and _has_default_action(signal.SIGSEGV):
            with contextlib.suppress(OSError):
                self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
                faulthandler.enable(target := self._Target(self._descriptor), all_threads=False)
                # faulthandler lets go of it if the user points it elsewhere.
                self._in_use = weakref.ref(target)

    def close(self) -> Path | None:
        """Returns the file, which is empty, if there is one."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return None
        if self._in_use() is not None:
            faulthandler.disable()
        os.close(descriptor)
        return self._path
