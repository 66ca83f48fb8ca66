"""Background threads that can be waited for with a deadline, even from a signal handler.

`threading.Event` and `queue.Queue` take locks that the interrupted code may be holding. A fresh
lock for each wait, and `SimpleQueue`, do not.
"""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from provtrack._unpatched import RLock, SimpleQueue, new_lock, unpatched

# These go to the thread that caused them, which must not block them.
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS")
_BLOCKED_SIGNALS = signal.valid_signals() - {getattr(signal, name, None) for name in _FAULTS}


class Deadline:
    """A moment on the monotonic clock, which several waits can share."""

    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(self._at - time.monotonic(), 0.0)


class Latch:
    """A signal that one thread gives once, by `open`, and another waits for."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._lock.acquire()

    def open(self) -> None:
        self._lock.release()

    def wait(self, timeout_s: float) -> bool:
        return self._lock.acquire(timeout=timeout_s)


class Once:
    """Work that the first caller does, while any other waits for it."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._lock = RLock()  # a signal handler that interrupts the work goes on
        self.is_done = False

    def __call__(self) -> None:
        with self._lock:
            work, self._work = self._work, None
            if work is not None:
                try:
                    work()
                finally:
                    self.is_done = True


class Thread(Protocol):
    def join(self, timeout: float | None = None) -> None: ...
    def is_alive(self) -> bool: ...


class _NamedThread(threading.Thread):
    def _delete(self) -> None:
        with contextlib.suppress(KeyError):  # gevent has changed what a thread's id is meanwhile
            super()._delete()  # type: ignore[misc]


class _BareThread:
    """A thread of the operating system, for when `threading.Thread` would be a greenlet."""

    def __init__(self, target: Callable[[], None]) -> None:
        self._running = new_lock()
        self._running.acquire()
        unpatched("_thread", "start_new_thread")(self._run, (target,))

    def join(self, timeout: float | None = None) -> None:
        if self._running.acquire(timeout=-1 if timeout is None else timeout):
            self._running.release()

    def is_alive(self) -> bool:
        return self._running.locked()

    def _run(self, target: Callable[[], None]) -> None:
        try:
            target()
        finally:
            self._running.release()


def start_thread(name: str, target: Callable[[], None]) -> Thread:
    """Start a daemon thread that takes no signal, and so leaves each to the program's threads."""
    with _signals_blocked():  # a thread inherits the mask, as do those that it starts in turn
        if threading.get_ident is not unpatched("_thread", "get_ident"):
            return _BareThread(target)
        thread = _NamedThread(target=target, name=f"provtrack-{name}", daemon=True)
        thread.start()
        return thread


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Tasks:
    """A thread that runs tasks in order, and `tick` whenever it has been idle for `interval_s`.

    A tick may return the next interval. The thread starts at once, because Python starts none
    after the script has ended.
    """

    def __init__(
        self,
        name: str,
        on_error: Callable[[Exception], None],
        *,
        tick: Callable[[], float | None] | None = None,
        interval_s: float | None = None,
    ) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._on_error = on_error
        self._tick = tick
        self._interval_s = interval_s
        self._stopping = False
        self._thread = start_thread(name, self._run)

    def submit(self, task: Callable[[], object]) -> None:
        self._queue.put(task)

    def wait(self, timeout_s: float) -> bool:
        """Return whether everything submitted so far was done in time."""
        done = Latch()
        self.submit(done.open)
        return done.wait(timeout_s)

    def stop(self, timeout_s: float, *, drain: bool = False) -> bool:
        """Return whether the thread has ended. Without `drain`, waiting tasks are dropped."""
        self._stopping = not drain
        self._queue.put(None)
        with contextlib.suppress(RuntimeError):  # stopped by one of its own tasks
            self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run_tick(self) -> None:
        if self._tick is not None:
            self._interval_s = self._tick() or self._interval_s

    def _run(self) -> None:
        while True:
            try:
                task = self._queue.get(timeout=self._interval_s)
            except queue.Empty:
                task = self._run_tick
            if task is None or self._stopping:
                return
            try:
                task()
            except Exception as error:
                self._on_error(error)
