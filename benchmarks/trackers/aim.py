"""Aim, with its system monitor and console capture off."""

import functools
from pathlib import Path

import aim

from benchmarks.workload import Series


class Tracker:
    stored_as = "float64"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._run = aim.Run(repo=folder, system_tracking_interval=None, capture_terminal_logs=False)
        self._id = self._run.hash
        self.log = functools.partial(_with_step, self._run)

    def log_one(self, name: str, value: float, step: int) -> None:
        self._run.track(value, name, step)

    def finish(self) -> None:
        self._run.close()
        del self._run, self.log

    def read(self, name: str) -> Series:
        from aim.storage.context import Context

        run = aim.Run(self._id, repo=self._folder, system_tracking_interval=None)
        steps, (values,) = run.get_metric(name, Context({})).data.view("val").numpy()
        run.close()
        order = steps.argsort()
        return steps[order], values[order]


def _with_step(run: aim.Run, values: dict[str, float], step: int) -> None:
    run.track(values, step=step)
