"""trackio on local SQLite, with its system monitors and console capture off."""

import os
from pathlib import Path

from benchmarks.workload import Series


class Tracker:
    stored_as = "float64"

    def __init__(self, folder: Path) -> None:
        os.environ["TRACKIO_DIR"] = str(folder)  # read at import
        import trackio

        self._run = trackio.init(
            "bench", name="run", auto_log_cpu=False, auto_log_gpu=False, capture_console=False
        )
        self.log = self._run.log

    def log_one(self, name: str, value: float, step: int) -> None:
        self._run.log({name: value}, step)

    def finish(self) -> None:
        import trackio

        trackio.finish()

    def read(self, name: str) -> Series:
        from trackio.sqlite_storage import SQLiteStorage

        points = SQLiteStorage.get_metric_values("bench", "run", name)
        return [point["step"] for point in points], [point["value"] for point in points]
