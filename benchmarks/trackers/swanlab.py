"""SwanLab offline, with its probes and console capture off."""

import functools
from pathlib import Path

import swanlab

from benchmarks.workload import Series

_PROBES = ("hardware", "runtime", "requirements", "git", "monitor")


class Tracker:
    stored_as = "float64"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        settings = swanlab.Settings(
            interactive=False, probe=dict.fromkeys(_PROBES, False), terminal={"proxy_type": "none"}
        )
        self._run = swanlab.init(
            project="bench", mode="offline", log_dir=str(folder), settings=settings
        )
        self.log = self._run.log

    def log_one(self, name: str, value: float, step: int) -> None:
        self._run.log({name: value}, step)

    def finish(self) -> None:
        self._run.finish()

    def read(self, name: str) -> Series:
        return self._loaded[name]

    @functools.cached_property
    def _loaded(self) -> dict[str, tuple[list[int], list[float]]]:
        """SwanLab has no query for an offline run. This is the scan that `swanlab sync` makes."""
        from swanlab.proto.swanlab.record.v1.record_pb2 import Record
        from swanlab.sdk.internal.core_python.store import DataStoreReader

        (path,) = self._folder.glob("run-*/*.swanlab")
        reader = DataStoreReader()
        reader.open(path)
        series: dict[str, tuple[list[int], list[float]]] = {}
        for record in map(Record.FromString, reader):
            if record.HasField("scalar"):
                steps, values = series.setdefault(record.scalar.key, ([], []))
                steps.append(record.scalar.step)
                values.append(record.scalar.value.number)
        reader.close()
        return series
