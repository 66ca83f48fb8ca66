"""Sums up a rank's weights now and then, so that a reader can compare data-parallel replicas."""

import math
import sys
import weakref
from typing import Any

from provtrack._format.events import Fingerprint
from provtrack._format.paths import stable_hex
from provtrack._probes.program.distributed import is_in_ddp
from provtrack._recorder.calls.cuda import is_capturing
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.health.schedule import next_count

_MAX_OPTIMISERS = 8


class _Progress:
    def __init__(self, number: int, optimiser: Any) -> None:
        self.number, self.optimiser = number, weakref.ref(optimiser)
        self.count = self.due = 0


class Fingerprints:
    """Takes the fingerprints of one rank. It calls no collective, and waits for no device."""

    def __init__(self, channel: Channel, devices: Devices) -> None:
        self._channel, self._devices = channel, devices
        self._progress: dict[int, _Progress] = {}  # by the id of the optimiser
        self._n_optimisers = 0

    def before_step(self, optimiser: Any, first_step: int | None, step: int = 0) -> int:
        """Count a step, and return how many lie between it and the next fingerprint.

        Its number is counted from `first_step` if that is given, and is `step` otherwise.
        """
        progress = self._progress.get(id(optimiser))
        if progress is None or progress.optimiser() is not optimiser:
            if self._n_optimisers == _MAX_OPTIMISERS:
                return 0
            progress = self._progress[id(optimiser)] = _Progress(self._n_optimisers, optimiser)
            self._n_optimisers += 1
        count = progress.count
        progress.count = count + 1
        if count != progress.due:
            return progress.due - progress.count
        weights = _replicated_weights(optimiser)
        progress.due = next_count(count, weights)
        if weights and not is_capturing():
            step = step if first_step is None else first_step + count
            place = {"optimiser": progress.number, "count": count, "step": step}
            self._take(weights, place | {"in_ddp": count == 0 and is_in_ddp(optimiser)})
        return progress.due - progress.count

    def count_steps(self, optimiser_id: int, count: int) -> None:
        """Count the steps for which `before_step` was not called."""
        if optimiser_id in self._progress:
            self._progress[optimiser_id].count += count

    def _take(self, weights: list[Any], place: dict[str, Any]) -> None:
        torch = sys.modules["torch"]
        integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
        # A sum of integers is the same in any order, and shows a change to any bit.
        bits = [weight.view(integers[weight.element_size()]) for weight in weights]
        sums = torch.stack([each.sum(dtype=each.dtype) for each in bits])
        norms = torch.stack(torch._foreach_norm([w for w in weights if w.element_size() > 1]))

        def record(copies: list[Any]) -> None:
            checksum, norm = stable_hex(16, copies[0].tolist()), math.fsum(copies[1].tolist())
            event = Fingerprint(
                checksum=checksum, norm=norm if math.isfinite(norm) else None, **place
            )
            self._channel.flusher.add_event(event)

        if sums.is_cpu:
            record([sums, norms])
        else:
            self._devices.fetch([sums, norms], record)


def _replicated_weights(optimiser: Any) -> list[Any]:
    """List the weights on the optimiser's first device, less shards that no other rank can have."""
    torch, weights = sys.modules["torch"], []
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            weight = parameter.detach()
            if hasattr(weight, "placements"):
                if not any(placement.is_replicate() for placement in weight.placements):
                    continue
                weight = weight.to_local()
            is_plain = type(weight) is torch.Tensor and weight.layout == torch.strided
            if is_plain and weight.is_floating_point() and (weight.is_cpu or weight.is_cuda):
                weights.append(weight)
    return [weight for weight in weights if weight.device == weights[0].device]
