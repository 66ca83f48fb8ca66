"""The command that starts an attempt again, with all its ranks."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from provtrack._format.events import Artifact, Environment, Start
from provtrack._format.paths import RunPaths
from provtrack._format.text import unescape
from provtrack._probes.redaction import REDACTED
from provtrack._reproduce.original import Original, Remarks
from provtrack._storage.catalog.lookup import read_summary
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import joined, local_path

_TORCHRUN = (
    *("-m", "torch.distributed.run", "--nnodes=1", "--local-addr=127.0.0.1"),
    *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--no-python"),
)
# Those that change numbers. The others say where things are, which is this machine's business.
RESTORED_VARIABLE = re.compile(
    r"(OMP|MKL|OPENBLAS)_(NUM_THREADS|DYNAMIC|CBWR)|CUBLAS_WORKSPACE_CONFIG|PYTHONHASHSEED"
    r"|PYTHONOPTIMIZE|PL_GLOBAL_SEED|NVIDIA_TF32_OVERRIDE|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
    r"|NCCL_(ALGO|PROTO)"
)


@dataclass(frozen=True)
class Launch:
    command: list[str]
    cwd: str
    python: str | None  # that of the ranks, if it is still there
    variables: dict[str, str]
    inputs: list[str]  # as `provtrack run` was given them
    outputs: list[str]


def plan_launch(original: Original, attempt: Attempt, remarks: Remarks) -> Launch:
    start = attempt.start or original.start
    cwd = local_path(start.cwd) or original.cwd
    starts = [rank.start for rank in attempt.ranks if rank.start and rank.id.role == "r"]
    python = unescape(starts[0].command[0]) if starts and starts[0].command else None
    command = [unescape(word) for word in start.command or original.start.command]
    if python is not None and shutil.which(python) is None:
        remarks.caveats.append(f"{python} is gone, so {sys.executable} runs in its place.")
        command, python = [sys.executable if word == python else word for word in command], None
    if not attempt.supervisors:
        command = _with_launcher(command, attempt, starts, remarks)
    if len(hosts := {each.host for each in starts}) > 1:
        if attempt.supervisors:
            remarks.obstacles.append(
                f"The command is that of one of {len(hosts)} nodes, and would wait for the others. "
                "Launch it by hand, and compare the runs with `provtrack diff`."
            )
        else:
            remarks.caveats.append(f"The ranks were on {len(hosts)} nodes, and now share this one.")
    if "/" in command[0]:
        command[0] = joined("/" if os.path.isabs(command[0]) else cwd, command[0])
    named: dict[str, list[str]] = {"input": [], "output": []}
    for event in (event for each in attempt.supervisors for event in each.of(Artifact)):
        if (path := local_path(event.path)) and path not in named[event.role]:
            named[event.role].append(path)
    outermost = (each for writer in attempt.supervisors for each in writer.of(Environment))
    environment = next(iter([*outermost, *attempt.of(Environment)]), None)
    given = environment.variables if environment else {}
    variables = {name: given[name] for name in given if RESTORED_VARIABLE.fullmatch(name)}
    return Launch(command, cwd, python, variables, named["input"], named["output"])


def _with_launcher(
    command: list[str], attempt: Attempt, starts: list[Start], remarks: Remarks
) -> list[str]:
    """What a rank recorded is its own command. A script that spawned its ranks does so again."""
    launcher, size = starts[0].launcher, starts[0].world_size or len(starts)
    variables = next((each.variables for each in attempt.of(Environment)), {})
    if len(command) == 1 or "ipykernel_launcher" in command or command[1] == "-":
        remarks.obstacles.append(
            "The run was typed into a notebook or a prompt, so its code is not on record. Save "
            "the code as a script, and run that."
        )
    elif size > 1 and (launcher is None or len({tuple(each.command) for each in starts}) > 1):
        remarks.obstacles.append(
            f"How its {size} ranks were launched is not on record. Put `provtrack run --` before "
            "the launcher, and such a run can be made again."
        )
    elif launcher == "torchrun" or "TORCHELASTIC_RUN_ID" in variables:
        return [command[0], *_TORCHRUN, f"--nproc-per-node={size}", *command]
    elif size > 1 and launcher in ("mpirun", "slurm"):
        return ["mpirun" if launcher == "mpirun" else "srun", "-n", str(size), *command]
    return command


def check_first_of_its_process(original: Original, remarks: Remarks) -> None:
    """The command's first `start_run` is the one that joins the new run."""
    start, store = original.start, original.store
    for run_id in () if original.is_tracked else store.run_ids():
        with contextlib.suppress(OSError):
            if _began_before(store.run(run_id), start) and run_id != original.record.paths.id:
                remarks.obstacles.append(
                    f"The same process made run {run_id} before this one, and only the first run "
                    "of a process can be made again. Give each run a command of its own."
                )
                return


def _began_before(paths: RunPaths, start: Start) -> bool:
    """Whether the process of `start` had begun that run earlier."""
    ranks = (rank for attempt in read_summary(paths).attempts for rank in attempt.ranks)
    return any(rank.pid == start.process.pid for rank in ranks) and any(
        each.process == start.process and each.time < start.time
        for each in RunRecord(paths).of(Start)
    )


def with_secrets(command: list[str], values: Iterator[str]) -> list[str]:
    """A mark for which there is no value stays."""
    return [re.sub(re.escape(REDACTED), lambda m: next(values, m[0]), word) for word in command]
