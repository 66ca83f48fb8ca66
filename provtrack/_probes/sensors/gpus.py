"""What the GPU vendors have in common: which devices are this rank's, and their sensors."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from provtrack._format.events import Device
from provtrack._probes.sensors.reading import Reading, Sensor
from provtrack._probes.sensors.torch_cuda import Context, contexts

Values = Iterator[tuple[str, float]]
Query = Callable[[object], Values]


class Gpu(NamedTuple):
    """A board, or a part of one, such as a MIG instance."""

    uuid: str
    handle: object
    instances: Sequence["Gpu"] = ()
    board: "Gpu | None" = None


class Share(NamedTuple):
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
        of_gpu: Sequence[Query],
        of_board: Sequence[Query],
    ) -> None:
        self.devices = devices
        self._visible, self._local_rank = visible, local_rank
        self._of_gpu, self._of_board = of_gpu, of_board
        self._is_open = True

    def share(self) -> Share:
        """Decided at each sample, since a program picks its device after it starts a run."""
        rank = self._local_rank
        held = {context.ordinal: context for context in contexts()}
        if rank and held.keys() == {0, rank}:
            del held[0]  # ranks often leave a stray context on the default device
        if used := [gpu for context in held.values() if (gpu := self.identify(context))]:
            return Share(used, is_certain=True)
        if rank is not None and 0 <= rank < len(self._visible):
            return Share([self._visible[rank]], is_certain=False)
        return Share(self._visible, is_certain=False)

    def identify(self, context: Context) -> Gpu | None:
        # By position only as a last resort: CUDA numbers unlike boards fastest first.
        return self._match(context) or next(iter(self._visible[context.ordinal :]), None)

    def sensors(self, gpus: Sequence[Gpu]) -> dict[str, Sensor]:
        """One for each query of each device, by name, so that a slow one can be left behind."""
        return {
            f"The {query.__name__.lstrip('_')} sensor of {device.uuid}": functools.partial(
                self._read, device, query
            )
            for gpu in gpus
            for device, queries in ((gpu.board or gpu, self._of_board), (gpu, self._of_gpu))
            for query in queries
        }

    def sample(self) -> Iterator[Reading]:
        for sensor in self.sensors(self.share().gpus).values():
            yield from sensor()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._release()

    def _read(self, gpu: Gpu, query: Query) -> Iterator[Reading]:
        if self._is_open:
            for name, value in query(gpu.handle):
                yield Reading(name, value, device=gpu.uuid, scope="device")

    @abc.abstractmethod
    def _match(self, context: Context) -> Gpu | None:
        """The device that torch's description names beyond doubt."""

    @abc.abstractmethod
    def _release(self) -> None:
        """Let go of the driver."""
