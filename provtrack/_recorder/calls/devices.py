"""Brings values from a GPU without making the host wait for it.

A call queues a copy to pinned memory on the current stream, so it gets the value as of the call.
The flusher's thread then records what has arrived, whatever the calling thread is doing by then.
It can tell from the memory alone (see `pinned`), and so makes no CUDA call.
"""

import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from provtrack._recorder.calls import cuda
from provtrack._recorder.calls.device_times import DeviceTimes
from provtrack._recorder.calls.pinned import Slot, Staged, pool_for
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.threads import Deadline
from provtrack._unpatched import RLock

_MAX_UNCOLLECTED = 2048  # past this the caller records them itself, as when the disk has stalled
_LARGE_ELEMENTS = 100_000
_POLL_S = 0.0002
_POLLS_BETWEEN_CHECKS = 200


class Receiver(Protocol):
    """Records the values of one kind of call."""

    @property
    def n_values(self) -> int: ...

    def receive(self, call: Any, columns: list[tuple[Any, ...]]) -> None:
        """Take what the caller kept of one call, and the elements of each of its slots."""


class _Fetch:
    """Receives tensors of any size. They have arrived once a number that follows them has."""

    def __init__(self, on_arrival: Callable[[list[Any]], object], n_values: int) -> None:
        self._on_arrival, self.n_values = on_arrival, n_values

    def receive(self, call: list[Staged], columns: list[tuple[Any, ...]]) -> None:
        try:
            self._on_arrival([copy.tensor for copy in call])
        finally:
            for copy in call:
                copy.release()


class Devices:
    """Keeps one writer's values and times that are on their way from a device."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.times = DeviceTimes(channel)
        self._pending: deque[tuple[Sequence[Slot], Receiver, Any]] = deque()
        self._collect_at = _MAX_UNCOLLECTED
        self._lock = RLock()
        self._is_collecting = False
        channel.flusher.before_write += [self.collect, self.times.give_up_on_old]

    def expect(self, slots: Sequence[Slot], receiver: Receiver, call: Any) -> None:
        """Pass `call` and the slots' elements to the receiver once they have all arrived."""
        pending = self._pending
        pending.append((slots, receiver, call))
        if len(pending) > self._collect_at:
            self.collect()
            self._collect_at = max(_MAX_UNCOLLECTED, 2 * len(pending))
        if self.times.waiting:
            self.times.poll()

    def may_send(self, n_values: int) -> bool:
        """Return whether a copy may be queued now. If not, the values are counted as lost."""
        if not cuda.is_capturing():
            return True
        reason = "it is being captured into a CUDA graph. Log it after each replay instead"
        self.give_up(n_values, reason)
        return False

    def fetch(self, tensors: Sequence[Any], on_arrival: Callable[[list[Any]], object]) -> None:
        """Pass host copies of detached tensors, of any size, to `on_arrival`, which keeps none."""
        try:
            if not self.may_send(len(tensors)):
                return
            if sum(tensor.numel() for tensor in tensors) > _LARGE_ELEMENTS:
                self.collect()  # so that a burst of images uses the same memory again
            copies = [Staged(tensor) for tensor in tensors]
            int64 = sys.modules["torch"].int64
            pool = pool_for(int64, ())
            assert pool is not None
            one_of_each_device = {tensor.device: tensor for tensor in tensors}.values()
            slots = [pool.send(tensor.new_zeros((), dtype=int64)) for tensor in one_of_each_device]
        except Exception as error:
            self.give_up(len(tensors), repr(error))
            return
        self.expect(slots, _Fetch(on_arrival, len(tensors)), copies)

    def discard(self, slots: Sequence[Slot]) -> None:
        """Free the slots of a call that failed halfway, once their copies have arrived."""
        if slots:
            self._pending.append((slots, _Fetch(lambda _: None, 0), []))

    def collect(self) -> bool:
        """Record what has arrived, and return whether that was all. It makes no CUDA call."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if self._is_collecting:  # a signal handler has interrupted this very call
                return True
            self._collect()
            return not self._pending
        finally:
            self._lock.release()

    def wait(self, timeout_s: float, *, give_up: bool = False) -> None:
        """Wait for every thread's values, by polling: a hung device must not hang the host."""
        deadline, error, n_polls = Deadline(timeout_s), None, 0
        while not (self.collect() & self.times.poll(now=True)) and deadline.left_s and not error:
            time.sleep(_POLL_S)
            n_polls += 1
            if n_polls % _POLLS_BETWEEN_CHECKS == 0:
                error = cuda.device_error()
        if error or give_up:
            self.times.give_up()
            self._give_up_on_pending(error or "the device did not finish in time")

    def give_up(self, n_values: int, reason: str) -> None:
        if not n_values:
            return
        self._channel.flusher.count_as_lost(n_values)
        message = f"A value on the device is not logged: {reason}."
        self._channel.notice(f"device {reason[:20]}", message)

    def _collect(self) -> None:
        pending, late = self._pending, []
        try:
            self._is_collecting = True
            for _ in range(len(pending)):  # all of them, since one stream may be behind another
                slots, receiver, call = entry = pending.popleft()
                if not all([slot.pool.has_arrived(slot) for slot in slots]):  # noqa: C419
                    late.append(entry)
                    continue
                try:
                    receiver.receive(call, [slot.pool.take_values(slot) for slot in slots])
                except Exception as error:
                    self.give_up(receiver.n_values, repr(error))
        finally:
            pending.extendleft(reversed(late))
            self._is_collecting = False

    def _give_up_on_pending(self, reason: str) -> None:
        """Their slots are never used again, since the device may yet write to them."""
        if self._lock.acquire(timeout=1.0):
            try:
                while self._pending and not self._is_collecting:
                    self.give_up(self._pending.popleft()[1].n_values, reason)
            finally:
                self._lock.release()
