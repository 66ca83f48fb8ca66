"""How fast the viewer draws, and how large a report is: `python -m benchmarks.viewer [FOLDER]`.

Each time runs from opening the link of a new server, in a new browser profile, until the view is
drawn. The stores are made by the real writer, which takes 25 minutes and 30 GB: name a FOLDER to
keep them. It may be the one that `python -m benchmarks.scale --keep` has.
"""

import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import provtrack
from benchmarks.scale import long_stores
from benchmarks.scale import stores as scale_stores
from tests.viewer.driving import PROVTRACK, chromium, serving, settle

REPEATS = 3
SLOWEST_REQUESTS = """() => performance.getEntriesByType("resource")
    .sort((a, b) => b.duration - a.duration).slice(0, 3).map((r) => [r.name, r.duration])"""


def many_runs(store: Path) -> None:
    for number in range(1000):
        params = {f"param{n}": number % (n + 2) for n in range(20)}
        options = {"name": f"trial-{number}", "params": params, "system_interval": None}
        with provtrack.start_run("sweep", store=store, **options) as run:
            run.define_metric("metric0", best="max")
            for step in range(20):
                run.log({f"metric{n}": math.sin(number + step + n) for n in range(10)}, step=step)


def long_series(store: Path) -> None:
    with provtrack.start_run(store=store) as run:
        for step in range(10_000_000):
            run.log({"loss": 1e4 / (step + 1e4) + math.sin(step) / 50}, step=step)


def many_metrics(store: Path) -> None:
    with provtrack.start_run(store=store) as run:
        for step in range(100):
            run.log({f"layer{n}/norm": math.sin(step + n) for n in range(5000)}, step=step)


def many_ranks(store: Path) -> None:
    """Rank 0 outlasts the others, as in a job, so that the run is summed up only once."""

    def train(rank: int, stack: contextlib.ExitStack) -> None:
        options = {"run_id": "job", "rank": rank, "world_size": 1024}
        run = stack.enter_context(provtrack.start_run(store=store, **options))
        for step in range(100):
            with run.phase("step", step=step), run.phase("forward"):
                run.log({"loss": 1 / (step + 1) + rank / 1e4}, step=step)

    def others() -> None:
        for rank in range(1, 1024):
            with contextlib.ExitStack() as own:
                train(rank, own)

    with contextlib.ExitStack() as first, ThreadPoolExecutor() as pool:
        train(0, first)
        pool.submit(others).result()  # a thread has one run at a time


def demo(store: Path) -> None:
    command = [*PROVTRACK, "demo", "--store", str(store), "--bad-labels", "10", "--slow-rank", "1"]
    subprocess.run(command, check=True, capture_output=True)


# What is timed: its store, view, the element that shows that it is there, and the target.
CASES = [
    ("table of 1,000 runs", many_runs, "runs", ".runs tbody tr", 2.0),
    ("series of 10 million points", long_series, "charts", ".plot .js-line", 2.0),
    ("charts of 5,000 metrics", many_metrics, "charts", ".plot .js-line", None),
    ("chart of 1,024 ranks", many_ranks, "charts", ".plot .js-line", None),
    ("phases of 1,024 ranks", many_ranks, "ranks", ".plot .bars", None),
]
# The stores of the scale benchmark, each with its size.
LONG_RUNS = [
    ("64 ranks x 200 x 15,000", long_stores.ended_job, 15_000),
    ("1e9 points, 100,000 series", long_stores.many_series, 1_000_000_000),
    ("1e9 points, one series", long_stores.one_long_series, 1_000_000_000),
]
# The overview is there when its findings and a chart are.
VIEWS_OF_A_LONG_RUN = [
    ("runs", ".runs tbody tr"),
    ("charts", ".plot .js-line"),
    ("overview", ".view:has(.findings .verdict) .plot .js-line"),
]


def store_of(make: Callable[[Path], None], folder: Path) -> Path:
    store = folder / make.__name__
    if not (done := store.with_suffix(".done")).exists():
        shutil.rmtree(store, ignore_errors=True)
        make(store)
        subprocess.run([*PROVTRACK, "compact", "--store", store], check=True, capture_output=True)
        done.touch()
    return store


def time_view(browser, store: Path, view: str, element: str) -> tuple[float, str]:
    """The seconds, and the requests that took longest, which overlap."""
    with serving(store) as link, browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(300_000)
        start = time.perf_counter()
        page.goto(f"{link}#view={view}")
        page.wait_for_function("(one) => document.querySelector(one)", arg=element)
        seconds = time.perf_counter() - start
        settle(page)
        slowest = page.evaluate(SLOWEST_REQUESTS)
    return seconds, ", ".join(f"{urlsplit(url).path} {ms / 1000:.2f} s" for url, ms in slowest)


def say(what: str, figure: float, unit: str, target: float | None, note: str = "") -> bool:
    is_met = target is None or figure < target
    goal = "" if target is None else f"under {target:g} {unit}: {'met' if is_met else 'MISSED'}"
    print(f"{what:<38} {figure:6.2f} {unit:<2}  {goal:<18}  {note}", flush=True)
    return is_met


def main(kept: str | None = None) -> int:
    with tempfile.TemporaryDirectory() as temporary, chromium() as browser:
        folder, met = Path(kept or temporary).absolute(), []
        os.environ["PYTHONPATH"] = str(
            Path(__file__).parents[1]
        )  # for the scale benchmark's stores
        for what, make, view, element, target_s in CASES:
            store = store_of(make, folder)
            trials = [time_view(browser, store, view, element) for _ in range(REPEATS)]
            seconds, requests = statistics.median_low(trials)
            met.append(say(what, seconds, "s", target_s, requests))
        scale_stores.build_all([(make, size) for _, make, size in LONG_RUNS], folder)
        for what, make, size in LONG_RUNS:
            store = scale_stores.folder_of(make, size, folder) / "store"
            # Ranks that took turns leave the rollup to the first reader, which is not timed here.
            provtrack.open_store(store).run("job").describe(check=False)
            for view, element in VIEWS_OF_A_LONG_RUN:
                trials = [time_view(browser, store, view, element) for _ in range(REPEATS)]
                seconds, requests = statistics.median_low(trials)
                met.append(say(f"{what}: {view}", seconds, "s", 2.0, requests))
        command = [*PROVTRACK, "report", "--store", store_of(demo, folder), "-o", "-"]
        met.append(say("report of the demo", len(subprocess.check_output(command)) / 1e6, "MB", 6))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
