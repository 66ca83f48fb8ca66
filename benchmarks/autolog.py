"""How much `provtrack run` slows a training step: `python -m benchmarks.autolog`.

One plain loop runs in two processes, one of them tracked. They take turns at short blocks of steps
on one core, so that drift in the machine cancels.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import provtrack

STEP_S = 0.005
TARGET = 0.03
BLOCK = 8
ROUNDS = 400
WARM_UP_ROUNDS = 25
LOOP = f"""
import itertools, os, sys, time, torch
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
torch.set_num_threads(1)
torch.manual_seed(0)
width = int(sys.argv[1])
layers = torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 10)
model = torch.nn.Sequential(*layers)
optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
data = torch.utils.data.TensorDataset(torch.randn(1024, width), torch.randint(10, (1024,)))
loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True)
batches = itertools.chain.from_iterable(itertools.repeat(loader))
while sys.stdin.readline():
    began = time.perf_counter()
    for x, y in itertools.islice(batches, {BLOCK}):
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
        optimiser.zero_grad()
    print((time.perf_counter() - began) / {BLOCK}, flush=True)
"""


def start(script: Path, width: int, *prefix: str) -> subprocess.Popen[str]:
    # Fixed thresholds, or malloc may settle on another way of handling the gradients in each.
    malloc = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
    return subprocess.Popen(
        [*prefix, sys.executable, str(script), str(width)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
        env=os.environ | malloc,
    )


def seconds_a_step(process: subprocess.Popen[str]) -> float:
    assert process.stdin is not None
    assert process.stdout is not None
    process.stdin.write("\n")
    return float(process.stdout.readline())


def width_for_a_step(script: Path) -> int:
    width = 1024
    for _ in range(3):
        with start(script, width) as process:
            seconds = statistics.median(seconds_a_step(process) for _ in range(WARM_UP_ROUNDS))
        width = int(width * (STEP_S / seconds) ** 0.5) // 16 * 16
    return width


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        script, store = Path(folder, "loop.py"), os.path.join(folder, "store")
        script.write_text(LOOP)
        width = width_for_a_step(script)
        run = [sys.executable, "-m", "provtrack", "run", "--store", store, "--"]
        with start(script, width) as plain, start(script, width, *run) as tracked:
            pairs = [(seconds_a_step(plain), seconds_a_step(tracked)) for _ in range(ROUNDS)]
        view = provtrack.open_store(store).run("latest")
        tables = view.metrics("loss", "lr"), view.phases(), view.samples()
        counts = [table.num_rows for table in tables]
        if counts != [each * ROUNDS * BLOCK for each in (2, 4, 32)]:
            raise RuntimeError(f"Not every step was recorded: {counts}")
    pairs = pairs[WARM_UP_ROUNDS:]
    bare_s = statistics.median(first for first, _ in pairs)
    added_s = statistics.median(second - first for first, second in pairs)
    print(
        f"provtrack run: a step of {bare_s * 1e3:.2f} ms gains {added_s * 1e6:.0f} µs "
        f"({added_s / STEP_S:.2%} of 5 ms; the target is under {TARGET:.0%})"
    )
    return int(added_s / STEP_S >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
