"""Threads for jobs that may hang: one does them all, until a job keeps it from the next."""

import contextlib
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable

from provtrack._recorder.threads import Deadline, Latch, start_thread

Job = Callable[[], None]
_PATIENCE_S = 0.05
_LAST = "The last sample"


class SensorPool:
    """Runs jobs, of which no two with one name overlap, and calls `tick` on a schedule.

    `call`, `finish` and `stop` take no lock, so they are safe in a signal handler. `ask` is for the
    crew's own threads: in a job, in `tick`, or through `call`.
    """

    def __init__(
        self,
        tick: Job,
        interval_s: float | None,
        on_error: Callable[[str, BaseException], None],
    ) -> None:
        self._tick, self._on_error = tick, on_error
        self._interval_s = math.inf if interval_s is None else interval_s
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._owed: dict[str, deque[Job]] = {}
        self._running: dict[str, float] = {}
        self._clean_up: Job | None = None
        self._is_watching = self._is_done = self._is_stopped = False
        self._done = Latch()

    def start(self) -> None:
        """Call it at once, because Python starts no thread after the script has ended."""
        self._hands = [start_thread("sensor", self._work)]
        self._overseer = start_thread("sample", self._oversee)

    @property
    def _is_finishing(self) -> bool:
        return self._clean_up is not None

    def call(self, task: Job) -> None:
        """Have the overseer do something that cannot hang."""
        self._inbox.put(task)

    def ask(self, name: str, job: Job) -> None:
        """Dropped while an earlier job of that name is unfinished, except in the last round."""
        with self._lock:
            if self._is_stopped or (self._is_finishing and not self._owed):
                return  # too late: nobody is left to do it, or the cleaning up has begun
            if name not in self._owed:
                self._owed[name] = deque([job])
                self._enqueue(name)
            elif self._is_finishing:
                self._owed[name].append(job)

    def busy_for(self, seconds: float) -> list[str]:
        now = time.monotonic()
        return [name for name, since in self._running.copy().items() if now - since >= seconds]

    def finish(self, clean_up: Job, timeout_s: float) -> None:
        """Tick a last time. Once every job has returned, however late, clean up and leave."""

        def begin() -> None:
            with self._lock:
                if self._clean_up is None:
                    self._clean_up = clean_up
                    self._owed[_LAST] = deque([self._tick])
                    self._enqueue(_LAST)

        self.call(begin)
        if not self._is_done:
            self._done.wait(timeout_s)

    def stop(self, timeout_s: float) -> None:
        """Threads that are stuck in a job are not waited for. They leave when it returns."""
        self._inbox.put(None)
        deadline = Deadline(timeout_s)
        with contextlib.suppress(RuntimeError):  # stopped by one of its own jobs
            self._overseer.join(deadline.left_s)
            for hand in self._hands if self._is_done else ():
                hand.join(deadline.left_s)

    def _enqueue(self, name: str) -> None:
        self._waiting.put(name)
        if not self._is_watching:
            self.call(lambda: None)

    def _oversee(self) -> None:
        due = -math.inf
        while True:
            if not self._is_finishing and time.monotonic() >= due:
                due = time.monotonic() + self._interval_s
                self._try("Sampling", self._tick)
            self._is_watching = False  # before looking, so that no job slips in unseen
            wait_s = math.inf if self._is_finishing else max(due - time.monotonic(), 0)
            if not self._waiting.empty():
                self._is_watching, wait_s = True, min(wait_s, _PATIENCE_S)
                self._hire_if_stuck()
            with contextlib.suppress(queue.Empty):
                if (task := self._inbox.get(timeout=min(wait_s, 3600))) is None:
                    break
                self._try("Sampling", task)
        with self._lock:
            self._is_stopped = True
        for _ in self._hands:
            self._waiting.put(None)

    def _hire_if_stuck(self) -> None:
        if len(self.busy_for(_PATIENCE_S)) == len(self._hands):
            with contextlib.suppress(RuntimeError):  # no more threads are to be had
                self._hands.append(start_thread("sensor", self._work))

    def _work(self) -> None:
        while (name := self._waiting.get()) is not None:
            jobs, clean_up = self._owed[name], None
            while jobs:
                self._running[name] = time.monotonic()
                self._try(name, jobs[0])
                del self._running[name]
                with self._lock:
                    jobs.popleft()
                    if not jobs:
                        del self._owed[name]
                        clean_up = None if self._owed else self._clean_up
            if clean_up is not None:
                self._try("Closing the sensors", clean_up)
                self._is_done = True
                self._done.open()

    def _try(self, name: str, job: Job) -> None:
        try:
            job()
        except BaseException as error:  # even sys.exit() in a user's probe
            self._on_error(name, error)
