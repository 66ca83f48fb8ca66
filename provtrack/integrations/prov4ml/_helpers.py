"""The small things in prov4ml's submodules that scripts use. `_submodules` says where each is."""

import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from provtrack.integrations._adapter import store_path, warn_unsupported
from provtrack.integrations._calls import UnsupportedName
from provtrack.integrations.prov4ml._exports import artifacts_folder, run_folder
from provtrack.integrations.prov4ml._runs import has_process_group, latest_state
from provtrack.integrations.prov4ml._system import read_sensors


class IndexedDatasetWrapper:
    """A dataset whose items are pairs of an index and the item of the dataset that it wraps."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[int, Any]:
        return index, self.dataset[index]


def get_run_dir() -> str:
    return _made(run_folder(latest_state().run))


def get_artifacts_dir() -> str:
    """Return a folder whose files `end_run` records as outputs."""
    return _made(artifacts_folder(latest_state().run))


def _made(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


class _RunData:
    """What scripts read from prov4ml's own record of the run. Its other members warn."""

    is_collecting = True
    EXPERIMENT_DIR = property(lambda _: get_run_dir())
    ARTIFACTS_DIR = property(lambda _: get_artifacts_dir())
    PROV_SAVE_PATH = property(lambda _: str(store_path(latest_state().run)))
    EXPERIMENT_NAME = CLEAN_EXPERIMENT_NAME = property(lambda _: latest_state().experiment)
    RUN_ID = property(lambda _: latest_state().run.id)
    global_rank = property(lambda _: latest_state().run.rank)

    def __getattr__(self, name: str) -> UnsupportedName:
        return getattr(UnsupportedName("prov4ml.PROV4ML_DATA"), name)  # type: ignore[no-any-return]


def _sensor(key: str) -> Callable[[], float]:
    return lambda: read_sensors().get(key, math.nan)


PROV4ML_DATA = _RunData()
SILENT = VERBOSE = False
get_time = time.time
get_cpu_usage = _sensor("cpu_usage")
get_memory_usage = _sensor("memory_usage")
get_disk_usage = _sensor("disk_usage")
get_gpu_usage = _sensor("gpu_usage")
get_gpu_memory_usage = _sensor("gpu_memory_usage")
get_gpu_temperature = _sensor("gpu_temperature")
get_gpu_power_usage = _sensor("gpu_power_usage")


def get_current_time_millis() -> int:
    return time.time_ns() // 10**6


def timestamp_to_seconds(ts: float) -> float:
    return ts / 1000


def timestamp_to_minutes(ts: float) -> float:
    return timestamp_to_seconds(ts) / 60


def get_global_rank() -> int:
    if get_runtime_type() == "distributed":
        return int(sys.modules["torch.distributed"].get_rank())
    return int(os.environ.get("SLURM_PROCID", "0"))


def get_runtime_type() -> str:
    return "distributed" if has_process_group() else "single_core"


def carbon_tracked_function(f: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Call the function, and return its result with a stand-in for its emissions."""
    name = "prov4ml.carbon_tracked_function's emissions"
    warn_unsupported(name, "The run's energy and CO2e are: see `provtrack show`.")
    return f(*args, **kwargs), UnsupportedName(name, has_warned=True)
