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
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from provtrack._format.sharing import share
from provtrack._probes.children import socket_pair
from provtrack._recorder.threads import start_thread
from provtrack._unpatched import RLock, unpatched

# Windows lacks these, and ends a process without a signal that could be handled.
CAN_WATCH_SIGNALS = hasattr(select, "poll") and hasattr(socket, "CMSG_SPACE")

_set_handler, _get_handler = _signal.signal, _signal.getsignal


class SignalWatch:
    """Puts a SIGTERM handler in front of the program's, which goes on seeing only its own.

    It is made and closed on the main thread. A Python handler cannot run while that thread is
    blocked in a collective, so a thread also listens on the wake-up descriptor, which the C-level
    handler writes to in every case.

    Args:
        on_signals: Is given the numbers of the signals that have arrived. It must not block.
        on_sigterm: Saves the records. It is told whether the signal will kill the process.
    """

    def __init__(
        self, on_signals: Callable[[bytes], None], on_sigterm: Callable[[bool], None]
    ) -> None:
        self._on_signals, self._on_sigterm = on_signals, on_sigterm
        self._lock = RLock()
        self._is_open = True
        self._reader, self._writer = socket_pair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        if hasattr(socket, "SO_PASSCRED"):  # tells our signals from those of a native fork's child
            self._reader.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._user_wakeup = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._user_handler = _get_handler(signal.SIGTERM)
        if callable(self._user_handler) or _has_default_action(signal.SIGTERM):
            self._signal(signal.SIGTERM, self._user_handler)
        # `signal.signal` looks these up at each call. Without them, a handler that is set later
        # could exit before the buffer is saved, and one that chains to the handler before it, as
        # Lightning's does, would call ours and so kill a process that meant to go on.
        _signal.signal, _signal.getsignal = self._signal, self._getsignal
        self._thread = start_thread("signals", self._listen)

    def read_pending(self) -> bytes | None:
        """Report the signals that have arrived, and return them. Return None once closed."""
        signals = b""
        with self._lock, contextlib.suppress(BlockingIOError):
            while True:
                numbers, credentials, _, _ = self._reader.recvmsg(256, socket.CMSG_SPACE(12))
                if not numbers:
                    return None
                senders = {int.from_bytes(data[:4], sys.byteorder) for _, _, data in credentials}
                if senders <= {os.getpid()}:
                    self._on_signals(numbers)
                    signals += numbers
                    if self._user_wakeup != -1:
                        with contextlib.suppress(OSError):
                            os.write(self._user_wakeup, numbers)
        return signals

    def close(self, *, in_child: bool = False) -> None:
        """Put back whatever of the program's has not been replaced again since."""
        self._is_open = False
        if _signal.signal == self._signal:
            _signal.signal, _signal.getsignal = _set_handler, _get_handler
        if _get_handler(signal.SIGTERM) == self._handle:
            _set_handler(signal.SIGTERM, self._user_handler)
        try:
            current = signal.set_wakeup_fd(self._user_wakeup)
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
        has_effect = callable(handler) or (handler == signal.SIG_DFL and os.getpid() != 1)
        with self._lock:
            self.read_pending()  # what came before is not for the new handler to decide
            _set_handler(signum, self._handle if has_effect else handler)
            previous, self._user_handler = self._user_handler, handler
        return previous

    def _getsignal(self, signum: int) -> Any:
        handler = _get_handler(signum)
        return self._user_handler if handler == self._handle else handler

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        user_handler = self._user_handler
        if callable(user_handler):
            self._on_sigterm(False)
            user_handler(signum, frame)
        else:
            self._save_and_die()

    def _listen(self) -> None:
        poll = unpatched("select", "poll")()
        poll.register(self._reader, select.POLLIN)
        with contextlib.suppress(OSError):
            while poll.poll():
                with self._lock:
                    signals = self.read_pending()
                    is_fatal = self._user_handler == signal.SIG_DFL
                if signals is None:
                    return
                if signal.SIGTERM in signals:
                    if is_fatal:
                        self._save_and_die()
                    self._on_sigterm(False)

    def _save_and_die(self) -> None:
        try:
            self._on_sigterm(True)
        finally:
            # Unlike signal.signal, this works on any thread.
            ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)
            # It has been delivered once, so a mask that was set since must not hold it back.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            os.kill(os.getpid(), signal.SIGTERM)


class _SigtermForkGuard(threading.local):
    """Blocks SIGTERM across a fork while it is watched, until the child has its own handler again.

    Otherwise a child that is terminated at once would run ours, and Python would forget the signal.
    """

    _must_unblock = False

    def block(self) -> None:
        if isinstance(getattr(_get_handler(signal.SIGTERM), "__self__", None), SignalWatch):
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            self._must_unblock = signal.SIGTERM not in blocked

    def unblock(self) -> None:
        if self._must_unblock:
            self._must_unblock = False
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def register_at_fork(reset_child: Callable[[], None]) -> None:
    """Have a forked child call `reset_child` before any SIGTERM can reach it."""
    if hasattr(os, "register_at_fork"):
        guard = _SigtermForkGuard()
        os.register_at_fork(after_in_child=reset_child)
        os.register_at_fork(
            before=guard.block, after_in_parent=guard.unblock, after_in_child=guard.unblock
        )


def _has_default_action(signum: int) -> bool:
    """Ask the OS, since Python does not know of handlers that native code has set."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)
    return prototype(("PyOS_getsig", ctypes.pythonapi))(signum) is None


class FaultLog:
    """Has a segfault or an abort leave its traceback in a file, unless it is handled already."""

    class _Target:
        """Stands for the file. Only faulthandler holds it, until the user points that elsewhere."""

        def __init__(self, descriptor: int) -> None:
            self.fileno = lambda: descriptor

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def open(self) -> None:
        if not faulthandler.is_enabled() and _has_default_action(signal.SIGSEGV):
            with contextlib.suppress(OSError):
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                self._descriptor = os.open(self._path, flags, 0o666)
                share(self._path)
                target = self._Target(self._descriptor)
                faulthandler.enable(target, all_threads=False)
                self._target = weakref.ref(target)

    def close(self) -> Path | None:
        """Stop logging faults. Return the file, which is empty, if one was opened."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is None:
            return None
        if self._target() is not None:
            faulthandler.disable()
        os.close(descriptor)
        return self._path
