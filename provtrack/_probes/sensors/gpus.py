"""Finds the GPU driver, and decides for any vendor which devices this rank samples."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from provtrack._forks import no_fork
from provtrack._format.events import Device
from provtrack._probes.sensors.reading import Reading, Sensor
from provtrack._probes.sensors.torch_cuda import CudaContext, contexts

Values = Iterator[tuple[str, float | None]]  # None for what the device cannot tell
Query = Callable[[object], Values]


class Gpu(NamedTuple):
    """A board, or a part of one, such as a MIG instance."""

    uuid: str
    handle: object
    instances: Sequence["Gpu"] = ()
    board: "Gpu | None" = None


class GpuSelection(NamedTuple):
    """The GPUs to sample. Unless `is_certain`, they are only those that the rank might use."""

    gpus: list[Gpu]
    is_certain: bool


class GpuProbe(abc.ABC):
    """Samples the GPUs that this rank uses. `devices` are all that it can see, in CUDA's order."""

    def __init__(
        self,
        visible: list[Gpu],
        devices: list[Device],
        local_rank: int | None,
        *,
        gpu_queries: Sequence[Query],
        board_queries: Sequence[Query],
    ) -> None:
        self.devices = devices
        self._visible, self._local_rank = visible, local_rank
        self._gpu_queries, self._board_queries = gpu_queries, board_queries
        self._is_open = True

    def select(self) -> GpuSelection:
        """Choose the GPUs anew for each sample, since a program picks one after it starts a run."""
        rank = self._local_rank
        by_ordinal = {context.ordinal: context for context in contexts()}
        if rank and by_ordinal.keys() == {0, rank}:
            del by_ordinal[0]  # ranks often leave a stray context on the default device
        used = list(filter(None, map(self.identify, by_ordinal.values())))
        if used:
            return GpuSelection(used, is_certain=True)
        if rank is not None and 0 <= rank < len(self._visible):
            return GpuSelection([self._visible[rank]], is_certain=False)
        return GpuSelection(self._visible, is_certain=False)

    def identify(self, context: CudaContext) -> Gpu | None:
        # Position is the last resort, since CUDA numbers boards of different models fastest first.
        return self._match(context) or next(iter(self._visible[context.ordinal :]), None)

    def sensors(self, gpus: Sequence[Gpu]) -> dict[str, Sensor]:
        """Return a named sensor for each query of each device, so that none holds up another."""
        sensors: dict[str, Sensor] = {}
        for gpu in gpus:
            board = gpu.board or gpu
            for device, queries in ((board, self._board_queries), (gpu, self._gpu_queries)):
                for query in queries:
                    name = f"The {query.__name__.lstrip('_')} sensor of {device.uuid}"
                    sensors[name] = functools.partial(self._read, device, query)
        return sensors

    def sample(self) -> Iterator[Reading]:
        for sensor in self.sensors(self.select().gpus).values():
            yield from sensor()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._release()

    def _read(self, gpu: Gpu, query: Query) -> Iterator[Reading]:
        if self._is_open:
            for name, value in query(gpu.handle):
                if value is not None:
                    yield Reading(name, value, device=gpu.uuid, scope="device")

    @abc.abstractmethod
    def _match(self, context: CudaContext) -> Gpu | None:
        """Return the device that torch's description names beyond doubt."""

    @abc.abstractmethod
    def _release(self) -> None:
        """Disconnect from the driver."""


def open_gpus(local_rank: int | None) -> GpuProbe | None:
    """Connect to the driver of whichever vendor has GPUs here."""
    with no_fork():
        from provtrack._probes.sensors.amd import AmdProbe
        from provtrack._probes.sensors.nvml import NvmlProbe
    nvidia = NvmlProbe.open(local_rank)
    if nvidia is not None and not nvidia.devices:
        nvidia.close()
        nvidia = None
    return nvidia or AmdProbe.open(local_rank)
