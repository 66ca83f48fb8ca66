"""What a call with a device's tensors costs the host: `python -m benchmarks.tensors`.

It needs no GPU. The tensors are on the CPU but say that they are not, so the call takes its path
for a device. The time of the bare stack and copy is measured in turn with it, and taken off.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

import provtrack

TARGET_US = 15.0
TEN_SCALARS = "log, ten scalars"
CALLS = 1000
ROUNDS = 31


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cpu, device = False, torch.device("cuda:0")

    def detach(self) -> "OnDevice":
        return self


def cases(run: provtrack.Run) -> dict[str, tuple[Callable[[int], Any], Callable[[int], Any]]]:
    """Return each call, with the torch calls that are in it."""
    ten = {f"m{n}": torch.rand(()).as_subclass(OnDevice) for n in range(10)}
    one, tensors = {"one": ten["m0"]}, tuple(ten.values())
    ids, losses = torch.arange(32).as_subclass(OnDevice), torch.rand(32).as_subclass(OnDevice)
    floats, boxed = dict.fromkeys(ten, 0.5), {"boxed": torch.rand(1).as_subclass(OnDevice)}
    to_ten, to_one, to_boxed = torch.empty(10), torch.empty(()), torch.empty(1)
    to_ids, to_losses = torch.arange(32), torch.empty(32)
    return {
        "log, ten floats": (lambda step: run.log(floats, step), lambda _: None),
        TEN_SCALARS: (
            lambda step: run.log(ten, step),
            lambda _: to_ten.copy_(torch.stack(tensors), True),
        ),
        "log, one scalar": (
            lambda step: run.log(one, step),
            lambda _: to_one.copy_(tensors[0], True),
        ),
        "log, one tensor of shape (1,)": (
            lambda step: run.log(boxed, step),
            lambda _: to_boxed.copy_(boxed["boxed"], True),
        ),
        "log_samples, 32 ids and losses": (
            lambda step: run.log_samples(ids, {"loss": losses}, step),
            lambda _: (to_ids.copy_(ids, True), to_losses.copy_(losses, True)),
        ),
    }


def cpu_us(call: Callable[[int], Any], run: provtrack.Run) -> tuple[float, float]:
    """Return the CPU time of a call on its own thread, and with the others' until it is written."""
    process_s, thread_s = time.process_time(), time.thread_time()
    for step in range(CALLS):
        call(step)
    thread_s = time.thread_time() - thread_s
    run.flush()
    return thread_s / CALLS * 1e6, (time.process_time() - process_s) / CALLS * 1e6


def main() -> int:
    torch.set_num_threads(1)
    real_empty, results = torch.empty, {}
    unpinned = mock.patch("torch.empty", lambda *a, pin_memory=False, **k: real_empty(*a, **k))
    with tempfile.TemporaryDirectory() as store, unpinned:
        with provtrack.start_run(store=store, system_interval=None) as run:
            for name, (call, bare) in cases(run).items():
                pairs = [(cpu_us(call, run), cpu_us(bare, run)) for _ in range(ROUNDS)]
                own, whole = (statistics.median(a[n] - b[n] for a, b in pairs) for n in (0, 1))
                results[name] = own
                print(f"{name:32}{own:6.1f} µs at the call,{whole:6.1f} µs until it is on disk")
        view, n_calls = provtrack.open_store(store).run(run.id), CALLS * ROUNDS
        counts = view.metrics().num_rows, view.arrays().num_rows, view.samples().num_rows
        if counts != (21 * n_calls, n_calls, 32 * n_calls):
            raise RuntimeError(f"Not all that was logged was read back: {counts}")
    print(f"The target for ten scalars is {TARGET_US:.0f} µs at the call.")
    return int(results[TEN_SCALARS] > TARGET_US)


if __name__ == "__main__":
    sys.exit(main())
