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

from provtrack._recorder.threads import Deadline

# Those whose copies and events are known to behave like this. Any other device is waited for.
_ASYNCHRONOUS = ("cuda", "xpu")


@dataclass(eq=False)
class _Pending:
    events: list[Any]
    arrived: Callable[[], object]
    values: int


def is_on_device(tensor: Any) -> bool:
    return tensor.device.type in _ASYNCHRONOUS


def cuda_in_use() -> Any:
    """`torch.cuda`, if the program has started CUDA and is not capturing a graph."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda is not None and cuda.is_initialized() and not _is_capturing() else None


def _is_capturing() -> bool:
    cuda = sys.modules["torch.cuda"]
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


class Devices:
    def __init__(self, notice: Callable[[str, str], None], lose: Callable[[int], None]) -> None:
        self._notice, self._lose = notice, lose
        self._queues: dict[int, deque[_Pending]] = {}

    @property
    def is_waiting(self) -> bool:
        return any(self._queues.copy().values())

    def fetch(self, tensors: Sequence[Any], arrived: Callable[[list[Any]], object]) -> None:
        """Pass the tensors' host copies to `arrived`, in a later call of this thread."""
        try:
            if _is_capturing():
                return self._give_up(
                    len(tensors),
                    "it is being captured into a CUDA graph. Log it after each replay instead",
                )
            copies, events = _start_copies(tensors)
        except Exception as error:
            return self._give_up(len(tensors), repr(error))
        return self.after(events, lambda: arrived(copies()), len(tensors))

    def after(self, events: list[Any], arrived: Callable[[], object], values: int) -> None:
        self.poll()
        queue = self._queues.setdefault(threading.get_ident(), deque())
        queue.append(_Pending(events, arrived, values))

    def poll(self) -> None:
        if queue := self._queues.get(threading.get_ident()):
            self._take_arrived(queue)

    def wait(self, timeout_s: float, *, give_up: bool = False) -> None:
        """For every thread's values. It polls, since a device that hangs must not hang the host."""
        deadline = Deadline(timeout_s)
        for queue in self._queues.copy().values():
            while queue and self._take_arrived(queue) and queue and deadline.left_s:
                time.sleep(0.0005)
            while give_up and queue:
                self._give_up(queue.popleft().values, "the device did not finish in time")

    def _take_arrived(self, queue: deque[_Pending]) -> bool:
        """Returns False if the device may not be asked now."""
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
                    self._give_up(pending.values, repr(error))
                    continue
                queue.remove(pending)
                try:
                    pending.arrived()
                except Exception as error:
                    self._give_up(pending.values, repr(error))
        return True

    def _give_up(self, values: int, reason: str) -> None:
        self._lose(values)
        self._notice(f"device {reason[:20]}", f"A value on the device is not logged: {reason}.")


def _start_copies(tensors: Sequence[Any]) -> tuple[Callable[[], list[Any]], list[Any]]:
    """Scalars of one device and type travel together, as one kernel and one copy."""
    torch = sys.modules["torch"]
    groups: dict[object, list[int]] = {}
    for index, tensor in enumerate(tensors):
        groups.setdefault(index if tensor.ndim else (tensor.device, tensor.dtype), []).append(index)
    batches = []
    for indices in groups.values():
        members = [tensors[index] for index in indices]
        batch = torch.stack(members) if len(members) > 1 else members[0].unsqueeze(0)
        batches.append(batch.to("cpu", non_blocking=True))
    events = []
    for device in {tensor.device for tensor in tensors}:
        backend = getattr(torch, device.type)
        events.append(event := backend.Event())
        event.record(backend.current_stream(device))

    def copies() -> list[Any]:
        pairs = zip(groups.values(), batches, strict=True)
        by_index = {i: batch[n] for indices, batch in pairs for n, i in enumerate(indices)}
        return [by_index[index] for index in range(len(by_index))]

    return copies, events
