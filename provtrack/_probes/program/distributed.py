"""Reads what torch knows of a rank's peers, with no collective and no call to a device."""

import contextlib
import gc
import json
import sys
from typing import Any

from provtrack._format.events import Collectives

# These names are private, so each use allows for their absence.
_RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_ERRORS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def _process_groups() -> list[Any]:
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    try:
        return list(c10d._world.pg_map)
    except _ERRORS:
        return []


def has_peers() -> bool:
    """Tell whether this process is in a process group of two or more."""
    return any(group.size() > 1 for group in _process_groups())


def count_collectives() -> int:
    """Count the collectives that this process has begun, in all its groups."""
    count = 0
    for group in _process_groups():
        with contextlib.suppress(*_ERRORS):  # only some backends count
            count += group._get_sequence_number_for_group()
    return count


def read_collectives() -> list[Collectives]:
    """Read each group's counts from torch's flight recorder, which answers during a hang."""
    counts = []
    for name in _RECORDERS if _process_groups() else ():
        with contextlib.suppress(*_ERRORS):
            dump = getattr(sys.modules["torch"]._C._distributed_c10d, name)
            # Listing the collectives themselves would query CUDA events.
            for group, status in json.loads(dump(includeCollectives=False))["pg_status"].items():
                enqueued = int(status["last_enqueued_collective"])
                completed = int(status["last_completed_collective"])
                counts.append(Collectives(group=group, enqueued=enqueued, completed=completed))
    return counts


def coordinates_in(mesh: Any) -> dict[str, int]:
    """Return this rank's place in a `DeviceMesh`. It is empty if the dimensions have no names."""
    return dict(zip(mesh.mesh_dim_names or (), mesh.get_coordinate() or (), strict=False))


def find_coordinates() -> dict[str, int]:
    """Return this rank's place in the meshes that exist. Beside torch it takes about 20 ms."""
    kind = getattr(sys.modules.get("torch.distributed.device_mesh"), "DeviceMesh", None)
    if kind is None or not has_peers():
        return {}
    places = []
    for found in gc.get_referrers(kind):  # torch keeps no list of its meshes
        if type(found) is kind:
            with contextlib.suppress(*_ERRORS):
                places.append(coordinates_in(found))
    return max(places, key=len, default={})


def is_in_ddp(optimiser: Any) -> bool:
    """Tell whether any DDP wrapper has the optimiser's weights, even one that is never called."""
    if not has_peers():
        return False
    kind = sys.modules["torch"].nn.parallel.DistributedDataParallel
    weights = {id(weight) for group in optimiser.param_groups for weight in group["params"]}
    wrappers = (found for found in gc.get_referrers(kind) if type(found) is kind)
    return any(id(weight) in weights for wrapper in wrappers for weight in wrapper.parameters())
