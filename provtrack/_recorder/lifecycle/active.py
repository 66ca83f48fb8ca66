"""The runs that are open in this process, and the hooks that last as long as they do."""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from provtrack._errors import RunStateError
from provtrack._recorder.lifecycle import exits
from provtrack._recorder.lifecycle.signals import ForkGuard, SignalWatch, on_main_thread

if TYPE_CHECKING:
    from provtrack._format.paths import StorePaths
    from provtrack._recorder.lifecycle.handle import Handle
    from provtrack._recorder.lifecycle.rank import Rank
    from provtrack._recorder.run import Run
    from provtrack._recorder.writer import Writer


class _Own(threading.local):
    run: Run | None = None


class RunOptions(NamedTuple):
    """The arguments of a `start_run`, checked."""

    labels: dict[str, Any]
    params: object
    store: StorePaths | None
    run_id: str | None
    rank: int | None
    world_size: int | None
    flush_interval_s: float


class AutologHooks(Protocol):
    """The capture of `autolog` and `provtrack run`, which has a say in `start_run`."""

    def enclosing(self, asked: RunOptions) -> Run | None:
        """Join the run that was begun for this process, if the script has not yet done so."""

    def follow(self, run: Run) -> None: ...

    def parent(self) -> str | None:
        """What a further run of this process is forked from."""


class ActiveRuns:
    def __init__(self) -> None:
        self.own = _Own()  # the run that each thread started last
        self.open: dict[Run, threading.Thread | None] = {}  # None: it is never the active one
        self.inherited: Run | None = None  # a parent process's, for a worker to log to
        self.last_ended: Run | None = None
        self.follower: AutologHooks | None = None
        self._workers: dict[Handle, Writer | None] = {}
        self._worker_runs: weakref.WeakSet[Run] = weakref.WeakSet()
        self._worker_lock = threading.RLock()
        self._signals: SignalWatch | None = None
        self._hooked_pid: int | None = None

    @property
    def thread_run(self) -> Run | None:
        """The run that the calling thread started last. It may have ended."""
        return self.own.run

    @thread_run.setter
    def thread_run(self, run: Run | None) -> None:
        self.own.run = run

    def set_autolog_hooks(self, hooks: AutologHooks) -> None:
        self.follower = hooks

    def add(self, run: Run, *, may_be_active: bool) -> None:
        self.open[run] = threading.current_thread() if may_be_active else None
        exits.watch_sys_exit()
        if self._signals is None and on_main_thread():
            self._signals = SignalWatch(self)
        self._hook_exit()
        self._hand_down()

    def remove(self, run: Run) -> None:
        if self.open.pop(run, None) is not None:
            self.last_ended = run
        self._hand_down()
        if not self.open:
            exits.unwatch_sys_exit()
            if self._signals is not None and on_main_thread():
                watch, self._signals = self._signals, None
                watch.close()

    def implied(self, *, strict: bool = True) -> Run | None:
        """The thread's own run; for a helper thread, the only open one."""
        own = self.own.run
        if own is not None and own._writer is not None:
            return own
        runs = self._candidates()
        if own is not None:  # a trial that has ended must not go on in another thread's trial
            main = [run for run, thread in runs.items() if thread is threading.main_thread()]
            return main[0] if main else own
        if len(runs) > 1:
            if not strict:
                return None
            raise RunStateError(
                f"Runs {[run.id for run in runs]} are open on other threads, so it is unclear "
                "which one is meant. Call the method of the Run that start_run returned."
            )
        return next(iter(runs), None) or self.inherited or self.last_ended

    def worker_writer(self, run: Run, handle: Handle) -> Writer | None:
        """One writer a run in this process, however often its handle is unpickled."""
        self._worker_runs.add(run)
        with self._worker_lock:
            if handle not in self._workers:
                self._workers[handle] = handle.open_worker(run._redactor)
            return self._workers[handle]

    def _hook_exit(self) -> None:
        if self._hooked_pid != os.getpid():
            self._hooked_pid = os.getpid()
            atexit.register(self._at_exit)
            if multiprocessing.parent_process() is not None:  # these may skip atexit
                multiprocessing.util.Finalize(None, self._at_exit, exitpriority=1000)

    def catch_up(self) -> None:
        if self._signals is not None:
            with contextlib.suppress(OSError):  # the main thread has just closed it
                self._signals.catch_up()

    def saw(self, signals: bytes) -> None:
        for rank in self._ranks():
            rank.exits.saw_interrupt |= signal.SIGINT in signals
            rank.writer.was_terminated |= signal.SIGTERM in signals

    def terminated(self, *, fatally: bool) -> None:
        for rank in self._ranks():
            rank.terminated(fatally=fatally)

    def _candidates(self) -> dict[Run, threading.Thread]:
        return {run: thread for run, thread in self.open.copy().items() if thread is not None}

    def _ranks(self) -> list[Rank]:
        return [rank for run in self.open.copy() if (rank := run._rank)]

    def _at_exit(self) -> None:
        for run in reversed(self.open.copy()):
            run.end()
        exits.keep_death_by_interrupt()

    def _hand_down(self) -> None:
        """multiprocessing copies this dict to each child, by whichever method it is started."""
        config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
        runs = list(self._candidates())
        config["provtrack"] = tuple(runs[0]._handle or ()) if len(runs) == 1 else None

    def _after_fork(self) -> None:
        """Buffers, threads and hooks belong to the parent. The child may log, as a worker."""
        inherited = self.implied(strict=False)
        for run in filter(None, [*self.open, *self._worker_runs, self.own.run]):
            run._disown()
        for writer in filter(None, self._workers.values()):
            writer.channel.flusher.disown()
        self._workers, self._worker_lock = {}, threading.RLock()
        if self._signals is not None:
            self._signals.close(in_child=True)
        exits.unwatch_sys_exit()
        self.own.run, self.open, self._signals, self.inherited = None, {}, None, inherited


ACTIVE = ActiveRuns()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ACTIVE._after_fork)
    _guard = ForkGuard()
    os.register_at_fork(
        before=_guard.hold, after_in_parent=_guard.release, after_in_child=_guard.release
    )
