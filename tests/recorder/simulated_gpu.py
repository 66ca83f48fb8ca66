"""A stand-in for a CUDA stream: copies arrive only when the test lets the device catch up."""

import contextlib
import threading

import torch
from torch.utils._pytree import tree_map_only

WAITS = {
    "item",
    "tolist",
    "numpy",
    "cpu",
    "nonzero",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
}


class Gpu:
    def __init__(self, monkeypatch):
        self.queued, self.clock_ms, self.is_capturing, self.asked_by = [], 0, False, set()
        gpu = self

        class Event:
            def __init__(self, enable_timing=False):
                self.at_ms = None

            def record(self, stream=None):
                assert not gpu.is_capturing
                gpu.queued.append(lambda: setattr(self, "at_ms", gpu.clock_ms))

            def query(self):
                assert not gpu.is_capturing
                gpu.asked_by.add(threading.current_thread())
                return self.at_ms is not None

            def elapsed_time(self, end):
                return end.at_ms - self.at_ms

        class Tensor(torch.Tensor):
            is_cpu, is_cuda, device = False, True, torch.device("cuda:0")

            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                name = function.__name__
                assert name not in WAITS, f"{name} waits for the device"
                if name == "to" and args[1] == "cpu":
                    assert kwargs == {"non_blocking": True}
                    with torch._C.DisableTorchFunctionSubclass():
                        value = args[0].as_subclass(torch.Tensor).clone()
                    host = torch.full_like(value, 111)
                    gpu.queued.append(lambda: host.copy_(value))
                    return host
                if name == "to" and args[1] == cls.device:
                    return args[0]
                return super().__torch_function__(function, types, args, kwargs)

        self.tensor = lambda values: tree_map_only(
            torch.Tensor, lambda t: t.as_subclass(Tensor), torch.as_tensor(values)
        )
        arange = torch.arange
        monkeypatch.setattr(torch, "arange", lambda *a, device=None, **k: arange(*a, **k))
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: None)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: gpu.is_capturing)

    def work(self, milliseconds):
        self.queued.append(lambda: setattr(self, "clock_ms", self.clock_ms + milliseconds))

    def catch_up(self):
        while self.queued:
            self.queued.pop(0)()

    @contextlib.contextmanager
    def capturing(self):
        self.is_capturing = True
        yield
        self.is_capturing = False
