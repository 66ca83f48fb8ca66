"""One module a tracker, each with a class `Tracker`. Only a trial's own process imports one."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from benchmarks.workload import Series


class Tracker(Protocol):
    """Made with an empty folder, which starts a run that writes nowhere else."""

    stored_as: str
    # The tracker's own bound method where it has one, so that no wrapper is timed.
    log: Callable[[dict[str, float], int], object]
    log_one: Callable[[str, float, int], object]

    def finish(self) -> None: ...

    def read(self, name: str) -> Series:
        """A reader that must load every series at once keeps them in `_loaded`."""


def start(module: str, folder: Path, options: dict[str, Any]) -> Tracker:
    return importlib.import_module(f"{__name__}.{module}").Tracker(folder, **options)
