"""Joins this process to its peers, on the GPUs if there are any."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

__all__: list[str] = []


@contextlib.contextmanager
def process_group(rendezvous: str = "env://") -> Iterator[torch.device]:
    """Yield this rank's device. With no launcher, the group is this process alone."""
    torch.set_num_threads(1)  # the ranks share the cores
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device, backend = _device_and_backend(int(os.environ.get("LOCAL_RANK", 0)), ranks_here)
    if device.type == "cuda":
        torch.cuda.set_device(device)

    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks_here == size:
        _use_loopback()
    dist.init_process_group(
        backend, store=_rendezvous_store(rendezvous, rank, size), rank=rank, world_size=size
    )
    try:
        yield device
    finally:
        dist.destroy_process_group()


def _device_and_backend(local_rank: int, ranks_here: int) -> tuple[torch.device, str]:
    """Share out the GPUs. NCCL refuses two ranks on one GPU, so those that share use gloo."""
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not n_gpus:
        return torch.device("cpu"), "gloo"
    has_own_gpu = n_gpus >= ranks_here and dist.is_nccl_available()
    return torch.device("cuda", local_rank % n_gpus), "nccl" if has_own_gpu else "gloo"


def _rendezvous_store(rendezvous: str, rank: int, size: int) -> Any:
    untyped_dist: Any = dist  # torch hides these public names from type checkers
    if "RANK" not in os.environ:
        return untyped_dist.HashStore()
    store, _, _ = next(untyped_dist.rendezvous(rendezvous, rank, size))
    # torchrun's store outlives a restart, and still holds the addresses of the dead ranks.
    return untyped_dist.PrefixStore(f"try{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def _use_loopback() -> None:
    """Keep ranks that are all on one machine from listening on the network."""
    if sys.platform != "win32":  # where the loopback interface has no fixed name
        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo" if sys.platform == "linux" else "lo0")
