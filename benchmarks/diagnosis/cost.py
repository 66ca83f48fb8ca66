"""What the records for `diagnose` add to a step: `python -m benchmarks.diagnosis.cost`.

They are too small to show in the time of a whole step. So each part is timed where it runs, in a
rank of two that trains the network of `benchmarks.step`, and is divided by the steps.
"""

import gc
import math
import sys
import tempfile
import threading
import time
import timeit

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import provtrack
from benchmarks.step import Training

STEPS = 10_000
TARGET_S = 10e-6


def watchdog_cpu_s() -> float:
    (thread,) = (each for each in threading.enumerate() if each.name == "provtrack-watchdog")
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))


def count_collections() -> int:
    return sum(generation["collections"] for generation in gc.get_stats())


def main() -> int:
    torch.set_num_threads(1)
    training, moments_s = Training(), []

    def note(*_: object) -> None:
        moments_s.append(time.perf_counter())

    for _ in range(2):
        register_optimizer_step_pre_hook(note)
    with (
        tempfile.TemporaryDirectory() as store,
        provtrack.start_run(store=store, run_id="cost", rank=0, world_size=2) as run,
    ):
        register_optimizer_step_pre_hook(note)  # provtrack's hook is between the last two
        collections, cpu_s = count_collections(), watchdog_cpu_s()
        for step in range(STEPS):
            training.bare(step)
            run.log({"loss": 0.5}, step)
        collections, cpu_s = count_collections() - collections, watchdog_cpu_s() - cpu_s
        callback = gc.callbacks[-1]
        callback_s = timeit.timeit(lambda: callback("start", {}), number=10_000) / 10_000
    first_s, second_s, third_s = (math.fsum(moments_s[at::3]) for at in range(3))
    parts_s = {
        "fingerprints": (third_s - second_s) - (second_s - first_s),  # less a reading's own time
        "the watchdog's thread": cpu_s,
        "timing the collector": 2 * collections * callback_s,
    }
    listed = ", ".join(f"{name} {seconds / STEPS * 1e6:.1f}" for name, seconds in parts_s.items())
    total_s = sum(parts_s.values()) / STEPS
    print(f"A step gains {total_s * 1e6:.1f} µs ({listed}); the target is under 10")
    return int(total_s >= TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
