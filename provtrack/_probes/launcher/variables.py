"""The environment variables by which launchers tell a process its rank.

Every Python process under `provtrack run` imports this module, so it must stay light.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

TORCHRUN_RESTARTS = "TORCHELASTIC_RESTART_COUNT"
SLURM_RESTARTS = "SLURM_RESTART_COUNT"
# Under `provtrack run`, the pid of a rank that is in a process group, for its children to see.
GROUP_MEMBER = "PROVTRACK_GROUP_MEMBER"


class RankInfo(NamedTuple):
    rank: int
    world_size: int | None


class Launcher(NamedTuple):
    """The names of one launcher's variables."""

    name: str  # as it is stored with a run
    rank: str
    world_size: str
    local_rank: str = ""
    local_size: str = ""  # the number of ranks on this node
    marker: str = ""  # is set only under this launcher
    recorded: str = ""  # a pattern for those that are stored with a run's environment

    @property
    def is_present(self) -> bool:
        return self.marker in os.environ

    def rank_info(self) -> RankInfo | None:
        """Return the rank and world size, unless one is missing or they contradict each other."""
        rank, world_size = read_count(self.rank), read_count(self.world_size)
        if rank is None or world_size is None or rank >= world_size:
            return None
        return RankInfo(rank, world_size)


TORCHRUN = Launcher(
    "torchrun",
    rank="RANK",
    world_size="WORLD_SIZE",
    local_rank="LOCAL_RANK",
    local_size="LOCAL_WORLD_SIZE",
    marker="TORCHELASTIC_RUN_ID",
    recorded=r"(?:LOCAL_|GROUP_|NODE_)?RANK|(?:LOCAL_)?WORLD_SIZE|MASTER_(?:ADDR|PORT)",
)
DEEPSPEED = TORCHRUN._replace(
    name="deepspeed", local_size="LOCAL_SIZE", marker="CROSS_RANK", recorded=""
)
OPEN_MPI = Launcher(
    "mpirun",
    rank="OMPI_COMM_WORLD_RANK",
    world_size="OMPI_COMM_WORLD_SIZE",
    local_rank="OMPI_COMM_WORLD_LOCAL_RANK",
    marker="OMPI_COMM_WORLD_RANK",
    recorded=r"OMPI_COMM_WORLD_(?:LOCAL_)?(?:RANK|SIZE)",
)
PMI = Launcher("mpirun", rank="PMI_RANK", world_size="PMI_SIZE", recorded=r"PMIX?_RANK|PMI_SIZE")
MPICH = PMI._replace(
    local_rank="MPI_LOCALRANKID", local_size="MPI_LOCALNRANKS", marker="MPI_LOCALRANKID"
)
# submitit's local executor. On a cluster, submitit starts its tasks with srun.
SUBMITIT = Launcher(
    "submitit",
    rank="SUBMITIT_LOCAL_GLOBALID",
    world_size="SUBMITIT_LOCAL_NTASKS",
    local_rank="SUBMITIT_LOCAL_LOCALID",
    local_size="SUBMITIT_LOCAL_NTASKS",
    marker="SUBMITIT_LOCAL_JOB_ID",
)
SLURM = Launcher(
    "slurm",
    rank="SLURM_PROCID",
    world_size="SLURM_STEP_NUM_TASKS",
    local_rank="SLURM_LOCALID",
    marker="SLURM_JOB_ID",
    recorded=r"SLURM_(?:JOB_(?:ID|NAME|NODELIST|NUM_NODES|PARTITION|GPUS)|ARRAY_(?:JOB|TASK)_ID"
    r"|STEP_ID|CLUSTER_NAME|NTASKS|PROCID|LOCALID|NODEID|CPUS_PER_TASK|GPUS_ON_NODE|RESTART_COUNT)",
)
# Lightning gives the copies of a script a local rank, but no RANK.
LIGHTNING = Launcher("lightning", rank=TORCHRUN.local_rank, world_size=TORCHRUN.world_size)

# Where several launchers have set their variables, the first of these counts.
LAUNCHERS = (TORCHRUN, DEEPSPEED, OPEN_MPI, MPICH, SUBMITIT, SLURM, LIGHTNING)


def launcher_variables() -> dict[str, int | None]:
    """Return every launcher's rank and world size, and the restart counts, by variable."""
    names = [TORCHRUN_RESTARTS, SLURM_RESTARTS]
    for launcher in LAUNCHERS:
        names += [launcher.rank, launcher.world_size]
    return {name: read_count(name) for name in names}


def restarts_since(variables: Mapping[str, int | None]) -> tuple[int, ...]:
    """Count the restarts by torchrun and Slurm since `launcher_variables`. Empty means none."""
    counts = tuple(
        max((read_count(name) or 0) - (variables.get(name) or 0), 0)
        for name in (TORCHRUN_RESTARTS, SLURM_RESTARTS)
    )
    return counts if any(counts) else ()


def is_helper_of_a_rank() -> bool:
    """Tell whether this process descends from one that was already in a process group."""
    return read_count(GROUP_MEMBER) not in (None, os.getpid())


def read_count(variable: str) -> int | None:
    """Return a variable's value, or None if it is not a whole number below a billion."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None
