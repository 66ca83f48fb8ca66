"""Finds which rank this process is, and what it shares with the other ranks of its launch."""

import os
import sys
from dataclasses import dataclass, field

from provtrack._errors import BadValueError, warn
from provtrack._format.paths import random_hex, stable_hex
from provtrack._probes.launcher import rendezvous
from provtrack._probes.launcher.variables import (
    OPEN_MPI,
    PMI,
    SLURM,
    TORCHRUN,
    TORCHRUN_RESTARTS,
    RankInfo,
    read_count,
)
from provtrack._storage.liveness import identify

# srun's port and the job's start time tell apart the equal job ids of a reinstalled cluster.
_SLURM_STEP = (
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    "SLURM_RESTART_COUNT",
    "SLURM_JOB_START_TIME",
    "SLURM_SRUN_COMM_PORT",
)


@dataclass
class Placement:
    """The position of a process in its launch."""

    rank: int = 0
    world_size: int | None = 1
    local_rank: int | None = None
    launcher: str | None = None
    # Equal on all ranks of one launch, and on no others. None where they cannot find one another.
    token: str | None = field(default_factory=lambda: random_hex(16))
    # The jobs that may be started again, each with the number of its present start.
    jobs: dict[str, int] = field(default_factory=dict)
    agree: rendezvous.Agree | None = None


def announced_rank() -> int:
    """Return the rank by the process group or the launcher's variables, with no rendezvous."""
    info = rendezvous.process_group() or TORCHRUN.rank_info() or _mpi_rank_info()
    return info.rank if info else 0


def find_placement(rank: int | None, world_size: int | None, *, has_run_id: bool) -> Placement:
    """Place this process by the arguments, else by its process group, else by its launcher."""
    group, torchrun = rendezvous.process_group(), TORCHRUN.rank_info()
    mpi, slurm = _mpi_rank_info(), _slurm_rank_info()
    detected = group or torchrun or mpi
    # `srun -n 50` may be 50 trials, so Slurm's variables count only beside some other sign.
    if rank is not None or world_size is not None or has_run_id:
        detected = detected or slurm
    placement = _apply_arguments(detected, rank, world_size)
    size, parent = placement.world_size, _multiprocessing_parent()
    # A task may start ranks of its own, by chance as many as there are tasks.
    if (group and TORCHRUN.is_present) or (parent and (group or rank is not None)):
        mpi = slurm = None

    has_agent_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if torchrun and size == torchrun.world_size and has_agent_store:
        placement.launcher = TORCHRUN.name
        try:
            joined = rendezvous.join_agent_round(torchrun)
        except Exception as error:
            warn(f"torchrun's rendezvous did not answer: {error}")
        else:
            if joined is None:
                return Placement()
            placement.token, placement.agree = f"{joined.job}/{joined.number}", joined.agree
            if read_count("TORCHELASTIC_MAX_RESTARTS") or joined.number:
                placement.jobs[joined.job] = joined.number
    elif size == 1:
        placement.token = random_hex(16)
    elif mpi and size == mpi.world_size and _mpi_job():
        placement.launcher, placement.token = OPEN_MPI.name, _mpi_job()
        placement.local_rank = read_count(OPEN_MPI.local_rank)
    elif slurm and size == slurm.world_size:
        placement.launcher, placement.token = SLURM.name, _hash_variables(*_SLURM_STEP)
        placement.local_rank = read_count(SLURM.local_rank)

    if placement.token is None and group and size == group.world_size:
        try:
            joined = rendezvous.join_group_round()
            placement.launcher = "process group"
            placement.token, placement.agree = joined.job, joined.agree
            # If torchrun does not share its store, each node knows the job by its own agent.
            if read_count("TORCHELASTIC_MAX_RESTARTS") and not parent:
                placement.jobs[rendezvous.agent_id()] = read_count(TORCHRUN_RESTARTS) or 0
        except Exception as error:
            warn(f"The process group's store did not answer: {error}")
    if placement.token is None and not has_run_id and parent:
        placement.launcher, placement.token = "multiprocessing", stable_hex(16, parent, size)
    if placement.local_rank is None:
        placement.local_rank = read_count(TORCHRUN.local_rank)

    if SLURM.is_present:
        placement.jobs[_slurm_job(size)] = read_count("SLURM_RESTART_COUNT") or 0
        placement.launcher = placement.launcher or SLURM.name
    return placement


def _apply_arguments(
    detected: RankInfo | None, rank: int | None, world_size: int | None
) -> Placement:
    detected_size = detected.world_size if detected else None
    if rank is None:
        if world_size not in (None, 1, detected_size):
            raise BadValueError(
                f"world_size={world_size} was given, but no launcher says which rank this is. "
                "Pass rank= too."
            )
        rank, world_size = detected if detected and world_size != 1 else (0, 1)
    elif world_size is None and detected_size and rank < detected_size:
        world_size = detected_size
    if world_size is not None and rank >= world_size:
        raise BadValueError(f"rank={rank} is outside world_size={world_size}. Count ranks from 0.")
    return Placement(rank, world_size, token=None)


def _slurm_rank_info() -> RankInfo | None:
    if SLURM.world_size in os.environ:
        return SLURM.rank_info()
    # The shell of sbatch or salloc has the SLURM_NTASKS of its job, although it runs alone.
    in_step = "SLURM_STEP_ID" in os.environ or "SLURM_STEPID" in os.environ
    return SLURM._replace(world_size="SLURM_NTASKS").rank_info() if in_step else None


def _slurm_job(world_size: int | None) -> str:
    """Name the job and the task, so that after a requeue each task finds its own runs.

    A run that spans tasks belongs to the first, where it is still found if only one task is left.
    """
    is_one_torchrun = TORCHRUN.is_present and world_size == read_count("LOCAL_WORLD_SIZE")
    task = read_count(SLURM.rank) if world_size == 1 or is_one_torchrun else None
    return stable_hex(16, _hash_variables("SLURM_CLUSTER_NAME", "SLURM_JOB_ID"), task or 0)


def _mpi_rank_info() -> RankInfo | None:
    pmi = PMI.rank_info()  # srun sets these too, for tasks that may be trials
    return OPEN_MPI.rank_info() or (pmi if pmi != _slurm_rank_info() else None)


def _mpi_job() -> str | None:
    names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PALS_APID")
    if not any(name in os.environ for name in names):
        return None
    # Open MPI 4's job id is short and recurs; the transport key beside it is random.
    extra = ("OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")
    return _hash_variables(*names, *extra)


def _multiprocessing_parent() -> str | None:
    module = sys.modules.get("multiprocessing")
    parent = module.parent_process() if module else None
    return identify(parent.pid).model_dump_json() if parent else None


def _hash_variables(*names: str) -> str:
    return stable_hex(16, [os.environ.get(name) for name in names])
