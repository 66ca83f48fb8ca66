"""Reads NVIDIA GPUs through NVML, which needs no CUDA context."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from provtrack._forks import no_fork, no_fork_in_driver
from provtrack._format.events import Device
from provtrack._probes.sensors.gpus import Gpu, GpuProbe, Values
from provtrack._probes.sensors.torch_cuda import CudaContext

with no_fork():
    import pynvml

# Bits of NVML's reasons for a lowered clock. Being idle, or set to a clock, is not throttling.
_BY_POWER = 0x4 | 0x80
_BY_HEAT = 0x20 | 0x40
_BY_HARDWARE = 0x8
_BY_POLICY = 0x200 | 0x400  # the limits of the board and of reliability
_THROTTLE_BITS = {
    "gpu_throttled_percent": _BY_POWER | _BY_HEAT | _BY_HARDWARE | _BY_POLICY,
    "gpu_throttled_by_power_percent": _BY_POWER,
    "gpu_throttled_by_heat_percent": _BY_HEAT,
}


class NvmlProbe(GpuProbe):
    @classmethod
    def open(cls, local_rank: int | None) -> Self | None:
        """Connect to the driver. Return None if there is none that works."""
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
            board_queries=[_energy, _power, _temperature, _clocks, _throttling, _ecc_errors],
        )

    def _match(self, context: CudaContext) -> Gpu | None:
        gpus = (gpu for board in self._boards for gpu in board.instances or [board])
        return next((gpu for gpu in gpus if context.uuid and gpu.uuid.endswith(context.uuid)), None)

    def _release(self) -> None:
        """NVML counts its users, so the program's own use of it goes on."""
        _query(pynvml.nvmlShutdown)


def _query(query: Callable[..., Any], *arguments: object) -> Any:
    """Return NVML's answer, or None if it is unsupported or forbidden, or the GPU is lost."""
    try:
        answer = query(*arguments)
    except pynvml.NVMLError:
        return None
    return answer.decode() if isinstance(answer, bytes) else answer  # old bindings give bytes


def _query_any(names: Sequence[str], *arguments: object) -> Any:
    """Ask by a query's newest name first. A driver or its binding may know only one of them."""
    queries = filter(None, (getattr(pynvml, name, None) for name in names))
    answers = (_query(query, *arguments) for query in queries)
    return next((answer for answer in answers if answer is not None), None)


def _utilization(handle: object) -> Values:
    rates = _query(pynvml.nvmlDeviceGetUtilizationRates, handle)
    if rates is not None:
        yield "gpu_utilization_percent", rates.gpu


def _memory(handle: object) -> Values:
    # The first version counts the driver's reserve as used, which nvidia-smi does not.
    version = getattr(pynvml, "nvmlMemory_v2", None)
    memory = _query(pynvml.nvmlDeviceGetMemoryInfo, handle, version) if version else None
    memory = memory or _query(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if memory is not None:
        yield "gpu_memory_used_bytes", memory.used
        yield "gpu_memory_total_bytes", memory.total


def _energy(handle: object) -> Values:
    millijoules = _query(pynvml.nvmlDeviceGetTotalEnergyConsumption, handle)
    if millijoules is not None:
        yield "gpu_energy_joules", millijoules / 1000


def _power(handle: object) -> Values:
    milliwatts = _query(pynvml.nvmlDeviceGetPowerUsage, handle)
    if milliwatts is not None:
        yield "gpu_power_watts", milliwatts / 1000


def _temperature(handle: object) -> Values:
    names = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature")
    yield "gpu_temperature_celsius", _query_any(names, handle, pynvml.NVML_TEMPERATURE_GPU)


def _clocks(handle: object) -> Values:
    yield "gpu_clock_mhz", _query(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM)
    yield (
        "gpu_memory_clock_mhz",
        _query(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
    )


def _throttling(handle: object) -> Values:
    names = [f"nvmlDeviceGetCurrentClocks{word}Reasons" for word in ("Event", "Throttle")]
    reasons = _query_any(names, handle)
    if reasons is not None:
        yield "gpu_throttle_reasons_bitmask", reasons
        for name, bits in _THROTTLE_BITS.items():
            yield name, 100 if reasons & bits else 0


def _ecc_errors(handle: object) -> Values:
    """Read the errors of memory since the driver was loaded."""
    kinds = {
        "corrected": pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
        "uncorrected": pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
    }
    for name, kind in kinds.items():
        count = _query(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, pynvml.NVML_VOLATILE_ECC)
        yield f"gpu_ecc_{name}_errors_count", count


def _describe(gpu: Gpu) -> Device:
    memory = _query(pynvml.nvmlDeviceGetMemoryInfo, gpu.handle)
    return Device(
        uuid=gpu.uuid,
        name=_query(pynvml.nvmlDeviceGetName, gpu.handle),
        memory_bytes=None if memory is None else memory.total,
        driver=_query(pynvml.nvmlSystemGetDriverVersion),
    )


def _boards() -> Iterator[Gpu]:
    for board in _enumerate(pynvml.nvmlDeviceGetCount, pynvml.nvmlDeviceGetHandleByIndex):
        instances = _enumerate(
            pynvml.nvmlDeviceGetMaxMigDeviceCount,
            pynvml.nvmlDeviceGetMigDeviceHandleByIndex,
            board.handle,
        )
        yield board._replace(instances=[part._replace(board=board) for part in instances])


def _enumerate(
    count: Callable[..., int], handle_at: Callable[..., object], *parent: object
) -> Iterator[Gpu]:
    """List devices as CUDA does, without empty MIG slots or boards that may not be opened."""
    for index in range(_query(count, *parent) or 0):
        handle = _query(handle_at, *parent, index)
        uuid = None if handle is None else _query(pynvml.nvmlDeviceGetUUID, handle)
        if uuid:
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
    number = re.match(r"\d+", entry)
    if number:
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
    gpu_instance = _query(pynvml.nvmlDeviceGetGpuInstanceId, instance.handle)
    compute_instance = _query(pynvml.nvmlDeviceGetComputeInstanceId, instance.handle)
    return f"MIG-{board.uuid}/{gpu_instance}/{compute_instance}"
