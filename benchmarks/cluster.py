"""What a month on 16,384 GPUs would ask of a filesystem: `python -m benchmarks.cluster`.

One rank is measured, under strace, and the figures are multiplied. It takes a step a second, with
ten floats and four phases. It is the second rank of its host, so it samples only its own process.
"""

import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import provtrack
from provtrack._recorder.disk.flusher import SEGMENT_BYTES

RANKS = 16_384
MONTH_S = 30 * 86_400
SYSTEM_INTERVAL_S = 5.0
TRACED_S = 30
QUICK_STEPS = 20_000
PHASES = ("data", "forward", "backward", "optimiser")
MARK = "/mark-of-the-trace"


def start(store: str, system_interval_s: float) -> provtrack.Run:
    def rank(number: int) -> provtrack.Run:
        options = {"store": store, "run_id": "job", "world_size": 2, "rank": number}
        return provtrack.start_run(system_interval=system_interval_s, **options)

    rank(0).end()
    return rank(1)


def one_step(run: provtrack.Run, step: int, at_s: float | None = None) -> None:
    for name in PHASES:
        with run.phase(name, step=step, context="train"):
            pass
    run.log({f"metric_{n}": random.random() for n in range(10)}, step, context="train", time=at_s)


def live(store: str) -> None:
    run = start(store, SYSTEM_INTERVAL_S)
    for step in range(2 * int(SYSTEM_INTERVAL_S) + TRACED_S + 1):
        if step in (2 * SYSTEM_INTERVAL_S, 2 * SYSTEM_INTERVAL_S + TRACED_S):
            Path(MARK).exists()
        one_step(run, step)
        time.sleep(1)
    run.end()


def traced(folder: Path) -> tuple[Counter[str], int]:
    """The system calls on the store between the two marks, and the bytes written to the journal."""
    trace, store = folder / "trace", folder / "live"
    command = ["strace", "-f", "-y", "-qq", "-o", trace, sys.executable, "-m", __spec__.name, store]
    subprocess.run(list(map(str, command)), check=True)
    steady = trace.read_text().split(MARK)[1]
    lines = [line for line in steady.splitlines() if str(store) in line]
    calls = Counter(found[1] for line in lines if (found := re.match(r"\d+ +(\w+)\(", line)))
    sizes = re.findall(r"write\(\d+<[^>]*/journal/.*, (\d+)(?:\) +=| <unfinished)", steady)
    return calls, sum(map(int, sizes))


def parquet_bytes_a_second(folder: Path) -> float:
    """From a run that logs and samples much faster, so that its files are well filled."""
    with start(str(folder / "quick"), 0.005) as run:
        for step in range(QUICK_STEPS):
            one_step(run, step, 1e9 + step + random.gauss(0, 0.05))
            time.sleep(0.0005)
    size = {
        table: sum(path.stat().st_size for path in run.path.glob(f"{table}/*-r1-*"))
        for table in ("metrics", "phases", "system")
    }
    samples = provtrack.open_store(folder / "quick").run("job").system("memory_rss_bytes", rank=1)
    of_steps = (size["metrics"] + size["phases"]) / QUICK_STEPS
    return of_steps + size["system"] / samples.num_rows / SYSTEM_INTERVAL_S


def main() -> int:
    if shutil.which("strace") is None:
        print("This needs strace. Install it.", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as folder:
        calls, journal_bytes = traced(Path(folder))
        parquet_bytes = parquet_bytes_a_second(Path(folder))
    segments = journal_bytes / TRACED_S * MONTH_S / SEGMENT_BYTES
    rows = {
        "Journal bytes written a month": journal_bytes / TRACED_S * MONTH_S,
        "Segments a month": segments,
        "Parquet files a month (three a segment)": 3 * segments,
        "Parquet bytes a month": parquet_bytes * MONTH_S,
        **{f"{name} calls a second": count / TRACED_S for name, count in calls.most_common()},
    }
    print(f"| | a rank | {RANKS:,} ranks |\n|---|---:|---:|")
    for title, value in rows.items():
        print(f"| {title} | {value:,.1f} | {value * RANKS:,.0f} |")
    return 0


if __name__ == "__main__":
    sys.exit(live(sys.argv[1]) if sys.argv[1:] else main())
