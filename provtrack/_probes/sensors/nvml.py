"""NVIDIA GPUs, through NVML, which needs no CUDA context."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

from provtrack._forks import no_fork, no_fork_in_driver
from provtrack._format.events import Device
from provtrack._probes.sensors.gpus import Gpu, GpuProbe, Values
from provtrack._probes.sensors.torch_cuda import Context

with no_fork():
    import pynvml

# Bits of NVML's reasons for a lowered clock. Being idle, or set to a clock, is not throttling.
_BY_POWER = 0x4 | 0x80
_BY_HEAT = 0x20 | 0x40
_BY_HARDWARE = 0x8


class NvmlProbe(GpuProbe):
    @classmethod
    def open(cls, local_rank: int | None) -> Self | None:
        """Connect to the driver; None if there is none that works."""
        try:
            with no_fork_in_driver():
                pynvml.nvmlInit()
        except pynvml.NVMLError:
            return None
        return cls(local_rank)

    def __init__(self, local_rank: int | None) -> None:
        self._boards = list(_boards())
        visible = _visible(self._boards, os.environ.get("CUDA_VISIBLE_DEVICES"))
        super().__init__(
            visible,
            [_describe(gpu) for gpu in visible],
            local_rank,
            gpu_queries=[_utilization, _memory],
            board_queries=[_energy, _power, _temperature, _clocks, _throttling],
        )

    def _match(self, context: Context) -> Gpu | None:
        gpus = (gpu for board in self._boards for gpu in board.instances or [board])
        return next((gpu for gpu in gpus if context.uuid and gpu.uuid.endswith(context.uuid)), None)

    def _release(self) -> None:
        """NVML counts its users, so the program's own use of it goes on."""
        _ask(pynvml.nvmlShutdown)


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    """The answer to an NVML query; None if it is unsupported, forbidden or the GPU is lost."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _utilization(handle: object) -> Values:
    if (rates := _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)) is not None:
        yield "gpu_utilization_percent", rates.gpu


def _memory(handle: object) -> Values:
    if (memory := _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)) is not None:
        yield "gpu_memory_used_bytes", memory.used
        yield "gpu_memory_total_bytes", memory.total


def _energy(handle: object) -> Values:
    if (millijoules := _ask(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)) is not None:
        yield "gpu_energy_joules", millijoules / 1000


def _power(handle: object) -> Values:
    if (milliwatts := _ask(pynvml.nvmlDeviceGetPowerUsage, handle)) is not None:
        yield "gpu_power_watts", milliwatts / 1000


def _temperature(handle: object) -> Values:
    celsius = _ask(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    if celsius is not None:
        yield "gpu_temperature_celsius", celsius


def _clocks(handle: object) -> Values:
    clocks = {"gpu_clock_mhz": pynvml.NVML_CLOCK_SM, "gpu_memory_clock_mhz": pynvml.NVML_CLOCK_MEM}
    for name, clock in clocks.items():
        if (mhz := _ask(pynvml.nvmlDeviceGetClockInfo, handle, clock)) is not None:
            yield name, mhz


def _throttling(handle: object) -> Values:
    # The query was renamed, and a driver or its binding may know only one of the names.
    for word in ("Event", "Throttle"):
        query = getattr(pynvml, f"nvmlDeviceGetCurrentClocks{word}Reasons", None)
        if query is not None and (bits := _ask(query, handle)) is not None:
            yield "gpu_throttle_reasons_bitmask", bits
            yield "gpu_throttled_percent", 100 * bool(bits & (_BY_POWER | _BY_HEAT | _BY_HARDWARE))
            yield "gpu_throttled_by_power_percent", 100 * bool(bits & _BY_POWER)
            yield "gpu_throttled_by_heat_percent", 100 * bool(bits & _BY_HEAT)
            return


def _describe(gpu: Gpu) -> Device:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, gpu.handle)
    return Device(
        uuid=gpu.uuid,
        name=_ask(pynvml.nvmlDeviceGetName, gpu.handle),
        memory_bytes=None if memory is None else memory.total,
        driver=_ask(pynvml.nvmlSystemGetDriverVersion),
    )


def _boards() -> Iterator[Gpu]:
    for board in _enumerate(pynvml.nvmlDeviceGetCount, pynvml.nvmlDeviceGetHandleByIndex):
        instances = _enumerate(
            pynvml.nvmlDeviceGetMaxMigDeviceCount,
            pynvml.nvmlDeviceGetMigDeviceHandleByIndex,
            board.handle,
        )
        yield board._replace(instances=[each._replace(board=board) for each in instances])


def _enumerate(
    count: Callable[..., int], handle_at: Callable[..., object], *parent: object
) -> Iterator[Gpu]:
    """Skips empty MIG slots, and boards that this process may not open: CUDA skips those too."""
    for index in range(_ask(count, *parent) or 0):
        handle = _ask(handle_at, *parent, index)
        if handle is not None and (uuid := _ask(pynvml.nvmlDeviceGetUUID, handle)):
            yield Gpu(uuid, handle)


def _visible(boards: list[Gpu], setting: str | None) -> list[Gpu]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: a bad entry ends the list, a repeat empties it."""
    chosen = boards if setting is None else []
    for entry in setting.split(",") if setting else ():
        matches = _matches(boards, entry.strip())
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []
        chosen += matches
    # Given a board that is split up, CUDA takes its first instance.
    return [gpu.instances[0] if gpu.instances else gpu for gpu in chosen]


def _matches(boards: list[Gpu], entry: str) -> list[Gpu]:
    if number := re.match(r"\d+", entry):
        return boards[int(number[0]) :][:1]
    if entry.startswith("GPU-"):
        return [board for board in boards if board.uuid.startswith(entry)]
    if not entry.startswith("MIG-"):
        return []
    return [
        instance
        for board in boards
        for instance in board.instances
        if instance.uuid.startswith(entry) or entry == _old_mig_id(board, instance)
    ]


def _old_mig_id(board: Gpu, instance: Gpu) -> str:
    gpu_instance = _ask(pynvml.nvmlDeviceGetGpuInstanceId, instance.handle)
    compute_instance = _ask(pynvml.nvmlDeviceGetComputeInstanceId, instance.handle)
    return f"MIG-{board.uuid}/{gpu_instance}/{compute_instance}"
