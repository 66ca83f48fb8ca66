"""Works out the command that starts an attempt again, with all its ranks."""

import contextlib
import os
import re
import shutil
import sys
from dataclasses import dataclass

from provtrack._format.events import Artifact, Environment, Start
from provtrack._format.paths import RunPaths
from provtrack._format.text import unescape
from provtrack._probes.launcher.variables import OPEN_MPI, SLURM, TORCHRUN
from provtrack._reproduce.original import OriginalRun, Problems
from provtrack._storage.catalog.lookup import read_summary
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import joined, local_path

_TORCHRUN_ARGUMENTS = (
    *("-m", "torch.distributed.run", "--nnodes=1", "--local-addr=127.0.0.1"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--no-python"),
)
# These variables change results. Most others say where things are, and stay as they are here.
RESTORED_VARIABLE = re.compile(
    r"(OMP|MKL|OPENBLAS)_(NUM_THREADS|DYNAMIC|CBWR)|CUBLAS_WORKSPACE_CONFIG|PYTHONHASHSEED"
    r"|PYTHONOPTIMIZE|PL_GLOBAL_SEED|NVIDIA_TF32_OVERRIDE|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
    r"|NCCL_(ALGO|PROTO)"
)


@dataclass(frozen=True)
class Launch:
    """How to start one attempt."""

    command: list[str]
    cwd: str
    python: str | None  # This is the ranks' interpreter, if it is still there.
    variables: dict[str, str]
    inputs: list[str]  # These and the outputs are those that `provtrack run` was given.
    outputs: list[str]


def plan_launch(original: OriginalRun, attempt: Attempt, problems: Problems) -> Launch:
    start = attempt.start or original.start
    cwd = local_path(start.cwd) or original.cwd
    starts = [rank.start for rank in attempt.ranks if rank.start and rank.id.role == "r"]
    python = unescape(starts[0].command[0]) if starts and starts[0].command else None
    command = [unescape(word) for word in start.command or original.start.command]
    if python is not None and shutil.which(python) is None:
        problems.caveats.append(f"{python} is gone, so {sys.executable} runs in its place.")
        command, python = [sys.executable if word == python else word for word in command], None
    if not attempt.supervisors:
        command = _with_launcher(command, attempt, starts, problems)
    hosts = {start.host for start in starts}
    if len(hosts) > 1:
        if attempt.supervisors:
            problems.obstacles.append(
                f"The command is that of one of {len(hosts)} nodes, and would wait for the others. "
                "Launch it by hand, and compare the runs with `provtrack diff`."
            )
        else:
            problems.caveats.append(
                f"The ranks were on {len(hosts)} nodes, and now share this one."
            )
    if "/" in command[0]:
        command[0] = joined("/" if os.path.isabs(command[0]) else cwd, command[0])
    named: dict[str, list[str]] = {"input": [], "output": []}
    environments = []
    for supervisor in attempt.supervisors:
        environments += supervisor.of(Environment)
        for event in supervisor.of(Artifact):
            path = local_path(event.path)
            if path is not None and path not in named[event.role]:
                named[event.role].append(path)
    environments += attempt.of(Environment)  # A launcher may have changed those of the ranks.
    given = environments[0].variables if environments else {}
    variables = {name: given[name] for name in given if RESTORED_VARIABLE.fullmatch(name)}
    return Launch(command, cwd, python, variables, named["input"], named["output"])


def _with_launcher(
    command: list[str], attempt: Attempt, starts: list[Start], problems: Problems
) -> list[str]:
    """Put the launcher before a rank's own command. A script that spawned ranks needs none."""
    launcher, size = starts[0].launcher, starts[0].world_size or len(starts)
    variables = next((environment.variables for environment in attempt.of(Environment)), {})
    if len(command) == 1 or "ipykernel_launcher" in command or command[1] == "-":
        problems.obstacles.append(
            "The run was typed into a notebook or a prompt, so its code is not on record. Save "
            "the code as a script, and run that."
        )
    elif size > 1 and (launcher is None or len({tuple(start.command) for start in starts}) > 1):
        problems.obstacles.append(
            f"How its {size} ranks were launched is not on record. Put `provtrack run --` before "
            "the launcher, and such a run can be made again."
        )
    elif launcher == TORCHRUN.name or TORCHRUN.marker in variables:
        return [command[0], *_TORCHRUN_ARGUMENTS, f"--nproc-per-node={size}", *command]
    elif size > 1 and launcher in (OPEN_MPI.name, SLURM.name):
        return ["srun" if launcher == SLURM.name else "mpirun", "-n", str(size), *command]
    return command


def check_first_of_its_process(original: OriginalRun, problems: Problems) -> None:
    """Refuse a later run of a process, since only its first `start_run` joins the new run."""
    if original.is_tracked:
        return
    start, store = original.start, original.store
    for run_id in store.run_ids():
        with contextlib.suppress(OSError):
            if _began_before(store.run(run_id), start) and run_id != original.record.paths.id:
                problems.obstacles.append(
                    f"The same process made run {run_id} before this one, and only the first run "
                    "of a process can be made again. Give each run a command of its own."
                )
                return


def _began_before(paths: RunPaths, start: Start) -> bool:
    """Return whether the process of `start` had begun that run earlier."""
    ranks = (rank for attempt in read_summary(paths).attempts for rank in attempt.ranks)
    return any(rank.pid == start.process.pid for rank in ranks) and any(
        other.process == start.process and other.time < start.time
        for other in RunRecord(paths).of(Start)
    )
