"""The runs that are open in this process, and the hooks that last as long as they do."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import signal
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from provtrack._errors import RunStateError
from provtrack._recorder.lifecycle.exits import keep_death_by_interrupt
from provtrack._recorder.lifecycle.handle import Handle, pass_to_children
from provtrack._recorder.lifecycle.rank import Rank
from provtrack._recorder.lifecycle.signals import CAN_WATCH_SIGNALS, SignalWatch, register_at_fork
from provtrack._unpatched import RLock

if TYPE_CHECKING:
    from provtrack._format.paths import StorePaths
    from provtrack._recorder.run import Run
    from provtrack._recorder.writer import Writer


class ProcessHooks:
    """The hooks of one process. Only a rank that has hooks causes any to be installed.

    Once they are, they serve every open rank. A forked child makes its own.
    """

    def __init__(self, end_all_runs: Callable[[], None]) -> None:
        self._end_all_runs = end_all_runs
        self._ranks: list[Rank] = []
        self._lock = RLock()  # a signal handler may end a run while it is held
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


class _PerThread(threading.local):
    run: Run | None = None


class RunOptions(NamedTuple):
    """The arguments of a `start_run`, once they have been checked."""

    labels: dict[str, Any]
    params: object
    store: StorePaths | None
    run_id: str | None
    rank: int | None
    world_size: int | None
    flush_interval_s: float


class AutologHooks(Protocol):
    """What `start_run` calls while `autolog` or `provtrack run` is capturing."""

    def enclosing(self, options: RunOptions, /) -> Run | None:
        """Join the run that was begun for this process, if the script has not yet done so."""

    def follow(self, run: Run) -> None:
        """Capture into a run that has just been started."""

    def parent(self) -> str | None:
        """Return the id of the run that a further run of this process is forked from."""

    def store(self) -> str:
        """Return the store of a run that names none."""

    def trial_run(self) -> Run | None:
        """Return the run of the trial that the calling thread works for."""


class ActiveRuns:
    """Knows this process's open runs, and the writers that it has opened as a worker."""

    def __init__(self) -> None:
        self.per_thread = _PerThread()
        # Each with the thread that started it, or with None if it may never be the active run.
        self.open: dict[Run, threading.Thread | None] = {}
        self.inherited: Run | None = None  # a parent process's, for a worker to log to
        self.autolog_hooks: AutologHooks | None = None
        self.hooks = ProcessHooks(self._end_all)
        self._last_ended: Run | None = None
        self._worker_writers: dict[Handle, Writer | None] = {}
        self._worker_runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._worker_lock = RLock()

    @property
    def thread_run(self) -> Run | None:
        """The run that the calling thread started last. It may have ended."""
        return self.per_thread.run

    @thread_run.setter
    def thread_run(self, run: Run | None) -> None:
        self.per_thread.run = run

    def set_autolog_hooks(self, hooks: AutologHooks) -> None:
        self.autolog_hooks = hooks

    def add(self, run: Run, rank: Rank, *, may_be_active: bool) -> None:
        self.open[run] = threading.current_thread() if may_be_active else None
        self.hooks.add(rank)
        self.pass_run_to_children()

    def remove(self, run: Run, rank: Rank) -> None:
        if self.open.pop(run, None) is not None:
            self._last_ended = run
        self.pass_run_to_children()
        self.hooks.remove(rank)

    def current(self) -> Run | None:
        """Return the thread's own run, else its trial's or, for a helper thread, the only open one.

        With none open it may be a run that has ended, so that a late call is told which.
        """
        thread_run = self.thread_run
        if thread_run is not None and thread_run._writer is not None:
            return thread_run
        trial_run = self._trial_run()
        if trial_run is not None:
            return trial_run
        runs = self._candidates()
        if thread_run is not None:  # a trial that has ended must not go on in another's trial
            on_main = (run for run, thread in runs.items() if thread is threading.main_thread())
            return next(on_main, thread_run)
        if len(runs) <= 1:
            return next(iter(runs), None) or self.inherited or self._last_ended
        raise RunStateError(
            f"Runs {[run.id for run in runs]} are open on other threads, so it is unclear "
            "which one is meant. Call the method of the Run that start_run returned."
        )

    def worker_writer(self, run: Run, handle: Handle) -> Writer | None:
        """Return this worker's one writer for the run, however often the run is unpickled."""
        self._worker_runs.add(run)
        with self._worker_lock:
            if handle not in self._worker_writers:
                self._worker_writers[handle] = handle.open_worker(run._redactor)
            return self._worker_writers[handle]

    def _trial_run(self) -> Run | None:
        return self.autolog_hooks.trial_run() if self.autolog_hooks else None

    def _candidates(self) -> dict[Run, threading.Thread]:
        return {run: thread for run, thread in self.open.copy().items() if thread is not None}

    def _end_all(self) -> None:
        for run in reversed(self.open.copy()):
            run.end()

    def pass_run_to_children(self) -> None:
        """Choose the run that workers log to: the trial's, else the only one that is open."""
        trial_run = self._trial_run()
        runs = [trial_run] if trial_run else list(self._candidates())
        rank = runs[0]._rank if len(runs) == 1 else None
        pass_to_children(runs[0]._handle if rank is not None and rank.has_hooks else None)

    def _after_fork(self) -> None:
        """Leave the buffers, threads and hooks to the parent. The child may log, as a worker."""
        try:
            self.inherited = self.current()
        except RunStateError:
            self.inherited = None
        for run in filter(None, [*self.open, *self._worker_runs, self.thread_run]):
            run._disown()
        for writer in filter(None, self._worker_writers.values()):
            writer.channel.flusher.disown()
        self.hooks.disown()
        self.hooks = ProcessHooks(self._end_all)
        self._worker_writers, self._worker_lock = {}, RLock()
        self.thread_run, self.open = None, {}


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


ACTIVE = ActiveRuns()
register_at_fork(ACTIVE._after_fork)
