"""Reads AMD GPUs through the `amdsmi` package that comes with ROCm."""

import importlib
import os
from pathlib import Path
from typing import Any, Self

from provtrack._forks import no_fork, no_fork_in_driver
from provtrack._format.events import Device
from provtrack._probes.sensors.gpus import Gpu, GpuProbe, Values
from provtrack._probes.sensors.torch_cuda import CudaContext

DRIVER = Path("/dev/kfd")
# Older releases pass on a field of all ones, where newer ones say "N/A".
_ALL_ONES = (2**16 - 1, 2**32 - 1, 2**64 - 1)


class AmdProbe(GpuProbe):
    @classmethod
    def open(cls, local_rank: int | None) -> Self | None:
        """Connect to the driver. Return None if there is none that works."""
        if not DRIVER.exists():  # without ROCm, importing amdsmi prints complaints
            return None
        try:
            with no_fork():
                smi = importlib.import_module("amdsmi")
        except (ImportError, OSError, KeyError, AttributeError):  # its library is absent or older
            return None
        try:
            smi.amdsmi_get_processor_handles()
        except smi.AmdSmiException:
            pass  # the program has not initialised the library
        else:
            return cls(smi, local_rank, is_borrowed=True)
        try:
            with no_fork_in_driver():
                smi.amdsmi_init()
        except smi.AmdSmiException:
            return None
        return cls(smi, local_rank, is_borrowed=False)

    def __init__(self, smi: Any, local_rank: int | None, *, is_borrowed: bool) -> None:
        self._smi, self._is_borrowed = smi, is_borrowed
        self._by_pci: dict[str, Gpu] = {}
        visible = self._find()
        # The runtime applies the first variable, and HIP then chooses among what is left.
        hip = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
        for setting in (os.environ.get("ROCR_VISIBLE_DEVICES"), hip):
            visible = visible if setting is None else self._choose(visible, setting)
        super().__init__(
            visible,
            [self._describe(gpu) for gpu in visible],
            local_rank,
            gpu_queries=[self._utilization, self._memory],
            board_queries=[
                self._energy,
                self._power,
                self._temperature,
                self._clocks,
                self._throttling,
            ],
        )

    def _find(self) -> list[Gpu]:
        """List the GPUs in HIP's order. A board's partitions differ only in their PCI function."""
        by_address = []
        for handle in self._query("processor_handles") or []:
            uuid = self._query("gpu_device_uuid", handle)
            if uuid:
                by_address.append(
                    (self._query("gpu_device_bdf", handle) or uuid, Gpu(uuid, handle))
                )
        boards: dict[str, list[Gpu]] = {}
        for address, gpu in sorted(by_address, key=lambda pair: pair[0]):
            boards.setdefault(address.partition(".")[0], []).append(gpu)
        gpus = []
        for pci, parts in boards.items():
            if len(parts) == 1:
                self._by_pci[pci] = parts[0]
                gpus += parts
            else:
                gpus += [part._replace(board=parts[0]) for part in parts]
        return sorted(gpus, key=lambda gpu: _number(self._hip_info(gpu), "hip_id") or 0)

    def _choose(self, gpus: list[Gpu], setting: str) -> list[Gpu]:
        chosen: list[Gpu] = []
        for entry in map(str.strip, setting.split(",")):
            if entry.isdecimal():
                matches = gpus[int(entry) :][:1]
            else:
                matches = [gpu for gpu in gpus if entry and self._hip_uuid(gpu).startswith(entry)]
            if len(matches) != 1 or matches[0] in chosen:
                break
            chosen += matches
        return chosen

    def _hip_info(self, gpu: Gpu) -> dict[str, Any]:
        return self._query("gpu_enumeration_info", gpu.handle) or {}

    def _hip_uuid(self, gpu: Gpu) -> str:
        return str(self._hip_info(gpu).get("hip_uuid", ""))

    def _describe(self, gpu: Gpu) -> Device:
        total = dict(self._memory(gpu.handle)).get("gpu_memory_total_bytes")
        return Device(
            uuid=gpu.uuid,
            name=(self._query("gpu_asic_info", gpu.handle) or {}).get("market_name"),
            memory_bytes=None if total is None else int(total),
            driver=(self._query("gpu_driver_info", gpu.handle) or {}).get("driver_version"),
        )

    def _match(self, context: CudaContext) -> Gpu | None:
        return self._by_pci.get(context.pci or "")

    def _release(self) -> None:
        if not self._is_borrowed:  # shutting down would end the program's own use of it
            self._smi.amdsmi_shut_down()

    def _query(self, what: str, *arguments: object) -> Any:
        """Return the answer, or None if the device, or this release of amdsmi, cannot tell."""
        query = getattr(self._smi, f"amdsmi_get_{what}", None)
        try:
            return query(*arguments) if query else None
        except self._smi.AmdSmiException:
            return None

    def _utilization(self, handle: object) -> Values:
        yield (
            "gpu_utilization_percent",
            _number(self._query("gpu_activity", handle), "gfx_activity"),
        )

    def _memory(self, handle: object) -> Values:
        usage = self._query("gpu_vram_usage", handle) or {}
        for kind in ("used", "total"):
            mebibytes = usage.get(f"vram_{kind}")
            if isinstance(mebibytes, int):
                yield f"gpu_memory_{kind}_bytes", mebibytes << 20

    def _energy(self, handle: object) -> Values:
        counter = self._query("energy_count", handle)
        ticks = _number(counter, "energy_accumulator", "power")
        microjoules = _number(counter, "counter_resolution")
        if ticks and microjoules:
            yield "gpu_energy_joules", ticks * microjoules / 1e6

    def _power(self, handle: object) -> Values:
        info = self._query("power_info", handle)
        # A board has one of the two sensors, and may give zero for the other.
        watts = _number(info, "current_socket_power") or _number(info, "average_socket_power")
        if watts:
            yield "gpu_power_watts", watts

    def _temperature(self, handle: object) -> Values:
        places, now = self._smi.AmdSmiTemperatureType, self._smi.AmdSmiTemperatureMetric.CURRENT
        for place in (places.HOTSPOT, places.EDGE):
            celsius = self._query("temp_metric", handle, place, now)
            if _is_known(celsius):
                yield "gpu_temperature_celsius", celsius
                return

    def _clocks(self, handle: object) -> Values:
        clocks = self._smi.AmdSmiClkType
        for name, clock in (("gpu_clock_mhz", clocks.GFX), ("gpu_memory_clock_mhz", clocks.MEM)):
            yield name, _number(self._query("clock_info", handle, clock), "clk", "cur_clk")

    def _throttling(self, handle: object) -> Values:
        status = _number(self._query("gpu_metrics_info", handle), "throttle_status")
        if status is not None:
            yield "gpu_throttled_percent", 100 if status else 0


def _is_known(value: object) -> bool:
    return isinstance(value, int | float) and value not in _ALL_ONES


def _number(answer: dict[str, Any] | None, *keys: str) -> float | None:
    """Return the first of these fields that has a value. Releases differ in what they call them."""
    values: list[Any] = [(answer or {}).get(key) for key in keys]
    return next((value for value in values if _is_known(value)), None)
