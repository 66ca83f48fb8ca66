"""Runs the measurements and then the tests, within 8 minutes, and prints one table."""

import argparse
import collections
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import torch

import provtrack
from benchmarks.gpu import calls, steps
from benchmarks.gpu.rows import Row, as_table

LIMIT_S = 460.0
ROOT = Path(__file__).parents[2]
# The sensors' tests compare figures of the whole device, so nothing may run beside them.
# Each stage is a list of pytest's `-k` selections, which run side by side.
TEST_STAGES = [
    ["test_sensors"],
    [
        "test_calls",
        "test_training and (compiled or overhead)",
        "test_training and (lightning or trainer or fsdp)",
        "test_training and not (compiled or overhead or lightning or trainer or fsdp)",
    ],
]


def measurements(folder: Path, device: str, sizes: list[str]) -> Iterator[Row]:
    with provtrack.start_run(store=folder / "store") as run:
        yield from guarded("The calls", calls.measure(run, device))
        for size in sizes:
            yield from guarded(size, steps.measure(size, run, folder / "board", device))
            yield from guarded(size, steps.measure_autolog(size, folder / "autolog", device))
    lost = provtrack.open_store(folder / "store").run(run.id).describe()["lost_values"]
    yield Row("Values that were lost", str(lost), "0", lost == 0)


def guarded(what: str, rows: Iterator[Row]) -> Iterator[Row]:
    """Let one measurement fail without the others, since time on a GPU is scarce."""
    try:
        for row in rows:
            print(row.measure, row.value, file=sys.stderr)  # in case the rest is cut short
            yield row
    except Exception as error:
        traceback.print_exc()
        yield Row(what, type(error).__name__, "no error", False)


def run_tests(folder: Path, deadline_s: float) -> Iterator[Row]:
    outcomes: collections.Counter[str] = collections.Counter()
    for selections in TEST_STAGES:
        reports = [folder / f"{number}.xml" for number in range(len(selections))]
        jobs = [start_pytest(*pair) for pair in zip(selections, reports, strict=True)]
        for job, report in zip(jobs, reports, strict=True):
            outcomes += finish_pytest(job, report, deadline_s)
    value = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    is_met = "passed" in outcomes and outcomes.keys() <= {"passed", "skipped"}
    yield Row("The tests in `tests/gpu`", value, "all pass", is_met)


def start_pytest(selection: str, report: Path) -> subprocess.Popen[bytes]:
    options = ["-q", "-m", "gpu", "-k", selection, f"--junitxml={report}"]
    command = [sys.executable, "-m", "pytest", "tests/gpu", f"--basetemp={report}.tmp", *options]
    return subprocess.Popen(command, cwd=ROOT, stdout=sys.stderr, start_new_session=True)


def finish_pytest(
    job: subprocess.Popen[bytes], report: Path, deadline_s: float
) -> collections.Counter[str]:
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(max(deadline_s - time.monotonic(), 0))
    if job.returncode is None:
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
    if not report.exists():
        return collections.Counter(["group cut short"])
    cases = ElementTree.parse(report).iter("testcase")
    outcomes = collections.Counter(next((part.tag for part in case), "passed") for case in cases)
    report.unlink()
    return outcomes


def main() -> int:
    deadline_s = time.monotonic() + LIMIT_S
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with a tiny model")
    is_rehearsal = parser.parse_args().rehearse
    if not is_rehearsal and not torch.cuda.is_available():
        sys.exit(
            f"torch {torch.__version__} of {sys.executable} finds no CUDA device. Name another "
            "Python with `make gpu PYTHON=...`, or try it on the CPU with "
            "`python -m benchmarks.gpu --rehearse`."
        )
    device = "cpu" if is_rehearsal else "cuda"
    sizes = ["tiny"] if is_rehearsal else ["host-bound", "GPT-2 small"]
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path[1:]])
    name = "the CPU" if is_rehearsal else torch.cuda.get_device_name()
    rows = [Row("Device", f"{name}, torch {torch.__version__}")]
    with tempfile.TemporaryDirectory() as folder:
        rows += measurements(Path(folder), device, sizes)
        torch.cuda.empty_cache()
        rows += run_tests(Path(folder), deadline_s)
    print(as_table(rows))
    return int(any(row.is_met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
