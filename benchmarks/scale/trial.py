"""One trial of a case. It does its work inside `with watch:`, and then checks the answer."""

import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

Maker = Callable[[Path, int], None]  # writes `store` of a size into a folder


class Case(NamedTuple):
    run: Callable[["Watch", Path, int], None]
    title: str
    make: Maker
    size: int
    target_s: float | None = None
    target_bytes: float | None = None
    uses_cache: bool = False  # it is also timed with no cache/
    is_repeated: bool = True  # false if the case takes a median itself


class Watch:
    """Wall time, and the CPU time and peak memory of this process or of the command it ran."""

    def __init__(self) -> None:
        self.figures: dict[str, float] = {}

    def __enter__(self) -> None:
        self._start = time.perf_counter(), time.process_time()

    def __exit__(self, *_: object) -> None:
        wall_s, cpu_s = time.perf_counter() - self._start[0], time.process_time() - self._start[1]
        self._note(wall_s, cpu_s, resource.getrusage(resource.RUSAGE_SELF))

    def command(self, folder: Path, *arguments: object) -> str:
        """From the start of the interpreter to its end."""
        return self.python("-m", "provtrack", "--store", folder / "store", *arguments)

    def python(self, *arguments: object) -> str:
        """Time a new interpreter, and return what it printed."""
        command = [sys.executable, *arguments]
        with tempfile.TemporaryFile("w+") as output:
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), stdout=output, check=True)
            wall_s, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
            self._note(wall_s, used.ru_utime + used.ru_stime, used)
            output.seek(0)
            return output.read()

    def _note(self, wall_s: float, cpu_s: float, used: resource.struct_rusage) -> None:
        peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        self.figures = {"wall_s": wall_s, "cpu_s": cpu_s, "peak_bytes": peak_bytes}


def expect(what: str, found: object, expected: object) -> None:
    if not (
        np.array_equal(found, expected) if isinstance(found, np.ndarray) else found == expected
    ):
        raise SystemExit(f"Wrong {what}: {str(found)[:200]}, and not {str(expected)[:200]}.")


if __name__ == "__main__":
    module_name, case, folder, size = sys.argv[1:]
    run = getattr(importlib.import_module(module_name), case)
    for module in (
        "_api.store",
        "_api.run_view",
        "_api.summary",
        "_analysis.lineage.targets",
        "_analysis.query.where",
        "_recorder.start",
    ):
        importlib.import_module(f"provtrack.{module}")  # imports are not timed
    run(watch := Watch(), Path(folder), int(size))
    print(json.dumps(watch.figures))
