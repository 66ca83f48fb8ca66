"""Plans a reproduction, and finds what stands in its way, without running anything."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace

from provtrack._errors import BadValueError
from provtrack._probes.redaction import REDACTED
from provtrack._probes.tree import existing_path
from provtrack._reproduce.code import CodePlan
from provtrack._reproduce.inputs import InputPlan
from provtrack._reproduce.launch import Launch, check_first_of_its_process, plan_launch
from provtrack._reproduce.machine import MachineChange, changes_here
from provtrack._reproduce.original import OriginalRun, Problems
from provtrack._reproduce.redirect import Redirect
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, joined


@dataclass(frozen=True)
class Plan:
    """All that `execute` needs to make a run again."""

    original: OriginalRun
    commands: list[list[str]]  # These are safe to show. Those of `launches` hold the secrets.
    launches: list[Launch]
    code: CodePlan
    inputs: InputPlan
    redirect: Redirect
    machine: list[MachineChange]
    problems: Problems


def make_plan(
    record: RunRecord, hasher: Hasher, *, extra: Sequence[str], secrets: Sequence[str]
) -> Plan:
    """Plan with the `extra` paths as they are now, and the variables that `secrets` names."""
    original, problems = OriginalRun(record), Problems()
    _check_state(original, problems)
    check_first_of_its_process(original, problems)
    launches = [plan_launch(original, attempt, problems) for attempt in original.replayed]
    code, inputs = CodePlan(original, hasher, problems), InputPlan(original, hasher, problems)
    redirect = Redirect(original, launches)
    redirect.check_outputs(code.files, problems)
    named = (path for path in redirect.named() if os.path.realpath(path) not in code.files)
    inputs.add_unrecorded([*(_original_path(original, path) for path in extra), *named], code.files)
    for program in {launch.command[0] for launch in launches} - code.files.keys():
        if shutil.which(program) is None and original.committed(program) is None:
            problems.obstacles.append(f"The program {program} is not here. Install it.")
    commands = [launch.command for launch in launches]
    launches = _with_secrets(launches, secrets, problems)
    machine = changes_here(original, launches[0], problems)
    return Plan(original, commands, launches, code, inputs, redirect, machine, problems)


def _check_state(original: OriginalRun, problems: Problems) -> None:
    record = original.record
    if record.status == "running":
        problems.obstacles.append("The run is still going. Wait for its end.")
    elif original.was_stopped:
        problems.caveats.append(f"The run ended as {record.status}: what it got to is compared.")
    if record.damage:
        problems.obstacles.append(f"{record.damage[0]}. Restore it: see `provtrack verify`.")
    if original.was_resumed:
        problems.caveats.append(
            "The run was stopped and resumed. It now goes through without the stop, and is "
            "compared with the current history."
        )


def _original_path(original: OriginalRun, given: str) -> str:
    path = str(existing_path(given))
    if original.in_project(path) or os.path.isabs(given):
        return path
    return joined(original.cwd, given)


def _with_secrets(launches: list[Launch], names: Sequence[str], problems: Problems) -> list[Launch]:
    for name in names:
        if name not in os.environ:
            raise BadValueError("--secret takes the name of an environment variable that is set.")
    values = iter([os.environ[name] for name in names])
    filled = []
    for launch in launches:
        command = [
            re.sub(re.escape(REDACTED), lambda _: next(values, REDACTED), word)
            for word in launch.command
        ]
        filled.append(replace(launch, command=command))
    if next(values, None) is not None:
        raise BadValueError(f"There are more of --secret than of {REDACTED} in the command.")
    if any(REDACTED in word for launch in filled for word in launch.command):
        problems.obstacles.append(
            "A secret was taken out of the command. Put it in an environment variable, and pass "
            f"--secret NAME for each {REDACTED}, in order."
        )
    return filled
