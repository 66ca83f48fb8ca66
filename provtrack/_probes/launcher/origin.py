"""Finds what the ranks of a launch have in common where their launcher gives them no id."""

import contextlib
import ipaddress
import itertools
import os
import socket
from typing import TYPE_CHECKING

from provtrack._format.paths import stable_hex
from provtrack._probes.launcher.variables import MPICH, PMI, TORCHRUN, Launcher
from provtrack._storage.liveness import identify

if TYPE_CHECKING:
    import psutil


def launcher_process(launcher: Launcher) -> str | None:
    """Identify the process that gave this one its rank, whatever shells lie between them."""
    process = _nearest_without_rank(launcher)
    return None if process is None else identify(process.pid).model_dump_json()


def shared_address(world_size: int | None) -> str | None:
    """Return a value that all ranks of this launch have, and no launch that runs beside it."""
    env = os.environ
    if "MASTER_ADDR" in env and (TORCHRUN.rank_info() or not PMI.rank_info()):
        host = None if has_remote_master() else socket.gethostname()
        master = env["MASTER_ADDR"], env.get("MASTER_PORT")
        return stable_hex(16, world_size, host, master, env.get(TORCHRUN.marker))
    proxy = _nearest_without_rank(MPICH) if PMI.rank_info() else None
    if proxy is None:
        return None
    return stable_hex(16, world_size, _mpiexec_address(proxy) or identify(proxy.pid))


def has_remote_master() -> bool:
    """Tell whether MASTER_ADDR is set to an address that other machines can reach."""
    master = os.environ.get("MASTER_ADDR") or "localhost"
    try:
        address = ipaddress.ip_address(master)
    except ValueError:
        return master != "localhost"
    return not (address.is_loopback or address.is_unspecified)


def _mpiexec_address(proxy: "psutil.Process") -> str | None:
    """MPICH starts a proxy on each node, and gives them all the address of mpiexec."""
    import psutil

    with contextlib.suppress(psutil.Error, OSError):
        arguments = dict(itertools.pairwise(proxy.cmdline()))
        return arguments.get("--control-port")
    return None


def _nearest_without_rank(launcher: Launcher) -> "psutil.Process | None":
    """Find the nearest ancestor that was not started with this process's rank variables."""
    import psutil

    names = (launcher.rank, launcher.world_size, launcher.marker)
    with contextlib.suppress(psutil.Error, OSError):
        for ancestor in psutil.Process().parents():
            with contextlib.suppress(psutil.AccessDenied):  # as for a container's setuid starter
                variables = ancestor.environ()
                if any(variables.get(name) != os.environ.get(name) for name in names):
                    return ancestor
    return None
