"""How much provtrack slows a training step: `python -m benchmarks.step [--device idle]`.

Short blocks of steps take turns with and without logging, so that drift in the machine cancels.
The run's threads work during both, so their CPU time is given apart: it is the most that they can
cost, if the loop waits for all of it.
"""

import argparse
import hashlib
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable

import torch

import provtrack

STEP_S = 0.005
TARGET = 0.01
BLOCK = 4
WARM_UP_STEPS = 200
PHASES = ("data", "forward", "backward", "optimiser")
NAMES = [f"value{n}" for n in range(10)]


class Training:
    """A two-layer network, as wide as it takes for a step to last `STEP_S`."""

    def __init__(self) -> None:
        width = 256
        for _ in range(5):
            layers = torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
            self.model = torch.nn.Sequential(*layers)
            self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1e-3)
            self.inputs = torch.randn(1024, width)
            self.labels = torch.randint(10, (1024,))
            self.seconds_a_step(self.bare, 20)
            seconds = min(self.seconds_a_step(self.bare, 20) for _ in range(3))
            width = int(width * min((STEP_S / seconds) ** 0.5, 4)) // 16 * 16

    def bare(self, step: int) -> None:
        ids = torch.randint(1024, (32,))
        x, y = self.inputs[ids], self.labels[ids]
        loss = torch.nn.functional.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()

    def logged(self, run: provtrack.Run) -> Callable[[int], None]:
        def one_step(step: int) -> None:
            with run.phase("data", step=step):
                ids = torch.randint(1024, (32,))
                x, y = self.inputs[ids], self.labels[ids]
            with run.phase("forward", step=step):
                loss = torch.nn.functional.cross_entropy(self.model(x), y)
            with run.phase("backward", step=step):
                loss.backward()
            with run.phase("optimiser", step=step):
                self.optimiser.step()
                self.optimiser.zero_grad()
            run.log(dict.fromkeys(NAMES, 0.5), step=step, context="train")
            run.log_samples(ids, step=step, context="train")

        return one_step

    def seconds_a_step(self, one_step: Callable[[int], None], steps: int) -> float:
        began = time.perf_counter()
        for step in range(steps):
            one_step(step)
        return (time.perf_counter() - began) / steps


class Waiting(Training):
    """A host that leaves its caches as they are for most of a step, as it does beside a GPU."""

    def __init__(self) -> None:
        self.rounds = 1000
        self.ids = torch.arange(32)
        self.rounds = int(1000 * STEP_S / min(self.seconds_a_step(self.bare, 20) for _ in range(9)))

    def bare(self, step: int) -> None:
        for _ in PHASES:
            hashlib.pbkdf2_hmac("sha256", b"", b"", self.rounds)

    def logged(self, run: provtrack.Run) -> Callable[[int], None]:
        def one_step(step: int) -> None:
            for name in PHASES:
                with run.phase(name, step=step):
                    hashlib.pbkdf2_hmac("sha256", b"", b"", self.rounds)
            run.log(dict.fromkeys(NAMES, 0.5), step=step, context="train")
            run.log_samples(self.ids, step=step, context="train")

        return one_step


def threads_cpu_s() -> float:
    ours = (each for each in threading.enumerate() if each.name.startswith("provtrack"))
    return sum(time.clock_gettime(time.pthread_getcpuclockid(each.ident or 0)) for each in ours)


def measure(training: Training, rounds: int) -> tuple[float, ...]:
    """A bare step, what the calls add to it, and the threads' CPU time a step, in seconds."""
    with tempfile.TemporaryDirectory() as store, provtrack.start_run(store=store) as run:
        logged = training.logged(run)
        training.seconds_a_step(logged, WARM_UP_STEPS)
        cpu_s, bare, added = threads_cpu_s(), [training.seconds_a_step(training.bare, BLOCK)], []
        for _ in range(rounds):
            seconds = training.seconds_a_step(logged, BLOCK)
            bare.append(training.seconds_a_step(training.bare, BLOCK))
            added.append(seconds - statistics.mean(bare[-2:]))
        cpu_s = (threads_cpu_s() - cpu_s) / (2 * rounds * BLOCK)
        run.flush()
        view = provtrack.open_store(store).run(run.id)
        counts = view.metrics().num_rows, view.phases().num_rows, view.samples().num_rows
        if counts != tuple(n * (rounds * BLOCK + WARM_UP_STEPS) for n in (10, 4, 32)):
            raise RuntimeError(f"Not all that was logged was read back: {counts}")
    return statistics.median(bare), statistics.median(added), cpu_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "idle"], default="cpu")
    parser.add_argument("--rounds", type=int, default=800)
    args = parser.parse_args()
    torch.set_num_threads(1)
    training = Waiting() if args.device == "idle" else Training()
    bare_s, added_s, threads_s = measure(training, args.rounds)
    print(
        f"{args.device}, ten floats, four phases, 32 ids: a step of {bare_s * 1e3:.2f} ms gains "
        f"{added_s * 1e6:.0f} µs ({added_s / STEP_S:.2%} of 5 ms); "
        f"threads use {threads_s * 1e6:.0f} µs"
    )
    return int(added_s / STEP_S >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
