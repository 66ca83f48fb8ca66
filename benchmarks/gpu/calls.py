"""Times each logging call on an idle device, beside the bare torch calls that it needs."""

import statistics
import time
from collections.abc import Iterator

import torch

import provtrack
from benchmarks.gpu.rows import Row
from benchmarks.gpu.training import Step, synchronize

MAX_RATIO = 2.0
CALLS = 200  # fewer than the device's queue holds, so that no call waits for room in it
ROUNDS = 25


def host_us(call: Step, run: provtrack.Run, device: str) -> float:
    synchronize(device)
    run.flush()
    began = time.perf_counter()
    for step in range(CALLS):
        call(step)
    return (time.perf_counter() - began) / CALLS * 1e6


def pairs(run: provtrack.Run, device: str) -> dict[str, tuple[Step, Step]]:
    def host_twin(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=device == "cuda")

    ten = {f"m{n}": torch.rand((), device=device) for n in range(10)}
    one, tensors = {"one": ten["m0"]}, tuple(ten.values())
    ids, losses = torch.arange(32, device=device), torch.rand(32, device=device)
    to_ten, to_one, to_ids, to_losses = map(host_twin, (losses[:10], tensors[0], ids, losses))
    calls: dict[str, tuple[Step, Step]] = {
        "`log`, ten scalars": (
            lambda step: run.log(ten, step),
            lambda _: to_ten.copy_(torch.stack(tensors), non_blocking=True),
        ),
        "`log`, one scalar": (
            lambda step: run.log(one, step),
            lambda _: to_one.copy_(tensors[0], non_blocking=True),
        ),
        "`log_samples`, 32 ids and losses": (
            lambda step: run.log_samples(ids, {"loss": losses}, step),
            lambda _: (to_ids.copy_(ids, True), to_losses.copy_(losses, True)),
        ),
    }
    if device != "cuda":
        return calls

    stream = torch.cuda.current_stream()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
    for event in events:
        event.record(stream)

    def phase(step: int) -> None:
        with run.phase("empty", step=step):
            pass

    def bare_phase(step: int) -> None:
        events[0].record(stream)
        events[1].record(stream)
        if events[3].query():  # an earlier phase is read
            events[2].elapsed_time(events[3])

    def phase_and_its_reading(step: int) -> None:
        phase(step)
        if step == CALLS - 1:  # else the reading, which comes later, would be left out
            run.is_best("read")

    run.define_metric("read", best="min")
    run.log({"read": 0.0})
    return calls | {"A phase": (phase_and_its_reading, bare_phase)}


def measure(run: provtrack.Run, device: str) -> Iterator[Row]:
    for name, (call, bare) in pairs(run, device).items():
        times = [(host_us(call, run, device), host_us(bare, run, device)) for _ in range(ROUNDS)]
        call_us, bare_us = (statistics.median(column) for column in zip(*times, strict=True))
        target = f"{MAX_RATIO:g} times its torch calls, which take {bare_us:.1f} µs"
        yield Row(name, f"{call_us:.1f} µs", target, call_us <= MAX_RATIO * bare_us)
