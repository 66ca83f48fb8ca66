"""provtrack with its defaults: code capture and system sampling are on."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import provtrack
from benchmarks.workload import Series


class Tracker:
    stored_as = "float64"

    def __init__(
        self, folder: Path, *, clock: dict[str, Any] | None = None, **options: Any
    ) -> None:
        self._folder = folder
        self._run = provtrack.start_run("bench", store=folder, **options)
        self.log, self.log_one = self._run.log, self._run.log_metric
        self._unused_times = _replace_clock(**clock) if clock else []

    def finish(self) -> None:
        self._run.end()
        if self._unused_times:
            raise RuntimeError("The logging call no longer reads the clock that was replaced.")

    def read(self, name: str) -> Series:
        table = provtrack.open_store(self._folder).run(self._run.id).metrics(name)
        return table["step"].to_numpy(), table["value"].to_numpy()


def _replace_clock(*, calls: int, step_s: float, jitter_s: float) -> list[int]:
    """Stamp calls as if training ran between them. Returns the times, which each call pops."""
    from provtrack._recorder.calls import points

    gaps_ns = np.random.default_rng(1).normal(step_s * 1e9, jitter_s * 1e9, calls)
    times = (time.time_ns() + gaps_ns.astype(np.int64).cumsum())[::-1].tolist()
    points.time_ns = times.pop
    return times
