"""TensorBoard through PyTorch's `SummaryWriter`, which takes one value at a time."""

import functools
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from benchmarks.workload import Series


class Tracker:
    stored_as = "float32"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The default queue of ten makes nearly every call wait for the writing thread.
        self._writer = SummaryWriter(str(folder), max_queue=10_000_000)
        self.log_one = self._writer.add_scalar

    def log(self, values: dict[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def finish(self) -> None:
        self._writer.close()

    def read(self, name: str) -> Series:
        points = self._loaded.Scalars(name)
        return [point.step for point in points], [point.value for point in points]

    @functools.cached_property
    def _loaded(self) -> Any:
        from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

        return EventAccumulator(str(self._folder), size_guidance={SCALARS: 0}).Reload()
