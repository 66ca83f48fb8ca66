"""All that can be said of a reproduction before anything runs."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from provtrack._errors import BadValueError
from provtrack._probes.redaction import REDACTED
from provtrack._probes.tree import existing_path
from provtrack._reproduce.code import CodePlan
from provtrack._reproduce.inputs import InputPlan
from provtrack._reproduce.launch import (
    Launch,
    check_first_of_its_process,
    plan_launch,
    with_secrets,
)
from provtrack._reproduce.machine import Change, changes_here
from provtrack._reproduce.original import Original, Remarks
from provtrack._reproduce.redirect import Redirect
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, joined


@dataclass(frozen=True)
class Plan:
    original: Original
    commands: list[list[str]]  # to show: those of `launches` hold the secrets
    launches: list[Launch]
    code: CodePlan
    inputs: InputPlan
    redirect: Redirect
    machine: list[Change]
    remarks: Remarks


def make_plan(
    record: RunRecord, hasher: Hasher, *, extra: Sequence[str], secrets: Sequence[str]
) -> Plan:
    """`extra` are paths to take as they are. `secrets` name environment variables."""
    original, remarks = Original(record), Remarks()
    _check_state(original, remarks)
    check_first_of_its_process(original, remarks)
    launches = [plan_launch(original, attempt, remarks) for attempt in original.replayed]
    code, inputs = CodePlan(original, hasher, remarks), InputPlan(original, hasher, remarks)
    redirect = Redirect(original, launches)
    redirect.check_outputs(code.files, remarks)
    named = (path for path in redirect.named() if os.path.realpath(path) not in code.files)
    inputs.add_unrecorded([*(_as_it_was(original, each) for each in extra), *named], code.files)
    for program in {launch.command[0] for launch in launches} - code.files.keys():
        if shutil.which(program) is None and original.committed(program) is None:
            remarks.obstacles.append(f"The program {program} is not here. Install it.")
    commands = [launch.command for launch in launches]
    launches = _with_secrets(launches, secrets, remarks)
    machine = changes_here(original, launches[0], remarks)
    return Plan(original, commands, launches, code, inputs, redirect, machine, remarks)


def _check_state(original: Original, remarks: Remarks) -> None:
    record = original.record
    if record.status == "running":
        remarks.obstacles.append("The run is still going. Wait for its end.")
    elif record.status != "finished":
        remarks.caveats.append(f"The run ended as {record.status}: what it got to is compared.")
    if record.damage:
        remarks.obstacles.append(f"{record.damage[0]}. Restore it: see `provtrack verify`.")
    if len(original.replayed) < len(record.attempts):
        remarks.caveats.append(
            "The run was stopped and resumed. It now goes through without the stop, and is "
            "compared with the current history."
        )


def _as_it_was(original: Original, given: str) -> str:
    path = str(existing_path(given))
    if original.in_project(path) or os.path.isabs(given):
        return path
    return joined(original.cwd, given)


def _with_secrets(launches: list[Launch], names: Sequence[str], remarks: Remarks) -> list[Launch]:
    for name in names:
        if name not in os.environ:
            raise BadValueError("--secret takes the name of an environment variable that is set.")
    values = iter([os.environ[name] for name in names])
    filled = [replace(each, command=with_secrets(each.command, values)) for each in launches]
    if next(values, None) is not None:
        raise BadValueError(f"There are more of --secret than of {REDACTED} in the command.")
    if any(REDACTED in word for each in filled for word in each.command):
        remarks.obstacles.append(
            "A secret was taken out of the command. Put it in an environment variable, and pass "
            f"--secret NAME for each {REDACTED}, in order."
        )
    return filled
