"""prov4ml's calls for the use of the machine."""

import os
import shutil
import sys
import time
from typing import Any

from provtrack.integrations._adapter import warn_on_error, warn_unsupported
from provtrack.integrations._calls import integer_step, tolerant
from provtrack.integrations.prov4ml._names import as_context
from provtrack.integrations.prov4ml._runs import current_state

_tolerant = tolerant("prov4ml")
_GIB = 2**30
_CPU_ENERGY_COUNTER = "/sys/class/powercap/intel-rapl:0/energy_uj"
# The keys of the first two generations, and the third's for the same readings.
_OLDER_KEYS = {
    "cpu_usage": "cpu_usage_pct",
    "memory_usage": "ram_usage_pct",
    "disk_usage": "disk_usage_pct",
    "gpu_usage": "gpu_usage_pct",
    "gpu_memory_usage": "gpu_memory_usage_pct",
    "gpu_temperature": "gpu_temperature_c",
    "gpu_power_usage": "gpu_power",
}


@_tolerant
def log_system_metrics(context: Any = None, step: Any = 0) -> None:
    """Log the use of the CPU, memory, disk and GPU, in percent, GiB, °C, watts and joules.

    A call does not say which generation it is of, so the keys of all are logged: `cpu_usage` and
    `cpu_usage_pct`, `gpu_power_usage` and `gpu_power`, and so on. With no GPU in use, its usage is
    0, and there is no temperature, power or energy.

    Args:
        context, step: The context and the step.
    """
    state, now = current_state(), time.monotonic()
    values = read_sensors()
    if "gpu_power" in values:  # As in prov4ml, the power now stands for all since the last call.
        values["gpu_energy"] = values["gpu_power"] * (now - state.last_reading_s)
    state.last_reading_s = now
    state.run.log(values, integer_step(step), context=as_context(context))
    if isinstance(context, str | None) and os.access(_CPU_ENERGY_COUNTER, os.R_OK):
        remedy = "The run's own samples of it are in `RunView.system()`."
        warn_unsupported("The CPU's and RAM's power under prov4ml's keys", remedy)


def read_sensors() -> dict[str, float]:
    """Return the readings of this moment, under the keys of every generation."""
    import psutil

    disk, memory = shutil.disk_usage("/"), psutil.virtual_memory()
    values = {
        "cpu_usage_pct": psutil.cpu_percent(),
        "ram_usage_pct": memory.percent,
        "ram_usage_gb": memory.used / _GIB,
        "disk_usage_pct": 100 * disk.used / disk.total,
        "disk_usage_gb": disk.used / _GIB,
    }
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        values |= {"gpu_usage_pct": 0.0, "gpu_memory_usage_pct": 0.0, "gpu_memory_usage_gb": 0.0}
    else:
        with warn_on_error("The GPU's memory in prov4ml.log_system_metrics"):
            free, total = torch.cuda.mem_get_info()
            values["gpu_memory_usage_pct"] = 100 * (1 - free / total)
            values["gpu_memory_usage_gb"] = (total - free) / _GIB
        for key, read, scale in (
            ("gpu_usage_pct", torch.cuda.utilization, 1),
            ("gpu_temperature_c", torch.cuda.temperature, 1),
            ("gpu_power", torch.cuda.power_draw, 1000),
        ):
            with warn_on_error(f"The {key} of prov4ml.log_system_metrics"):
                values[key] = read() / scale
    return values | {old: values[new] for old, new in _OLDER_KEYS.items() if new in values}


@_tolerant
def log_carbon_metrics(context: Any = None, step: Any = None) -> None:
    """Warn that this is not recorded. `provtrack show` gives a run's energy and CO2e.

    Args:
        context, step: Ignored.
    """
    remedy = "The run's energy and CO2e are: see `provtrack show`."
    warn_unsupported("prov4ml.log_carbon_metrics", remedy)
