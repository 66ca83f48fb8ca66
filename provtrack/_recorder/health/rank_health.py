"""Starts and stops all that one rank records for `diagnose`."""

import sys
from collections.abc import Callable
from typing import Any

from provtrack._format.events import Mesh, Start
from provtrack._probes.program import distributed
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.calls.phases import Phases
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.health.fingerprints import Fingerprints
from provtrack._recorder.health.gc_pauses import GcPauses
from provtrack._recorder.health.loader_workers import LOADER_WORKERS
from provtrack._recorder.health.watchdog import TICK_S, Watchdog
from provtrack._recorder.threads import Tasks


class RankHealth:
    """Without `hooks` there is only the watchdog, which changes nothing in the process."""

    def __init__(
        self,
        start: Start,
        channel: Channel,
        phases: Phases,
        devices: Devices,
        *,
        hooks: bool,
        has_stats: bool,
    ) -> None:
        self._channel, self._devices, self._has_hooks = channel, devices, hooks
        self._has_peers = start.world_size != 1
        self.watchdog = Watchdog(channel, phases, has_peers=self._has_peers)
        self._gc_pauses = GcPauses(channel, start.host) if hooks and has_stats else None
        self._fingerprints: Fingerprints | None = None
        self._optimiser_hook: Any = None
        self._has_mesh = self._has_stepped = False
        if hooks:
            LOADER_WORKERS.follow()
        self._thread = Tasks("watchdog", channel.failed, tick=self._tick, interval_s=TICK_S)

    def set_mesh(self, coordinates: dict[str, int]) -> None:
        """Record the rank's place. With none given, take it from torch's meshes, if it has any."""
        if not coordinates and not self._has_mesh:
            coordinates = distributed.find_coordinates()
        if coordinates:
            self._has_mesh = True
            self._channel.emit(Mesh(coordinates=coordinates))

    def follow_optimisers(self, first_step: Callable[[], int]) -> None:
        """Have torch report each optimiser's steps. Autolog calls `before_step` itself instead."""
        optimisers, torch = sys.modules.get("torch.optim.optimizer"), sys.modules.get("torch")
        if optimisers is None or torch is None or not (self._has_hooks and self._has_peers):
            return
        is_compiling = torch.compiler.is_dynamo_compiling
        last_id = n_to_skip = n_skipped = 0

        def hook(optimiser: Any, args: object, kwargs: object) -> None:
            """The usual step only counts, since all else is slow after a step's arithmetic."""
            nonlocal last_id, n_to_skip, n_skipped
            if is_compiling():  # a compiled step stays one graph, and has no fingerprints
                return
            if n_skipped < n_to_skip and id(optimiser) == last_id:
                n_skipped += 1
                return
            if self._fingerprints is not None:
                self._fingerprints.count_steps(last_id, n_skipped)
            n_to_skip = self.before_step(optimiser, first_step())
            last_id, n_skipped = id(optimiser), 0

        self._optimiser_hook = optimisers.register_optimizer_step_pre_hook(hook)

    def before_step(self, optimiser: Any, first_step: int | None, step: int = 0) -> int:
        """Note an optimiser's step, and return how many more need only be counted. Never raise."""
        try:
            if not self._has_stepped:
                self._has_stepped = True
                if self._has_peers or distributed.has_peers():
                    self._fingerprints = Fingerprints(self._channel, self._devices)
                    self.set_mesh({})
            if self._fingerprints is not None:
                return self._fingerprints.before_step(optimiser, first_step, step)
        except Exception as error:
            self._fingerprints = None
            message = f"The weights of replicas will not be compared: {error!r}"
            self._channel.notice("fingerprints", message)
        return 0

    @property
    def wants_steps(self) -> bool:
        return self._fingerprints is not None or not self._has_stepped

    def stop(self) -> None:
        self._thread.stop(1.0)
        has_hooks = self._has_hooks
        self.remove_hooks()
        if has_hooks:
            LOADER_WORKERS.release()
        if self._gc_pauses is not None:
            self._gc_pauses.record()

    def remove_hooks(self) -> None:
        """Take back the hooks. A forked child does this too."""
        self._has_hooks = False
        if self._gc_pauses is not None:
            self._gc_pauses.remove()
        if self._optimiser_hook is not None:
            self._optimiser_hook.remove()

    def _tick(self) -> None:
        if self._gc_pauses is not None:
            self._gc_pauses.record()
        self.watchdog.tick()
