"""What the recorder asks of torch's CUDA runtime. Only the program's own threads may call it.

While one thread captures a CUDA graph, most CUDA calls from any other would break the capture.
"""

import sys
from typing import Any

# The devices whose copies are known to be queued on a stream. Any other is waited for.
_ASYNCHRONOUS = ("cuda", "xpu")

# Each stream that has been timed, with its device's unused events, by torch's own key for it.
_streams: dict[object, tuple[Any, list[Any]]] = {}
_free_events: dict[int, list[Any]] = {}


class TimingEvent:
    """A CUDA event that has been recorded. It goes back to its pool when nothing refers to it."""

    __slots__ = ("_pool", "event")
    _pool: list[Any]
    event: Any

    def __del__(self) -> None:
        self._pool.append(self.event)


def is_on_device(tensor: Any) -> bool:
    return tensor.device.type in _ASYNCHRONOUS


def is_capturing() -> bool:
    """Return whether the calling thread is capturing a CUDA graph."""
    cuda = sys.modules["torch.cuda"]
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def timing_event() -> TimingEvent | None:
    """Record an event on the current stream, if CUDA is in use and no graph is being captured."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return None
    try:
        # `torch.cuda.current_stream` makes a new object, at twice the cost of recording an event.
        native = sys.modules["torch._C"]
        device = native._cuda_getDevice()
        key = native._cuda_getCurrentStream(device)
        if key not in _streams:
            if not native._cuda_hasPrimaryContext(device):  # such as device 0, on a new thread
                return None
            _streams[key] = cuda.current_stream(), _free_events.setdefault(device, [])
        if cuda.is_current_stream_capturing():
            return None
        stream, pool = _streams[key]
        event = pool.pop() if pool else cuda.Event(enable_timing=True)
        event.record(stream)
    except (RuntimeError, IndexError):  # the program's own calls will report a device in error
        return None
    timing = TimingEvent()
    timing.event, timing._pool = event, pool
    return timing


def device_error() -> str | None:
    """Return the error after which the current device does no more work, if there was one."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return None
    try:
        has_context = torch._C._cuda_hasPrimaryContext(torch._C._cuda_getDevice())
        if has_context and not is_capturing():
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return None
