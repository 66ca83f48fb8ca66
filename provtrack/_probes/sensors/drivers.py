"""Finds the GPUs of whichever vendor's driver is there."""

from typing import TYPE_CHECKING

from provtrack._forks import no_fork

if TYPE_CHECKING:
    from provtrack._probes.sensors.gpus import GpuProbe


def open_gpus(local_rank: int | None) -> "GpuProbe | None":
    with no_fork():
        from provtrack._probes.sensors.amd import AmdProbe
        from provtrack._probes.sensors.nvml import NvmlProbe
    nvidia = NvmlProbe.open(local_rank)
    if nvidia is not None and not nvidia.devices:
        nvidia.close()
        nvidia = None
    return nvidia or AmdProbe.open(local_rank)
