"""Reads values off a GPU without making the host wait for it.

A copy to pinned memory is queued on the tensor's stream, so it sees the value as of the call, and
an event behind it says when it has arrived. Only the thread that queued an event asks about it:
a CUDA call from another thread can break a graph capture.
"""

import contextlib
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.threads import Deadline

# The devices whose copies and events are known to behave like this. Any other is waited for.
_ASYNCHRONOUS = ("cuda", "xpu")


@dataclass(eq=False)
class _PendingCopy:
    events: list[Any]
    on_arrival: Callable[[], object]
    n_values: int


def is_on_device(tensor: Any) -> bool:
    return tensor.device.type in _ASYNCHRONOUS


def cuda_in_use() -> Any:
    """Return `torch.cuda` if the program has started CUDA and is not capturing a graph."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda is not None and cuda.is_initialized() and not _is_capturing() else None


def _is_capturing() -> bool:
    cuda = sys.modules["torch.cuda"]
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


class Devices:
    """Keeps, for each thread, the values that are on their way from a device."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._queues: dict[int, deque[_PendingCopy]] = {}

    @property
    def is_waiting(self) -> bool:
        return any(self._queues.copy().values())

    def fetch(self, tensors: Sequence[Any], on_arrival: Callable[[list[Any]], object]) -> None:
        """Pass the tensors' host copies to `on_arrival`, in a later call of this thread."""
        try:
            if _is_capturing():
                return self._give_up(
                    len(tensors),
                    "it is being captured into a CUDA graph. Log it after each replay instead",
                )
            copies, events = _start_copies(tensors)
        except Exception as error:
            return self._give_up(len(tensors), repr(error))
        return self.after(events, lambda: on_arrival(copies()), len(tensors))

    def after(self, events: list[Any], on_arrival: Callable[[], object], values: int) -> None:
        """Call `on_arrival` once the events are done. If they fail, so many values are lost."""
        self.poll()
        queue = self._queues.setdefault(threading.get_ident(), deque())
        queue.append(_PendingCopy(events, on_arrival, values))

    def poll(self) -> None:
        queue = self._queues.get(threading.get_ident())
        if queue:
            self._collect(queue)

    def wait(self, timeout_s: float, *, give_up: bool = False) -> None:
        """Wait for every thread's values, by polling: a hung device must not hang the host."""
        deadline = Deadline(timeout_s)
        for queue in self._queues.copy().values():
            while self._collect(queue) and queue and deadline.left_s:
                time.sleep(0.0005)
            while give_up and queue:
                self._give_up(queue.popleft().n_values, "the device did not finish in time")

    def _collect(self, queue: deque[_PendingCopy]) -> bool:
        """Record the values that have arrived. Return False if the device may not be asked now."""
        with contextlib.suppress(IndexError, ValueError):  # empty, perhaps through another thread
            while True:
                pending = queue[0]
                try:
                    if _is_capturing():
                        return False
                    if not all(event.query() for event in pending.events):
                        break
                except Exception as error:
                    queue.remove(pending)
                    self._give_up(pending.n_values, repr(error))
                    continue
                queue.remove(pending)
                try:
                    pending.on_arrival()
                except Exception as error:
                    self._give_up(pending.n_values, repr(error))
        return True

    def _give_up(self, values: int, reason: str) -> None:
        self._channel.flusher.count_as_lost(values)
        message = f"A value on the device is not logged: {reason}."
        self._channel.notice(f"device {reason[:20]}", message)


def _start_copies(tensors: Sequence[Any]) -> tuple[Callable[[], list[Any]], list[Any]]:
    """Queue the copies. Return a function that gives them, and the events that say when it can.

    Scalars of one device and type travel together, as one kernel and one copy.
    """
    torch = sys.modules["torch"]
    groups: dict[object, list[int]] = {}
    for index, tensor in enumerate(tensors):
        key = index if tensor.ndim else (tensor.device, tensor.dtype)
        groups.setdefault(key, []).append(index)
    batches = []
    for indices in groups.values():
        members = [tensors[index] for index in indices]
        batch = torch.stack(members) if len(members) > 1 else members[0].unsqueeze(0)
        batches.append(batch.to("cpu", non_blocking=True))
    events = []
    for device in {tensor.device for tensor in tensors}:
        backend = getattr(torch, device.type)
        event = backend.Event()
        event.record(backend.current_stream(device))
        events.append(event)

    def copies() -> list[Any]:
        by_index = {}
        for indices, batch in zip(groups.values(), batches, strict=True):
            for position, index in enumerate(indices):
                by_index[index] = batch[position]
        return [by_index[index] for index in range(len(by_index))]

    return copies, events
