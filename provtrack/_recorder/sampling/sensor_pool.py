"""A thread pool for jobs that may hang. It has one worker, and grows when all are stuck."""

import contextlib
import math
import queue
import time
from collections import deque
from collections.abc import Callable

from provtrack._recorder.threads import Deadline, Latch, start_thread
from provtrack._unpatched import SimpleQueue, new_lock

Job = Callable[[], None]
_STUCK_S = 0.05
_LAST_SAMPLE = "The last sample"


class SensorPool:
    """Runs jobs, of which no two with one name overlap, and calls `tick` on a schedule.

    `call`, `finish` and `stop` take no lock, so they are safe in a signal handler. `submit` is for
    the pool's own threads: in a job, in `tick`, or through `call`.
    """

    def __init__(
        self, tick: Job, interval_s: float | None, on_error: Callable[[str, BaseException], None]
    ) -> None:
        self._tick, self._on_error = tick, on_error
        self._interval_s = math.inf if interval_s is None else interval_s
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()
        self._waiting: SimpleQueue[str | None] = SimpleQueue()
        self._lock = new_lock()
        self._jobs: dict[str, deque[Job]] = {}  # those that are waiting or running, by name
        self._running: dict[str, float] = {}  # since when
        self._clean_up: Job | None = None
        self._is_polling = self._is_done = self._is_stopped = False
        self._done = Latch()

    def start(self) -> None:
        """Start the threads. Call it at once: Python starts none after the script has ended."""
        self._workers = [start_thread("sensor", self._work)]
        self._scheduler = start_thread("sample", self._schedule)

    @property
    def _is_finishing(self) -> bool:
        return self._clean_up is not None

    def call(self, task: Job) -> None:
        """Have the scheduler do something that cannot hang."""
        self._inbox.put(task)

    def submit(self, name: str, job: Job) -> None:
        """Queue a job. It is dropped while one of that name is unfinished, except at the end."""
        with self._lock:
            if self._is_stopped or (self._is_finishing and not self._jobs):
                return  # too late: nobody is left to do it, or the cleaning up has begun
            if name not in self._jobs:
                self._jobs[name] = deque([job])
                self._enqueue(name)
            elif self._is_finishing:
                self._jobs[name].append(job)

    def running_for(self, seconds: float) -> list[str]:
        now = time.monotonic()
        return [name for name, since in self._running.copy().items() if now - since >= seconds]

    def finish(self, clean_up: Job, timeout_s: float) -> None:
        """Tick a last time. Once every job has returned, however late, clean up and leave."""

        def begin() -> None:
            with self._lock:
                if self._clean_up is None:
                    self._clean_up = clean_up
                    self._jobs[_LAST_SAMPLE] = deque([self._tick])
                    self._enqueue(_LAST_SAMPLE)

        self.call(begin)
        if not self._is_done:
            self._done.wait(timeout_s)

    def stop(self, timeout_s: float) -> None:
        """Stop the threads. One that is stuck in a job is not waited for: it leaves afterwards."""
        self._inbox.put(None)
        deadline = Deadline(timeout_s)
        with contextlib.suppress(RuntimeError):  # stopped by one of its own jobs
            self._scheduler.join(deadline.left_s)
            if self._is_done:
                for worker in self._workers:
                    worker.join(deadline.left_s)

    def _enqueue(self, name: str) -> None:
        self._waiting.put(name)
        if not self._is_polling:
            self.call(lambda: None)  # wakes the scheduler

    def _schedule(self) -> None:
        due = -math.inf
        while True:
            if not self._is_finishing and time.monotonic() >= due:
                due = time.monotonic() + self._interval_s
                self._run("Sampling", self._tick)
            self._is_polling = False  # before looking, so that no job slips in unseen
            wait_s = math.inf if self._is_finishing else max(due - time.monotonic(), 0)
            if not self._waiting.empty():
                self._is_polling, wait_s = True, min(wait_s, _STUCK_S)
                self._add_worker_if_stuck()
            with contextlib.suppress(queue.Empty):
                task = self._inbox.get(timeout=min(wait_s, 3600))
                if task is None:
                    break
                self._run("Sampling", task)
        with self._lock:
            self._is_stopped = True
        for _ in self._workers:
            self._waiting.put(None)

    def _add_worker_if_stuck(self) -> None:
        if len(self.running_for(_STUCK_S)) == len(self._workers):
            with contextlib.suppress(RuntimeError):  # no more threads are to be had
                self._workers.append(start_thread("sensor", self._work))

    def _work(self) -> None:
        for name in iter(self._waiting.get, None):
            jobs, clean_up = self._jobs[name], None
            while jobs:
                self._running[name] = time.monotonic()
                self._run(name, jobs[0])
                del self._running[name]
                with self._lock:
                    jobs.popleft()
                    if not jobs:
                        del self._jobs[name]
                        clean_up = None if self._jobs else self._clean_up
            if clean_up is not None:
                self._run("Closing the sensors", clean_up)
                self._is_done = True
                self._done.open()

    def _run(self, name: str, job: Job) -> None:
        try:
            job()
        except BaseException as error:  # even sys.exit() in a user's probe
            self._on_error(name, error)
