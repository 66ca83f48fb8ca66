"""Installs the process-wide hooks for the open ranks, and removes them after the last."""

import atexit
import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Callable

from provtrack._recorder.lifecycle.exits import keep_death_by_interrupt
from provtrack._recorder.lifecycle.rank import Rank
from provtrack._recorder.lifecycle.signals import CAN_WATCH_SIGNALS, SignalWatch


class ProcessHooks:
    """The hooks of one process. Only a rank that has hooks causes any to be installed.

    Once they are, they serve every open rank. A forked child makes its own.
    """

    def __init__(self, end_all_runs: Callable[[], None]) -> None:
        self._end_all_runs = end_all_runs
        self._ranks: list[Rank] = []
        self._lock = threading.RLock()  # a signal handler may end a run while it is held
        self._signal_watch: SignalWatch | None = None
        self._has_exit_hook = False

    def add(self, rank: Rank) -> None:
        with self._lock:
            self._ranks.append(rank)
            if not rank.has_hooks:
                return
            rank.exit_watch.install()
            if self._signal_watch is None and CAN_WATCH_SIGNALS and _on_main_thread():
                self._signal_watch = SignalWatch(self._on_signals, self._on_sigterm)
            if not self._has_exit_hook:
                self._has_exit_hook = True
                atexit.register(self._at_exit)
                if multiprocessing.parent_process() is not None:  # such a child may skip atexit
                    from multiprocessing.util import Finalize  # importing it registers a hook

                    Finalize(None, self._at_exit, exitpriority=1000)

    def remove(self, rank: Rank) -> None:
        with self._lock:
            self._ranks = [other for other in self._ranks if other is not rank]
            rank.exit_watch.uninstall()
            if _on_main_thread() and not any(other.has_hooks for other in self._ranks):
                watch, self._signal_watch = self._signal_watch, None
                if watch is not None:
                    watch.close()

    def read_pending_signals(self) -> None:
        """Tell the ranks of any signal that has arrived, before their status is decided."""
        watch = self._signal_watch
        if watch is not None:
            with contextlib.suppress(OSError):  # the main thread has just closed it
                watch.read_pending()

    def disown(self) -> None:
        """In a forked child, put the program's own signal handling back."""
        if self._signal_watch is not None:
            self._signal_watch.close(in_child=True)

    def _on_signals(self, signals: bytes) -> None:
        for rank in self._ranks:
            rank.exit_watch.saw_interrupt |= signal.SIGINT in signals
            rank.writer.was_terminated |= signal.SIGTERM in signals

    def _on_sigterm(self, is_fatal: bool) -> None:
        for rank in self._ranks:
            rank.on_sigterm(is_fatal=is_fatal)

    def _at_exit(self) -> None:
        self._end_all_runs()
        keep_death_by_interrupt()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
