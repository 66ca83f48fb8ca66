"""Joins this process to its peers, on GPUs if there is one for each."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

__all__: list[str] = []


@contextlib.contextmanager
def process_group(rendezvous: str = "env://") -> Iterator[torch.device]:
    """Yield this rank's device. With no launcher, the group is this process alone."""
    torch.set_num_threads(1)  # the ranks share the cores
    device, backend = torch.device("cpu"), "gloo"
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if dist.is_nccl_available() and torch.cuda.device_count() >= ranks_here:
        device, backend = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))), "nccl"
        torch.cuda.set_device(device)

    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks_here == size:
        _use_loopback()
    dist.init_process_group(
        backend, store=_meet(rendezvous, rank, size), rank=rank, world_size=size
    )
    try:
        yield device
    finally:
        dist.destroy_process_group()


def _meet(rendezvous: str, rank: int, size: int) -> Any:
    stores: Any = dist  # torch hides these public names from type checkers
    if "RANK" not in os.environ:
        return stores.HashStore()
    store, _, _ = next(stores.rendezvous(rendezvous, rank, size))
    # torchrun's store outlives a restart, and still holds the addresses of the dead ranks.
    return stores.PrefixStore(f"try{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _use_loopback() -> None:
    """Ranks on one machine have no reason to listen on the network."""
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, "lo" if os.uname().sysname == "Linux" else "lo0")
