"""A stand-in for CUDA: work is done only when the test lets the device catch up."""

import contextlib
import threading
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

WAITS = {"item", "tolist", "numpy", "cpu", "nonzero"}
WAITS |= {"__bool__", "__float__", "__int__", "__index__"}


class Gpu:
    """`calls` lists each call that would reach CUDA, and `callers` the threads that made any."""

    def __init__(self, monkeypatch):
        self.streams, self.stream = {}, 0
        self.clock_ms, self.is_capturing, self.error = 0, False, None
        self.calls, self.callers = [], set()
        gpu = self

        class Event:
            def __init__(self, enable_timing=False):
                gpu.note("new event")

            def record(self, stream):
                self.at_ms = None
                gpu.queue("record", lambda: setattr(self, "at_ms", gpu.clock_ms))

            def query(self):
                gpu.note("query")
                return self.at_ms is not None

            def elapsed_time(self, end):
                gpu.note("elapsed_time")
                return end.at_ms - self.at_ms

        class Tensor(torch.Tensor):
            is_cpu, is_cuda, device = False, True, torch.device("cuda:0")

            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                name = function.__name__
                assert name not in WAITS, f"{name} waits for the device"
                assert not (name == "to" and args[1] == "cpu"), "torch would pin and free memory"
                if name == "copy_" and type(args[0]) is torch.Tensor:
                    assert args[2:] == (True,), "the copy waits for the device"
                    return gpu.transfer(*args[:2])
                if name == "to" and args[1] == cls.device:
                    return args[0]
                if name == "stack":
                    gpu.note("stack")
                return super().__torch_function__(function, types, args, kwargs)

        def empty(*args, pin_memory=False, real=torch.empty, **kwargs):
            if pin_memory:
                self.note("pin")
            return real(*args, **kwargs)

        self.tensor = lambda values: tree_map_only(
            torch.Tensor, lambda t: t.as_subclass(Tensor), torch.as_tensor(values)
        )
        arange, stream = torch.arange, SimpleNamespace(query=lambda: self.note("query"))
        monkeypatch.setattr(torch, "arange", lambda *a, device=None, **k: arange(*a, **k))
        monkeypatch.setattr(torch, "empty", empty)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: stream)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", self._is_this_capturing)
        native = {
            "_cuda_getDevice": lambda: 0,
            "_cuda_getCurrentStream": lambda device: (self.stream, device, 1),
            "_cuda_hasPrimaryContext": lambda device: True,
        }
        for name, function in native.items():
            monkeypatch.setattr(torch._C, name, function, raising=False)
        for name in ("_streams", "_free_events"):  # they would hold another test's events
            monkeypatch.setattr(f"provtrack._recorder.calls.cuda.{name}", {})

    def _is_this_capturing(self):
        if self.error:
            raise RuntimeError(self.error)
        return self.is_capturing and threading.current_thread() is threading.main_thread()

    def note(self, call):
        is_harmless = call in ("record", "new event") and not self._is_this_capturing()
        assert is_harmless or not self.is_capturing, f"{call} would break the capture"
        self.calls.append(call)
        self.callers.add(threading.current_thread())
        if self.error:
            raise RuntimeError(self.error)

    def queue(self, call, work):
        self.note(call)
        self.streams.setdefault(self.stream, []).append(work)

    def transfer(self, host, source):
        if torch.is_grad_enabled():
            assert not source.requires_grad, "the copy would join the autograd graph"
        value = plain(source).expand(host.shape).clone()
        assert value.dtype == host.dtype
        assert not source.is_neg(), "torch would negate the host's memory at once"
        self.queue("transfer", lambda: host.copy_(value))
        return host

    def work(self, milliseconds):
        self.queue("kernel", lambda: setattr(self, "clock_ms", self.clock_ms + milliseconds))

    @torch.inference_mode()
    def catch_up(self, *streams):
        for stream in streams or list(self.streams):
            while self.streams.get(stream):
                self.streams[stream].pop(0)()

    @contextlib.contextmanager
    def capturing(self):
        self.is_capturing = True
        yield
        self.is_capturing = False


def plain(tensor):
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.as_subclass(torch.Tensor).detach()


class _Capture(TorchDispatchMode):
    """Lists the operations, and afterwards undoes their changes, since a capture runs nothing."""

    def __init__(self):
        super().__init__()
        self.operations, self.changed = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert "_local_scalar_dense" not in str(function), "a capture cannot read a value"
        kwargs = kwargs or {}
        if function._schema.is_mutable:
            tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
            self.changed += [(tensor, tensor.clone()) for tensor in tensors]
        result = function(*args, **kwargs)
        self.operations.append((function, args, kwargs, result))
        return result


def simulate_graphs():
    """Give `torch.cuda.CUDAGraph` of a CPU build a base that replays operations on the CPU."""

    def capture_begin(self, **_):
        self.capture = _Capture().__enter__()

    @torch.no_grad()
    def capture_end(self):
        self.capture.__exit__(None, None, None)
        for tensor, before in reversed(self.capture.changed):
            tensor.copy_(before)

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, old in self.capture.operations:
            new = function(*args, **kwargs)
            if not (function.is_view or function._schema.is_mutable):
                for kept, fresh in zip(tree_leaves(old), tree_leaves(new), strict=True):
                    if torch.is_tensor(kept):
                        kept.copy_(fresh)

    base = torch._C._CUDAGraph
    base.__new__, base.__init__ = lambda cls, *_: object.__new__(cls), lambda self: None
    base.capture_begin, base.capture_end, base.replay = capture_begin, capture_end, replay
