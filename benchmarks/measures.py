"""What a trial can measure. Each function logs a workload, finishes the run, and gives figures."""

import contextlib
import gc
import itertools
import re
from array import array
from pathlib import Path
from statistics import median
from time import perf_counter, perf_counter_ns, sleep

import numpy as np

from benchmarks.trackers import Tracker
from benchmarks.workload import Workload

_SETTLING_S = 1.0
Figures = dict[str, float]


def timing(tracker: Tracker, workload: Workload) -> Figures:
    """Calls back to back. Each call's time includes one turn of the loop and one clock read."""
    rows, log = list(workload.rows()), tracker.log
    stamps = array("q", [0]) * (workload.calls + 1)
    _freeze()
    stamps[0] = perf_counter_ns()
    for step, row in enumerate(rows):
        log(row, step)
        stamps[step + 1] = perf_counter_ns()
    tracker.finish()
    total_us = (perf_counter_ns() - stamps[0]) / 1e3
    at_us = (np.array(stamps) - stamps[0]) / 1e3
    calls_us = np.diff(at_us)
    return {
        "mean_us": at_us[-1] / workload.values,
        "p999_us": np.quantile(calls_us, 0.999),
        "worst_ms": calls_us.max() / 1e3,
        "total_us": total_us / workload.values,
    }


def one_at_a_time(tracker: Tracker, workload: Workload) -> Figures:
    """Each value in a call of its own. The clock is read only twice, as it would weigh here."""
    (name,), log = workload.names, tracker.log_one
    values = [row[name] for row in workload.rows()]
    _freeze()
    sleep(_SETTLING_S)  # a tracker's start-up threads would fill most of so short a trial
    began = perf_counter()
    for step, value in enumerate(values):
        log(name, value, step)
    seconds = perf_counter() - began
    tracker.finish()
    return {"mean_us": seconds * 1e6 / workload.values}


def reading(tracker: Tracker, workload: Workload) -> Figures:
    """From opening what was written to having one series. The first read also imports."""
    figures, seconds = timing(tracker, workload), []
    for name in workload.names[:4]:
        vars(tracker).pop("_loaded", None)
        began = perf_counter()
        tracker.read(name)
        seconds.append(perf_counter() - began)
    return figures | {"read_ms": median(seconds[1:]) * 1e3}


def endurance(tracker: Tracker, workload: Workload) -> Figures:
    """The kernel's high-water marks, which miss no spike, after a tenth and at the end."""
    rows, log = enumerate(workload.rows()), tracker.log
    for step, row in itertools.islice(rows, workload.calls // 10):
        log(row, step)
    early_mib = _peak_mib("self") + _children_mib()
    for step, row in rows:
        log(row, step)
    children_mib, began = _children_mib(), perf_counter()
    tracker.finish()
    end_s, end_mib = perf_counter() - began, _peak_mib("self") + children_mib
    return {"end_s": end_s, "end_mib": end_mib, "growth_mib": end_mib - early_mib}


def _freeze() -> None:
    """No tracker should pay for the collector's walks over the prepared rows."""
    gc.collect()
    gc.freeze()


def _peak_mib(pid: str) -> float:
    # Not getrusage, whose peak includes the parent's from before exec.
    (kib,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def _children_mib() -> float:
    import psutil

    total = 0.0
    for child in psutil.Process().children():
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            total += _peak_mib(str(child.pid))
    return total
