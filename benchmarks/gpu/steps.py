"""Times what each way of logging adds to a training step. Blocks of steps take turns."""

import contextlib
import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import provtrack
from benchmarks.autolog import seconds_a_step as seconds_in_process
from benchmarks.gpu.rows import Row
from benchmarks.gpu.training import SIZES, Step, Training

OURS = "ten CUDA scalars, four phases and 32 samples"
TARGETS = {"host-bound": 0.02, "GPT-2 small": 0.001, "tiny": 0.02}
# Each comparison goes on for this long, so that a slow card takes no longer than a fast one.
BUDGETS_S = {"host-bound": 25.0, "GPT-2 small": 50.0, "tiny": 1.0}
NOISE = "nothing, which is the noise"
AUTOLOG_TARGET = 0.03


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

    found = {NOISE: training.step, OURS: ours}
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
    for _ in _rounds(BUDGETS_S[size]):
        for name, step in steps.items():
            seconds = training.time(step)
            bare_s.append(training.time(training.step))
            added_s[name].append(seconds - statistics.mean(bare_s[-2:]))
    step_s = statistics.median(bare_s)
    yield Row(f"A step, {size}", f"{step_s * 1e3:.2f} ms")
    for name, differences in added_s.items():
        target = TARGETS[size] if name == OURS else 0
        yield _gain(f"It gains by {name}", differences, step_s, target)


def measure_autolog(size: str, folder: Path, device: str) -> Iterator[Row]:
    """Run one loop in two processes, one of them under `provtrack run`, which take turns."""
    command = [sys.executable, "-m", "benchmarks.gpu.training", size, device]
    run = [sys.executable, "-m", "provtrack", "run", "--store", os.fspath(folder), "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    gc.collect()
    torch.cuda.empty_cache()  # the card has to hold two more copies of the model
    with (
        subprocess.Popen(command, **pipes) as plain,
        subprocess.Popen([*run, *command], **pipes) as tracked,
    ):
        for process in (plain, tracked):
            seconds_in_process(process)
        rounds = _rounds(BUDGETS_S[size] / 3)
        pairs = [(seconds_in_process(plain), seconds_in_process(tracked)) for _ in rounds]
    n_losses = provtrack.open_store(folder).run("latest").metrics("loss").num_rows
    if n_losses != (1 + len(pairs)) * SIZES[size].block:
        raise RuntimeError(f"Only {n_losses} losses were recorded.")
    step_s = statistics.median(first for first, _ in pairs)
    differences = [second - first for first, second in pairs]
    yield _gain("It gains by `provtrack run`", differences, step_s, AUTOLOG_TARGET)


def _rounds(budget_s: float) -> Iterator[None]:
    """Yield twice, and then until the time is used up."""
    until_s = time.monotonic() + budget_s
    yield from (None, None)
    while time.monotonic() < until_s:
        yield None


def _gain(measure: str, differences_s: list[float], step_s: float, target: float) -> Row:
    """Give the median with about twice its standard error. Within that, there is no verdict."""
    added_s = statistics.median(differences_s)
    deviation_s = statistics.median(abs(each - added_s) for each in differences_s)
    error_s = 3.7 * deviation_s / len(differences_s) ** 0.5
    value = f"{added_s * 1e6:.0f} ± {error_s * 1e6:.0f} µs, {added_s / step_s:.2%}"
    if not target:
        return Row(measure, value)
    if abs(added_s - target * step_s) < error_s:
        return Row(measure, value, f"{target:.1%}: too close to tell")
    return Row(measure, value, f"{target:.1%}", added_s / step_s < target)
