"""Finds which rank this process is, and what it shares with the other ranks of its launch."""

import os
import sys
from dataclasses import dataclass, field

from provtrack._errors import BadValueError, warn
from provtrack._format.paths import random_hex, stable_hex
from provtrack._probes.launcher import origin, rendezvous
from provtrack._probes.launcher.variables import (
    DEEPSPEED,
    MPICH,
    OPEN_MPI,
    PMI,
    SLURM,
    SLURM_RESTARTS,
    SUBMITIT,
    TORCHRUN,
    TORCHRUN_RESTARTS,
    Launcher,
    RankInfo,
    read_count,
)
from provtrack._storage.liveness import identify
from provtrack._storage.ordering import slurm_counters

_SLURM_STEP = (
    "SLURM_CLUSTER_NAME",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    SLURM_RESTARTS,
)
# These tell apart the equal job ids of a reinstalled cluster. Each component of a heterogeneous
# job has its own, so there they are left out.
_SLURM_COMPONENT = ("SLURM_JOB_START_TIME", "SLURM_SRUN_COMM_PORT")
# The launchers that may give no id, and are then known by their process.
_KNOWN_BY_PROCESS = (TORCHRUN, DEEPSPEED, MPICH, SUBMITIT)


@dataclass
class Placement:
    """The position of a process in its launch."""

    rank: int = 0
    world_size: int | None = 1
    local_rank: int | None = None
    launcher: str | None = None
    # Equal on all ranks of one launch, and on no others. None where no launcher gives one.
    token: str | None = field(default_factory=lambda: random_hex(16))
    # Without a token: equal on all ranks of one launch, but perhaps on those of a later one too.
    address: str | None = None
    # Whether some ranks may have another token, as the children of another node's process do.
    is_token_local: bool = False
    # The jobs that may be started again, each with the number of its present start.
    jobs: dict[str, int] = field(default_factory=dict)
    # Counts that grow from each launch of a job to the next.
    counters: dict[str, int] = field(default_factory=dict)
    agree: rendezvous.Agree | None = None


def announced_rank() -> int:
    """Return the rank by the process group or the launcher's variables, with no rendezvous."""
    info = rendezvous.process_group() or _launched_rank_info()
    return info.rank if info else 0


def find_placement(rank: int | None, world_size: int | None, *, has_run_id: bool) -> Placement:
    """Place this process by the arguments, else by its process group, else by its launcher."""
    group, torchrun = rendezvous.process_group(), TORCHRUN.rank_info()
    detected = group or _launched_rank_info()
    # `srun -n 50` may be 50 trials, so Slurm's variables count only beside some other sign.
    if rank is not None or world_size is not None or has_run_id:
        detected = detected or _slurm_rank_info()
    placement = _apply_arguments(detected, rank, world_size)
    size, parent = placement.world_size, _multiprocessing_parent()
    # A task may start ranks of its own, by chance as many as there are tasks.
    is_spawned = parent is not None and (group is not None or rank is not None)

    has_agent_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if torchrun and size == torchrun.world_size and has_agent_store:
        if not _join_agent_round(placement, torchrun):
            return Placement()
    elif size == 1:
        placement.token = random_hex(16)
    else:
        _take_process_token(placement, is_spawned=is_spawned)
        if placement.token is None and not is_spawned and not (group and TORCHRUN.is_present):
            _take_job_token(placement)

    if placement.agree is None and group and size == group.world_size != 1:
        _join_group_round(placement)
    if placement.token is None and not has_run_id:
        placement.address = origin.shared_address(size)
        if parent and not origin.has_remote_master():
            placement.launcher, placement.token = "multiprocessing", stable_hex(16, parent, size)
            placement.is_token_local = True
    if placement.local_rank is None:
        placement.local_rank = read_count(TORCHRUN.local_rank)
    if SLURM.is_present:
        _add_slurm_job(placement)
    return placement


def _join_agent_round(placement: Placement, torchrun: RankInfo) -> bool:
    """Take a token from torchrun's store. Return False in a rank's child, which is no rank."""
    placement.launcher = TORCHRUN.name
    try:
        joined = rendezvous.join_agent_round(torchrun)
    except Exception as error:
        warn(f"torchrun's rendezvous did not answer: {error}")
        return True
    if joined is None:
        return False
    placement.token, placement.agree = f"{joined.job}/{joined.number}", joined.agree
    if read_count("TORCHELASTIC_MAX_RESTARTS") or joined.number:
        placement.jobs[joined.job] = placement.counters[f"torchrun/{joined.job}"] = joined.number
    return True


def _take_process_token(placement: Placement, *, is_spawned: bool) -> None:
    """If one launcher process started all the ranks, make a token of that process."""
    size = placement.world_size
    launcher = next((each for each in _KNOWN_BY_PROCESS if _gave_this_place(each, placement)), None)
    # elastic_launch is the only one of these that starts its ranks by multiprocessing.
    if launcher is None or (is_spawned and launcher is not TORCHRUN):
        return
    placement.launcher, placement.local_rank = launcher.name, read_count(launcher.local_rank)
    process = origin.launcher_process(launcher)
    if process is None:
        return
    start = None
    if launcher is TORCHRUN:
        start = _hash_variables(TORCHRUN.marker, TORCHRUN_RESTARTS, "MASTER_PORT")
        # Without the agent's store, each node knows the job by its own agent.
        if read_count("TORCHELASTIC_MAX_RESTARTS"):
            placement.jobs[process] = read_count(TORCHRUN_RESTARTS) or 0
    if read_count(launcher.local_size) == size:
        placement.token = stable_hex(16, process, start)


def _gave_this_place(launcher: Launcher, placement: Placement) -> bool:
    return launcher.is_present and launcher.rank_info() == (placement.rank, placement.world_size)


def _take_job_token(placement: Placement) -> None:
    """If the ranks are those of an MPI job or of a Slurm step, make a token of its id."""
    mpi, slurm = _mpi_rank_info(), _slurm_rank_info()
    if mpi and placement.world_size == mpi.world_size and _mpi_job():
        placement.launcher, placement.token = OPEN_MPI.name, _mpi_job()
        if OPEN_MPI.is_present:
            placement.local_rank = read_count(OPEN_MPI.local_rank)
    elif slurm and placement.world_size == slurm.world_size:
        component = () if "SLURM_HET_SIZE" in os.environ else _SLURM_COMPONENT
        placement.launcher, placement.token = SLURM.name, _hash_variables(*_SLURM_STEP, *component)
        placement.local_rank = read_count(SLURM.local_rank)


def _join_group_round(placement: Placement) -> None:
    """Agree on a token in the process group, whose ranks are one launch whatever else they hold.

    A launcher's token is proposed, so that a rank which joined before the group is found too.
    """
    try:
        joined = rendezvous.join_group_round(placement.token)
    except Exception as error:
        warn(f"The process group's store did not answer: {error}")
        return
    if placement.token is None:
        placement.launcher = "process group"
    placement.token, placement.agree = joined.job, joined.agree


def _add_slurm_job(placement: Placement) -> None:
    restarts = read_count(SLURM_RESTARTS) or 0
    cluster, job = os.environ.get("SLURM_CLUSTER_NAME", ""), os.environ[SLURM.marker]
    placement.jobs[_slurm_job(placement.world_size)] = restarts
    placement.counters |= slurm_counters(cluster, job, restarts, read_count("SLURM_STEP_ID"))
    placement.launcher = placement.launcher or SLURM.name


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
    launchers = [launcher for launcher in (TORCHRUN, DEEPSPEED) if launcher.is_present]
    is_one_task = world_size in (1, *(read_count(launcher.local_size) for launcher in launchers))
    task = read_count(SLURM.rank) if is_one_task else None
    return stable_hex(16, _hash_variables("SLURM_CLUSTER_NAME", "SLURM_JOB_ID"), task or 0)


def _launched_rank_info() -> RankInfo | None:
    """Return the rank from a launcher whose processes are meant as the ranks of one job."""
    is_submitit_on_slurm = os.environ.get("SUBMITIT_EXECUTOR") == "slurm"
    submitit = _slurm_rank_info() if is_submitit_on_slurm else SUBMITIT.rank_info()
    return TORCHRUN.rank_info() or _mpi_rank_info() or submitit


def _mpi_rank_info() -> RankInfo | None:
    pmi = PMI.rank_info()  # srun sets these too, for tasks that may be trials
    is_from_mpi = MPICH.is_present or pmi != _slurm_rank_info()
    return OPEN_MPI.rank_info() or (pmi if is_from_mpi else None)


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
