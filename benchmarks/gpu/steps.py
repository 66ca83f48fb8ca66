"""Times what each way of logging adds to a training step. Blocks of steps take turns."""

import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import provtrack
from benchmarks.autolog import seconds_a_step as seconds_in_process
from benchmarks.gpu.rows import Row
from benchmarks.gpu.training import SIZES, Step, Training

OURS = "ten CUDA scalars, four phases and 32 samples"
TARGETS = {"host-bound": 0.02, "GPT-2 small": 0.001, "tiny": 0.02}
ROUNDS = {"host-bound": 100, "GPT-2 small": 14, "tiny": 3}
AUTOLOG_TARGET = 0.03
_WARM_UP_ROUNDS = 3


def ways(training: Training, run: provtrack.Run, folder: Path) -> dict[str, Step]:
    device = training.device
    nine = {f"m{n}": torch.rand((), device=device) for n in range(9)}
    ids, losses = torch.arange(32, device=device), torch.rand(32, device=device)

    def ours(step: int) -> None:
        loss = training.step(step, lambda name, step: run.phase(name, step=step))
        run.log({"loss": loss, **nine}, step)
        run.log_samples(ids, {"loss": losses}, step)

    def logging(log: Callable[[dict[str, torch.Tensor], int], object]) -> Step:
        return lambda step: log({"loss": training.step(step), **nine}, step)

    def items(values: dict[str, torch.Tensor], step: int) -> None:
        run.log({name: value.item() for name, value in values.items()}, step)

    found = {"nothing, which is the noise": training.step, OURS: ours}
    found |= {"ten CUDA scalars": logging(run.log), "ten `.item()`": logging(items)}
    with contextlib.suppress(ImportError):
        from torch.utils.tensorboard import SummaryWriter

        board = SummaryWriter(os.fspath(folder), max_queue=10**7)
        found["ten scalars to TensorBoard"] = logging(
            lambda values, step: [board.add_scalar(*pair, step) for pair in values.items()]
        )
    return found


def measure(size: str, run: provtrack.Run, folder: Path, device: str) -> Iterator[Row]:
    training = Training(SIZES[size], device)
    steps = ways(training, run, folder)
    for step in steps.values():
        training.time(step)
    bare_s, added_s = [training.time(training.step)], {name: [] for name in steps}
    for _ in range(ROUNDS[size]):
        for name, step in steps.items():
            seconds = training.time(step)
            bare_s.append(training.time(training.step))
            added_s[name].append(seconds - statistics.mean(bare_s[-2:]))
    step_s = statistics.median(bare_s)
    yield Row(f"A step, {size}", f"{step_s * 1e3:.2f} ms")
    for name, differences in added_s.items():
        target = TARGETS[size] if name == OURS else None
        yield _gain(f"It gains by {name}", statistics.median(differences), step_s, target)


def measure_autolog(size: str, folder: Path, device: str) -> Iterator[Row]:
    """Run one loop in two processes, one of them under `provtrack run`, which take turns."""
    command = [sys.executable, "-m", "benchmarks.gpu.training", size, device]
    run = [sys.executable, "-m", "provtrack", "run", "--store", os.fspath(folder), "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    n_rounds = _WARM_UP_ROUNDS + ROUNDS[size]
    with (
        subprocess.Popen(command, **pipes) as plain,
        subprocess.Popen([*run, *command], **pipes) as tracked,
    ):
        pairs = [(seconds_in_process(plain), seconds_in_process(tracked)) for _ in range(n_rounds)]
    n_losses = provtrack.open_store(folder).run("latest").metrics("loss").num_rows
    if n_losses != n_rounds * SIZES[size].block:
        raise RuntimeError(f"Only {n_losses} losses were recorded.")
    step_s = statistics.median(first for first, _ in pairs[_WARM_UP_ROUNDS:])
    added_s = statistics.median(second - first for first, second in pairs[_WARM_UP_ROUNDS:])
    yield _gain("It gains by `provtrack run`", added_s, step_s, AUTOLOG_TARGET)


def _gain(measure: str, added_s: float, step_s: float, target: float | None) -> Row:
    value = f"{added_s * 1e6:.0f} µs, {added_s / step_s:.2%}"
    if target is None:
        return Row(measure, value)
    return Row(measure, value, f"{target:.1%}", added_s / step_s < target)
