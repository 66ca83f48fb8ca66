"""Reads what torch knows of its GPUs, without creating a context or waiting for a device."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from provtrack._probes.sensors.reading import Reading

_COUNTS = {"num_ooms": "out_of_memory", "num_alloc_retries": "allocation_retries"}


class CudaContext(NamedTuple):
    """A device on which this process has a CUDA (or HIP) context."""

    ordinal: int
    uuid: str | None
    pci: str | None  # domain:bus:device


def contexts() -> list[CudaContext]:
    """List the devices in use. `current_device()` is per thread, and this is not the loop's."""
    torch: Any = sys.modules.get("torch")
    try:
        if not torch.cuda.is_initialized():
            return []
        return [
            _context(ordinal, torch.cuda.get_device_properties(ordinal))
            for ordinal in range(torch.cuda.device_count())
            if torch._C._cuda_hasPrimaryContext(ordinal)
        ]
    except (AttributeError, RuntimeError):  # torch is absent or half imported, or CUDA has failed
        return []


def _context(ordinal: int, properties: object) -> CudaContext:
    uuid = getattr(properties, "uuid", None)
    parts: list[Any] = [
        getattr(properties, f"pci_{n}_id", None) for n in ("domain", "bus", "device")
    ]
    pci = None if None in parts else "{:04x}:{:02x}:{:02x}".format(*parts)
    return CudaContext(ordinal, None if uuid is None else str(uuid), pci)


def allocator_memory(uuid_of: Callable[[CudaContext], str | None]) -> Iterator[Reading]:
    """Read the caching allocator's figures. A peak runs from the program's last reset of it."""
    for context in contexts():
        stats = sys.modules["torch"].cuda.memory_stats_as_nested_dict(context.ordinal)
        fallback = f"GPU-{context.uuid}" if context.uuid else f"cuda:{context.ordinal}"
        device = uuid_of(context) or fallback
        for kind in ("allocated", "reserved"):
            figures = stats.get(f"{kind}_bytes", {}).get("all", {})
            for key, name in (("current", kind), ("peak", f"peak_{kind}")):
                if key in figures:
                    yield Reading(f"torch_memory_{name}_bytes", figures[key], device)
        for key, name in _COUNTS.items():
            if key in stats:
                yield Reading(f"torch_{name}_count", stats[key], device)
