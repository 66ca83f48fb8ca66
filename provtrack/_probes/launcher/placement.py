"""Which rank this process is, and what it shares with the other ranks of its launch."""

import os
import sys
from dataclasses import dataclass, field

from provtrack._errors import BadValueError, warn
from provtrack._format.paths import random_hex, stable_hex
from provtrack._probes.launcher import rendezvous
from provtrack._storage.liveness import identify

RankInfo = tuple[int, int]  # a rank and a world size


@dataclass
class Placement:
    rank: int = 0
    world_size: int | None = 1
    local_rank: int | None = None
    launcher: str | None = None
    # Equal on all ranks of one launch, and on no others. None where they cannot find one another.
    token: str | None = field(default_factory=lambda: random_hex(16))
    # Jobs that may be started again, each with the number of its present start.
    jobs: dict[str, int] = field(default_factory=dict)
    agree: rendezvous.Agree | None = None


def announced_rank() -> int:
    """The rank by the process group or the launcher's variables, with no rendezvous."""
    seat = rendezvous.process_group() or _seat("RANK", "WORLD_SIZE") or _mpi_seat()
    return seat[0] if seat else 0


def find_placement(rank: int | None, world_size: int | None, *, has_run_id: bool) -> Placement:
    """Take the arguments, else the process group, else the launcher's variables."""
    group, torchrun = rendezvous.process_group(), _seat("RANK", "WORLD_SIZE")
    mpi, slurm = _mpi_seat(), _slurm_seat()
    # `srun -n 50` may be 50 trials, so Slurm's variables count only beside some other sign.
    is_asked = rank is not None or world_size is not None or has_run_id
    found = group or torchrun or mpi or (slurm if is_asked else None)
    place = _with_arguments(found, rank, world_size)
    size, parent = place.world_size, _multiprocessing_parent()
    # A task may start ranks of its own, by chance as many as there are tasks.
    if (group and "TORCHELASTIC_RUN_ID" in os.environ) or (parent and (group or rank is not None)):
        mpi = slurm = None

    if (
        torchrun
        and size == torchrun[1]
        and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    ):
        place.launcher, place.local_rank = "torchrun", _number("LOCAL_RANK")
        try:
            joined = rendezvous.agent_round(*torchrun)
        except Exception as error:
            warn(f"torchrun's rendezvous did not answer: {error}")
        else:
            if joined is None:
                return Placement()
            place.token, place.agree = f"{joined.job}/{joined.number}", joined.agree
            if _number("TORCHELASTIC_MAX_RESTARTS") or joined.number:
                place.jobs[joined.job] = joined.number
    elif size == 1:
        place.token = random_hex(16)
    elif mpi and size == mpi[1] and (job := _mpi_job()):
        place.launcher, place.token = "mpirun", job
        place.local_rank = _number("OMPI_COMM_WORLD_LOCAL_RANK")
    elif slurm and size == slurm[1]:
        place.launcher, place.local_rank = "slurm", _number("SLURM_LOCALID")
        place.token = _from_variables(*_SLURM_STEP)

    if place.token is None and group and size == group[1]:
        try:
            joined = rendezvous.group_round()
            place.launcher, place.token, place.agree = "process group", joined.job, joined.agree
            # A torchrun that does not share its store: each node knows the job by its own agent.
            if _number("TORCHELASTIC_MAX_RESTARTS") and not parent:
                place.jobs[rendezvous.agent()] = _number("TORCHELASTIC_RESTART_COUNT") or 0
        except Exception as error:
            warn(f"The process group's store did not answer: {error}")
    if place.token is None and not has_run_id and parent:
        place.launcher, place.token = "multiprocessing", stable_hex(16, parent, size)
    if place.local_rank is None:
        place.local_rank = _number("LOCAL_RANK")

    if "SLURM_JOB_ID" in os.environ:
        place.jobs[_slurm_job(size)] = _number("SLURM_RESTART_COUNT") or 0
        place.launcher = place.launcher or "slurm"
    return place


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


def _with_arguments(found: RankInfo | None, rank: int | None, world_size: int | None) -> Placement:
    if rank is None:
        if world_size not in (None, 1) and (found is None or found[1] != world_size):
            raise BadValueError(
                f"world_size={world_size} was given, but no launcher says which rank this is. "
                "Pass rank= too."
            )
        rank, world_size = found if found and world_size != 1 else (0, 1)
    elif world_size is None and found and rank < found[1]:
        world_size = found[1]
    if world_size is not None and rank >= world_size:
        raise BadValueError(f"rank={rank} is outside world_size={world_size}. Count ranks from 0.")
    return Placement(rank, world_size, token=None)


def _slurm_seat() -> RankInfo | None:
    # The shell of sbatch or salloc has the SLURM_NTASKS of its job, although it runs alone.
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        return _seat("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    in_step = "SLURM_STEP_ID" in os.environ or "SLURM_STEPID" in os.environ
    return _seat("SLURM_PROCID", "SLURM_NTASKS") if in_step else None


def _slurm_job(world_size: int | None) -> str:
    """Names the job and the task, so that after a requeue each task finds its own runs.

    A run that spans tasks belongs to the first, where it is still found if only one task is left.
    """
    is_in_one_task = world_size == 1 or (
        "TORCHELASTIC_RUN_ID" in os.environ and world_size == _number("LOCAL_WORLD_SIZE")
    )
    task = _number("SLURM_PROCID") if is_in_one_task else None
    return stable_hex(16, _from_variables("SLURM_CLUSTER_NAME", "SLURM_JOB_ID"), task or 0)


def _mpi_seat() -> RankInfo | None:
    pmi = _seat("PMI_RANK", "PMI_SIZE")  # srun sets these too, for tasks that may be trials
    open_mpi = _seat("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
    return open_mpi or (pmi if pmi != _slurm_seat() else None)


def _mpi_job() -> str | None:
    # Open MPI 4's job id is short and recurs; the transport key beside it is random.
    names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PALS_APID")
    if not any(name in os.environ for name in names):
        return None
    extra = ("OMPI_MCA_orte_precondition_transports", "SLURM_JOB_ID", "SLURM_RESTART_COUNT")
    return _from_variables(*names, *extra)


def _multiprocessing_parent() -> str | None:
    module = sys.modules.get("multiprocessing")
    parent = module.parent_process() if module else None
    return identify(parent.pid).model_dump_json() if parent else None


def _from_variables(*names: str) -> str:
    return stable_hex(16, [os.environ.get(name) for name in names])


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def _seat(rank_name: str, size_name: str) -> RankInfo | None:
    rank, size = _number(rank_name), _number(size_name)
    return (rank, size) if rank is not None and size is not None and rank < size else None
