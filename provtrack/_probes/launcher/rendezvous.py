"""torch's own key-value stores, used so that no rank waits: the first value offered wins."""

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
from provtrack._storage.liveness import identify, is_alive, this_process

Agree = Callable[[str, str], str]

_inherited_group = False


class Round(NamedTuple):
    """One start of all the workers of a torchrun job."""

    job: str
    number: int
    agree: Agree


def process_group() -> tuple[int, int] | None:
    """This process's rank and world size, if it has joined a process group."""
    dist = sys.modules.get("torch.distributed")
    if dist is None or _inherited_group or not (dist.is_available() and dist.is_initialized()):
        return None
    return dist.get_rank(), dist.get_world_size()


def group_round() -> Round:
    agree = _agreement(sys.modules["torch.distributed"].distributed_c10d._get_default_store())
    return Round(agree("job", random_hex(16)), 0, agree)


def agent_round(rank: int, world_size: int) -> Round | None:
    """Join torchrun's current round. None in a rank's child, which only inherited its variables.

    Agents count only their own restarts, so nodes can disagree on TORCHELASTIC_RESTART_COUNT. A
    new round is therefore one in which this rank's seat is free, as well as of the right count.
    """
    dist = importlib.import_module("torch.distributed")
    env = os.environ
    store = dist.TCPStore(
        env["MASTER_ADDR"], int(env["MASTER_PORT"]), is_master=False, timeout=timedelta(seconds=15)
    )
    agree, worker = _agreement(store), _worker().model_dump_json()
    terms = {
        "size": str(world_size),
        f"node/{env.get('GROUP_RANK')}": env.get("TORCHELASTIC_RESTART_COUNT", "0"),
    }
    number = next(n for n in itertools.count() if not store.check([f"provtrack/{n + 1}/size"]))
    while True:
        if all(agree(f"{number}/{key}", value) == value for key, value in terms.items()):
            holder = agree(seat := f"{number}/rank/{rank}", worker)
            if holder == worker and _take_turn(agree, seat):
                return Round(agree("job", random_hex(16)), number, agree)
            if holder == worker or is_alive(Process.model_validate_json(holder)):
                return None
        number += 1


def agent() -> str:
    """Names the torchrun agent that started this process."""
    import psutil

    return identify(psutil.Process(_worker().pid).ppid()).model_dump_json()


def _worker() -> Process:
    """The process that the agent started, which may be a shell that runs several scripts.

    The agent makes it the leader of a session, unless it is a function given to elastic_launch.
    """
    import psutil

    with contextlib.suppress(psutil.Error, OSError, AttributeError):  # Windows has no sessions
        theirs = psutil.Process(leader := os.getsid(0)).environ()
        if all(theirs.get(name) == os.environ.get(name) for name in ("RANK", "MASTER_PORT")):
            return identify(leader)
    return this_process()


def _take_turn(agree: Agree, seat: str) -> bool:
    """A worker's processes act as its rank one after another. False while another still does."""
    me = this_process().model_dump_json()
    holders = (agree(f"{seat}/{turn}", me) for turn in itertools.count())
    return me == next(h for h in holders if h == me or is_alive(Process.model_validate_json(h)))


def _agreement(store: Any) -> Agree:
    return lambda key, proposal: str(store.compare_set(f"provtrack/{key}", "", proposal).decode())


def _note_fork() -> None:
    # The child holds a copy of its parent's connection to the store, and must never speak on it.
    global _inherited_group
    _inherited_group = _inherited_group or process_group() is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
