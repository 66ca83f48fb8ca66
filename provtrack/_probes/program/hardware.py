"""Describes the machine's hardware."""

import contextlib
import os
import platform
import socket
from collections.abc import Sequence

from provtrack._forks import no_fork
from provtrack._format.events import Device, Host

with no_fork():
    import psutil


def read_host(devices: Sequence[Device]) -> Host:
    """Describe the whole machine, whatever share of it a container or a scheduler allows."""
    memory_bytes = None
    with contextlib.suppress(OSError):
        memory_bytes = psutil.virtual_memory().total
    return Host(
        name=socket.gethostname(),
        cpu=_cpu_model(),
        cpu_count=os.cpu_count(),
        memory_bytes=memory_bytes,
        devices=list(devices),
    )


def _cpu_model() -> str | None:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", "rb") as lines:
        for line in lines:
            if line.startswith(b"model name"):
                return line.partition(b":")[2].strip().decode(errors="replace")
    return platform.machine() or None
