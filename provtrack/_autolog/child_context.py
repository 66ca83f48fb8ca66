"""What a tracked process tells the processes that it starts, through their environment."""

import json
import os
from collections.abc import Mapping, MutableMapping, Sequence
from typing import NamedTuple

RankInfo = tuple[int, int | None]  # a rank and a world size

_VARIABLE = "PROVTRACK_TRACKED_BY"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_SEATS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("LOCAL_RANK", "WORLD_SIZE"),  # all that Lightning tells the copies of the script
)
_RESTARTS = "TORCHELASTIC_RESTART_COUNT"


class ChildContext(NamedTuple):
    run_path: str
    copy: bool  # whether outputs are copied into the store
    writer: str = ""
    pid: int = 0
    experiment: str = ""
    rank: int = 0
    world_size: int | None = None
    is_supervised: bool = False
    is_from_supervisor: bool = False
    fixed: Sequence[str] = ()  # labels that the command line gave, and a script cannot change
    variables: Mapping[str, int | None] = {}  # the launchers', as the sender saw them

    def send(self, environment: MutableMapping[str, str]) -> None:
        environment[_VARIABLE] = json.dumps(self)
        others = environment.get("PYTHONPATH")
        if _BOOT not in (others or "").split(os.pathsep):
            environment["PYTHONPATH"] = _BOOT + os.pathsep + others if others else _BOOT

    def new_seat(self) -> RankInfo | None:
        """The seat that a launcher between the sender and this process gave it, if one did."""
        now = launcher_variables()
        for names in _SEATS:
            rank, size = (now[name] for name in names)
            is_new = any(now[name] != self.variables.get(name) for name in names)
            if is_new and rank is not None and size is not None and rank < size:
                return rank, size
        return None

    @property
    def restarts(self) -> int:
        """How often a torchrun between the sender and this process has started its ranks again."""
        return max((launcher_variables()[_RESTARTS] or 0) - (self.variables.get(_RESTARTS) or 0), 0)

    @property
    def spool(self) -> str:
        return os.path.join(self.run_path, "spool", self.writer)

    @property
    def store(self) -> str:
        return os.path.dirname(os.path.dirname(self.run_path))


def received() -> ChildContext | None:
    try:
        return ChildContext(*json.loads(os.environ[_VARIABLE]))
    except (KeyError, ValueError, TypeError):
        return None


def withdraw() -> None:
    os.environ.pop(_VARIABLE, None)


def launcher_variables() -> dict[str, int | None]:
    names = (_RESTARTS, *(name for pair in _SEATS for name in pair))
    texts = {name: os.environ.get(name, "") for name in names}
    return {name: int(t) if t.isdecimal() and len(t) < 10 else None for name, t in texts.items()}
