"""Notices that a rank has stopped making progress, and records where it is.

It costs a step nothing, since it only looks at what the logging calls leave behind. It sends no
signal. It cannot run while native code holds the GIL: the timer of `faulthandler` could, but that
reads the stacks of running threads too, and so crashes a job that is suspended and continued.
"""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from provtrack._format.events import Stack, Stall, StallEnd
from provtrack._format.phase_names import kind_of
from provtrack._probes.program import distributed
from provtrack._probes.program.stacks import Call, read_stacks
from provtrack._recorder.calls.phases import Phases
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.health.loader_workers import LOADER_WORKERS
from provtrack._recorder.health.pauses import Pauses
from provtrack._unpatched import unpatched

TICK_S = 0.5
_SAMPLE_AFTER_S = 1.0
_MAX_TICK_S = 2.0  # after a longer one the process was suspended, which is no silence
_GROWTH = 3  # a stall is recorded again when it is this many times as long
_MAX_USUAL_STALLS = 20  # past this, only those that are overdue are recorded
_MAX_THREADS = 16


class Watchdog:
    """Watches one rank. Progress is a logged value, a phase, a collective, or one of `signs`."""

    # A sweep's own run rests while its trials work, so any run's progress counts for all.
    _process_progress: ClassVar[object] = None

    def __init__(self, channel: Channel, phases: Phases, *, has_peers: bool) -> None:
        self.signs: list[Callable[[], object]] = [
            channel.flusher.newest_logged,
            lambda: len(phases.finished),
        ]
        self.inferred_phase: Callable[[], str | None] = lambda: None  # by autolog
        self._channel, self._phases, self._has_peers = channel, phases, has_peers
        self._thread: int = unpatched("_thread", "get_ident")()
        self._pauses = Pauses()
        self._signs_seen: list[object] = [sign() for sign in self.signs]
        self._progress_seen = Watchdog._process_progress
        self._n_collectives = self._n_usual_stalls = 0
        self._has_progressed = False
        self._ticked = time.monotonic()
        self._silent_s = 0.0
        self._last_stall: Stall | None = None

    def tick(self) -> None:
        now = time.monotonic()
        self._silent_s += min(now - self._ticked, _MAX_TICK_S)
        self._ticked = now
        if self._sees_progress():
            self._pauses.end(self._silent_s)
            self._silent_s = 0.0
            if self._last_stall is not None:
                self._last_stall = None
                self._channel.flusher.add_event(StallEnd())
        elif self._silent_s >= _SAMPLE_AFTER_S and (self._has_progressed or self._is_in_a_job()):
            self._look()

    def _is_in_a_job(self) -> bool:
        return self._has_peers or distributed.has_peers()

    def _sees_progress(self) -> bool:
        signs = [sign() for sign in self.signs]
        has_moved = any(new != old for new, old in zip(signs, self._signs_seen, strict=False))
        self._signs_seen = signs
        # A daemon thread that is inside torch as Python exits would abort the process.
        if not has_moved and threading.main_thread().is_alive():
            n_collectives, self._n_collectives = (
                self._n_collectives,
                distributed.count_collectives(),
            )
            has_moved = self._n_collectives != n_collectives
        if has_moved:
            self._has_progressed, Watchdog._process_progress = True, object()
        seen, self._progress_seen = self._progress_seen, Watchdog._process_progress
        return seen is not self._progress_seen

    def _look(self) -> None:
        stacks = read_stacks()
        thread = self._thread if self._thread in stacks else threading.main_thread().ident or 0
        training = stacks.pop(thread, [])
        if _is_at_a_prompt(training) or not threading.main_thread().is_alive():
            self._silent_s = 0.0
            return
        self._pauses.add_sample(training)
        if self._is_due(thread):
            self._record(thread, training, stacks)

    def _phases_of(self, thread: int) -> list[str]:
        return self._phases.open_in(thread) or list(filter(None, [self.inferred_phase()]))

    def _is_computing(self, thread: int) -> bool:
        """In an evaluation or a save, any use of the CPU counts, as for a metric such as BLEU."""
        is_apart = any(kind_of(n) in ("evaluation", "checkpoint") for n in self._phases_of(thread))
        return self._pauses.is_computing or (is_apart and self._pauses.is_using_the_cpu)

    def _is_due(self, thread: int) -> bool:
        last, is_overdue = self._last_stall, self._silent_s >= self._pauses.limit_s
        if last is None:
            has_room = self._n_usual_stalls < _MAX_USUAL_STALLS
            return is_overdue or (has_room and self._silent_s >= self._pauses.stall_s)
        has_stopped = last.is_computing and not self._is_computing(thread)
        has_grown = self._silent_s >= _GROWTH * last.silent_s
        has_aged = self._silent_s >= last.silent_s + self._pauses.stall_s
        return is_overdue and (has_grown or not last.is_overdue or (has_stopped and has_aged))

    def _record(self, thread: int, training: list[Call], others: dict[int, list[Call]]) -> None:
        names = {each.ident: each.name for each in threading.enumerate()}
        stacks = [_stack("training", names.get(thread, ""), training)]
        for other, calls in others.items():
            is_ours = any(call.module == "provtrack._recorder.threads" for call in calls)
            name = names.get(other, "")
            if not (is_ours or name.startswith("provtrack-")) and len(stacks) < _MAX_THREADS:
                stacks.append(_stack("thread", name, calls))
        for name, frames in LOADER_WORKERS.read_stacks():
            stacks.append(Stack(owner="loader_worker", name=name, frames=frames))
        self._last_stall = stall = Stall(
            silent_s=self._silent_s,
            usual_s=self._pauses.usual_s,
            is_overdue=self._silent_s >= self._pauses.limit_s,
            is_computing=self._is_computing(thread),
            phase=next(reversed(self._phases_of(thread)), None),
            stacks=stacks,
            collectives=distributed.read_collectives(),
        )
        self._n_usual_stalls += not stall.is_overdue
        self._channel.emit(stall)


def _stack(owner: str, name: str, calls: Sequence[Call]) -> Stack:
    frames: Any = [call.as_fields() for call in calls]
    return Stack(owner=owner, name=name, frames=frames)


def _is_at_a_prompt(stack: Sequence[Call]) -> bool:
    """Tell whether a notebook or an interactive Python is waiting for its next cell or line."""
    if any(call.module.startswith(("ipykernel", "IPython")) for call in stack):
        return not any(call.function == "run_code" for call in stack)
    return hasattr(sys, "ps1") and not any(call.module == "__main__" for call in stack)
