"""Lets ranks agree through torch's key-value stores. The first value wins, so no rank waits."""

import contextlib
import importlib
import itertools
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from provtrack._format.events import Process
from provtrack._format.paths import random_hex
from provtrack._probes.launcher.variables import TORCHRUN, TORCHRUN_RESTARTS, RankInfo
from provtrack._storage.liveness import identify, is_alive, this_process

Agree = Callable[[str, str], str]  # takes a key and a proposal, and returns the value that won

_inherited_group = False


class Round(NamedTuple):
    """One start of all the workers of a torchrun job."""

    job: str
    number: int
    agree: Agree


def process_group() -> RankInfo | None:
    """Return this process's rank and world size, if it has joined a process group."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or _inherited_group or not (dist.is_available() and dist.is_initialized()):
        return None
    return RankInfo(dist.get_rank(), dist.get_world_size())


def join_group_round(proposal: str | None) -> Round:
    """Agree on a name for the process group's launch, which may be this rank's proposal."""
    agree = _agreement(sys.modules["torch.distributed"].distributed_c10d._get_default_store())
    return Round(agree("job", proposal or random_hex(16)), 0, agree)


def join_agent_round(info: RankInfo) -> Round | None:
    """Join torchrun's current round. Return None in a rank's child, which has the same variables.

    Agents count only their own restarts, so nodes can disagree on TORCHELASTIC_RESTART_COUNT. A
    new round is therefore one in which this rank is unclaimed, as well as of the right count.
    """
    dist = importlib.import_module("torch.distributed")
    env = os.environ
    store = dist.TCPStore(
        env["MASTER_ADDR"], int(env["MASTER_PORT"]), is_master=False, timeout=timedelta(seconds=15)
    )
    agree, worker = _agreement(store), _worker().model_dump_json()
    expected = {
        "size": str(info.world_size),
        f"node/{env.get('GROUP_RANK')}": env.get(TORCHRUN_RESTARTS, "0"),
    }
    number = 0
    while store.check([f"provtrack/{number + 1}/size"]):
        number += 1
    while True:
        if all(agree(f"{number}/{key}", value) == value for key, value in expected.items()):
            rank_key = f"{number}/rank/{info.rank}"
            holder = agree(rank_key, worker)
            if holder == worker and _take_turn(agree, rank_key):
                return Round(agree("job", random_hex(16)), number, agree)
            if holder == worker or is_alive(Process.model_validate_json(holder)):
                return None
        number += 1


def _worker() -> Process:
    """Find the process that the agent started, which may be a shell that runs several scripts.

    The agent makes it the leader of a session, unless it is a function given to elastic_launch.
    """
    import psutil

    with contextlib.suppress(psutil.Error, OSError, AttributeError):  # Windows has no sessions
        leader = os.getsid(0)
        env = psutil.Process(leader).environ()
        if all(env.get(name) == os.environ.get(name) for name in (TORCHRUN.rank, "MASTER_PORT")):
            return identify(leader)
    return this_process()


def _take_turn(agree: Agree, rank_key: str) -> bool:
    """Claim the rank for this process, unless another process of the same worker still has it."""
    me = this_process().model_dump_json()
    for turn in itertools.count():
        holder = agree(f"{rank_key}/{turn}", me)
        if holder == me or is_alive(Process.model_validate_json(holder)):
            break
    return holder == me


def _agreement(store: Any) -> Agree:
    return lambda key, proposal: str(store.compare_set(f"provtrack/{key}", "", proposal).decode())


def _note_fork() -> None:
    # The child holds a copy of its parent's connection to the store, and must never speak on it.
    global _inherited_group
    _inherited_group = _inherited_group or process_group() is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
