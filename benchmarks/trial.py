"""One tracker and one workload, in a fresh process with no network."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import measures, network, trackers
from benchmarks.workload import Workload

_TIMEOUT_S = 900
_DISTRIBUTIONS = {"mlflow": "mlflow-skinny", "trailer": "trailer-sdk"}


class TrialError(Exception):
    pass


@dataclass(frozen=True)
class Trial:
    tracker: str  # a module in `trackers`, named after the distribution that it drives
    workload: Workload
    measure: str = "timing"  # a function in `measures`
    options: dict[str, Any] = field(default_factory=dict)
    after_torch: bool = False


def run(trial: Trial, python: str) -> tuple[measures.Figures, str]:
    """The figures and the tracker's version. Raises unless every value was read back."""
    with tempfile.TemporaryDirectory(prefix="provtrack-bench-") as scratch:
        # Built from nothing, so that no token or setting of the user's reaches a tracker.
        environment = network.OFFLINE | {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        command = network.isolated([python, "-m", __name__, json.dumps(asdict(trial))])
        try:
            done = subprocess.run(
                command,
                cwd=scratch,
                env=environment,
                capture_output=True,
                text=True,
                timeout=_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise TrialError(f"{trial} did not end within {_TIMEOUT_S} s.") from None
        if done.returncode:
            raise TrialError(f"{trial} failed:\n{done.stderr}")
        if trial.tracker == "provtrack":
            sys.stderr.write(done.stderr)
        figures, tracker_version = json.loads(Path(scratch, "result.json").read_text())
        return figures, tracker_version


def _measure_here(trial: Trial) -> None:
    folder, workload = Path("run").absolute(), trial.workload
    if trial.after_torch:
        importlib.import_module("torch")
    began = time.perf_counter()
    tracker = trackers.start(trial.tracker, folder, trial.options)
    figures = {"start_s": time.perf_counter() - began}
    figures |= getattr(measures, trial.measure)(tracker, workload)
    size_bytes = sum(path.stat().st_size for path in folder.rglob("*") if _is_data(path))
    for name in workload.names:
        workload.check(name, tracker.read(name), stored_as=tracker.stored_as)
    figures |= {"values": workload.values, "bytes": size_bytes / workload.values}
    Path("result.json").write_text(
        json.dumps([figures, version(_DISTRIBUTIONS.get(trial.tracker, trial.tracker))])
    )


def _is_data(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


if __name__ == "__main__":
    fields = json.loads(sys.argv[1])
    _measure_here(Trial(**fields | {"workload": Workload(**fields["workload"])}))
