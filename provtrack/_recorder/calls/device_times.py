"""Completes the records of phases with the time that a GPU took, once its events have passed.

Reading an event is a CUDA call, so the program's own calls do that, now and then. It would break a
graph that another thread is capturing, so once the main thread has read one, no other thread does.
"""

import contextlib
import threading
from collections import deque
from math import nan
from time import monotonic
from typing import Any

from provtrack._format import layouts
from provtrack._recorder.calls import cuda
from provtrack._recorder.calls.cuda import TimingEvent
from provtrack._recorder.disk.channel import Channel

# Once nothing has been logged for this long, as in a hang, phases are recorded with no device time.
MAX_WAIT_S = 30.0
_POLL_S = 0.01
_pack = layouts.PHASE_RECORD.pack


class DeviceTimes:
    """Any thread may take the oldest phase, and `deque.popleft` gives it to only one of them."""

    def __init__(self, channel: Channel) -> None:
        self._put = channel.flusher.buffer.put
        # Since when it waits, its layout, its other fields, and its two events.
        self.waiting: deque[tuple[float, bytes, tuple[Any, ...], TimingEvent, TimingEvent]]
        self.waiting = deque()
        self._next_poll_s = 0.0
        self._has_main_polled = False
        self._flusher, self._n_written, self._written_at_s = channel.flusher, 0, 0.0

    def add(
        self, layout: bytes, fields: tuple[Any, ...], start: TimingEvent, end: TimingEvent
    ) -> None:
        now_s = monotonic()
        if now_s >= self._next_poll_s:
            self.poll()
        self.waiting.append((now_s, layout, fields, start, end))

    def poll(self, *, now: bool = False) -> bool:
        """Record the phases that the device has timed. Return whether none is worth a wait."""
        if not (now or monotonic() >= self._next_poll_s):
            return not self.waiting
        is_main = threading.current_thread() is threading.main_thread()
        self._has_main_polled |= is_main and not now
        if not self.waiting or (self._has_main_polled and not is_main and not now):
            return not self.waiting
        self._next_poll_s = monotonic() + _POLL_S
        try:
            return cuda.is_capturing() or self._record_passed()
        except RuntimeError:  # the device has failed
            self.give_up()
            return True

    def give_up(self) -> None:
        """Record every waiting phase with only the host's time. It makes no CUDA call."""
        self._give_up_until(monotonic())

    def give_up_on_old(self) -> None:
        now_s = monotonic()
        if self._n_written != self._flusher.written_values:
            self._n_written, self._written_at_s = self._flusher.written_values, now_s
        if self.waiting and now_s - self._written_at_s > MAX_WAIT_S:
            self._give_up_until(now_s - MAX_WAIT_S)

    def _record_passed(self) -> bool:
        waiting = self.waiting
        with contextlib.suppress(IndexError):  # there is none left
            while waiting[0][4].event.query():
                _, layout, fields, start, end = waiting.popleft()
                try:
                    device_s = start.event.elapsed_time(end.event) / 1000
                except RuntimeError:  # the phase changed its device or its stream
                    device_s = nan
                self._put(layout, _pack(*fields, device_s))
        return not waiting

    def _give_up_until(self, limit_s: float) -> None:
        with contextlib.suppress(IndexError):
            while self.waiting[0][0] <= limit_s:
                _, layout, fields, _, _ = self.waiting.popleft()
                self._put(layout, _pack(*fields, nan))
