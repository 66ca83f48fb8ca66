"""Plans a reproduction, and finds what stands in its way, without running anything."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from provtrack._autolog.commands import require_posix
from provtrack._errors import BadValueError
from provtrack._format.derived import GapSummary
from provtrack._format.events import Device, Environment, Host, Trial
from provtrack._format.text import unescape
from provtrack._probes.program.environment import read_environment
from provtrack._probes.program.hardware import read_host
from provtrack._probes.redaction import REDACTED
from provtrack._probes.sensors.gpus import open_gpus
from provtrack._probes.tree import existing_path
from provtrack._reproduce.launch import Launch, Redirect, check_first_of_its_process, plan_launch
from provtrack._reproduce.original import OriginalRun, Problems, gaps_in
from provtrack._reproduce.rebuild import CodePlan, InputPlan, PlannedInput
from provtrack._reproduce.redacted import RedactedTexts
from provtrack._reproduce.trials import TrialKey, label, runs_alone
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, joined, local_path


@dataclass(frozen=True)
class MachineChange:
    """One way in which this machine differs from that of the run.

    Attributes:
        section: `package`, `variable` or `machine`.
        name: What differs, such as `torch` or `CPU count`.
        then: The run's value, or None if it had none.
        now: This machine's value, or None if it has none.
    """

    section: str
    name: str
    then: str | int | None
    now: str | int | None


@dataclass(frozen=True)
class ReproducePlan:
    """What a reproduction would run, and what stands in its way.

    Attributes:
        run: The id of the original run.
        commands: The command of each attempt that is run again. Secrets stay redacted.
        directory: The original working directory, which the scratch directory mirrors.
        git: The run's `root`, `commit`, `branch`, `remote`, `dirty` and `diff`, or None.
        repository: The clone on this machine that has the commit, or None.
        source_files: The source files that are rebuilt from the record.
        edited_since: Those of them that differ on the disk now.
        variables: The environment variables that are set as they were.
        packages: The version of each package that the run had.
        inputs: The inputs, and where each comes from.
        machine: How this machine and its packages differ from the run's.
        obstacles: The reasons why nothing can be run.
        caveats: The reasons why the result may differ.
        uncommitted: The files that had uncommitted changes.
        diff_path: The file in the store that holds those changes, or None.
        trial: Which of the command's trials the run is, such as `optuna trial 3`, or None.
        gaps: The run's gaps that may leave the plan without an input, some code or a param.
    """

    run: str
    commands: list[list[str]]
    directory: str
    git: dict[str, Any] | None
    repository: str | None
    source_files: list[str]
    edited_since: list[str]
    variables: dict[str, str]
    packages: dict[str, str]
    inputs: list[PlannedInput]
    machine: list[MachineChange]
    obstacles: list[str]
    caveats: list[str]
    uncommitted: list[str]
    diff_path: str | None
    trial: str | None = None
    gaps: list[GapSummary] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """All that `execute` needs to make a run again."""

    original: OriginalRun
    launches: list[Launch]  # Their commands hold the secrets.
    trials: list[Trial]  # So do the overrides of these.
    code: CodePlan
    inputs: InputPlan
    redirect: Redirect
    summary: ReproducePlan


def make_plan(
    record: RunRecord, hasher: Hasher, *, extra: Sequence[str], secrets: Sequence[str]
) -> Plan:
    """Plan with the `extra` paths as they are now, and the variables that `secrets` names."""
    require_posix("provtrack reproduce")
    original, problems = OriginalRun(record), Problems()
    _check_state(original, problems)
    check_first_of_its_process(original, problems)
    launches = [plan_launch(original, attempt, problems) for attempt in original.replayed]
    values = _secret_values(secrets)
    texts = RedactedTexts(original, hasher, values)
    code = CodePlan(original, hasher, texts, problems)
    inputs = InputPlan(original, hasher, texts, problems)
    gaps = gaps_in(original.compared.values(), "inputs", "code", "params")
    redirect = Redirect(original, launches)
    redirect.check_outputs(code.files, problems)
    named = (path for path in redirect.named() if os.path.realpath(path) not in code.files)
    given = (_original_path(original, path) for path in extra)
    missed = filter(None, (local_path(gap.path) for gap in gaps if gap.affects == ["inputs"]))
    inputs.add_unrecorded([*given, *named, *filter(original.in_project, missed)], code.files)
    for program in {launch.command[0] for launch in launches} - code.files.keys():
        if shutil.which(program) is None and original.committed(program) is None:
            problems.obstacles.append(f"The program {program} is not here. Install it.")
    commands = [launch.command for launch in launches]
    launches, trials = _with_secrets(launches, original.trials, values, problems)
    if len(values) > _count_secrets(commands, original.trials) and not texts:
        raise BadValueError(f"There are more of --secret than of {REDACTED} in the command.")
    environments, uncommitted = original.first.of(Environment), code.uncommitted_files()
    summary = ReproducePlan(
        run=record.paths.id,
        commands=commands,
        directory=original.cwd,
        git=dict(original.git) if original.git else None,
        repository=original.repository.top if original.repository else None,
        source_files=list(map(original.display_path, code.files)),
        edited_since=code.edited_since,
        variables=launches[0].variables,
        packages=environments[0].packages if environments else {},
        inputs=inputs.inputs,
        machine=_changes_here(original, launches[0], problems),
        obstacles=problems.obstacles,
        caveats=problems.caveats,
        uncommitted=uncommitted,
        diff_path=str(code.diff) if uncommitted else None,
        trial=label(tuple(map(TrialKey.of, original.trials))),
        gaps=gaps,
    )
    return Plan(original, launches, trials, code, inputs, redirect, summary)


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
        first, *later = (a.start.command for a in record.attempts if a.start)
        changed = [word for command in later for word in command if word not in first]
        if changed:
            problems.caveats.append(
                f"A later attempt had other arguments: {' '.join(dict.fromkeys(changed))}. Only "
                "the first attempt's are used, so it may train otherwise, and for much longer."
            )
    for trial in original.trials:
        if not runs_alone(trial):
            problems.caveats.append(
                f"The script cannot skip to {TrialKey.of(trial)}, so the trials beside it run "
                "again too. They are not compared."
            )


def _original_path(original: OriginalRun, given: str) -> str:
    path = str(existing_path(given))
    if original.in_project(path) or os.path.isabs(given):
        return path
    return joined(original.cwd, given)


def _secret_values(names: Sequence[str]) -> list[str]:
    if not all(name in os.environ for name in names):
        raise BadValueError("--secret takes the name of an environment variable that is set.")
    return [os.environ[name] for name in names]


def _with_secrets(
    launches: list[Launch], trials: list[Trial], secrets: list[str], problems: Problems
) -> tuple[list[Launch], list[Trial]]:
    """Put the secrets into the commands in order, and then into the trials' overrides."""
    values = iter(secrets)
    filled: dict[str, str] = {}

    def fill(word: str) -> str:
        filled[word] = re.sub(re.escape(REDACTED), lambda _: next(values, REDACTED), word)
        return filled[word]

    def with_overrides(trial: Trial) -> Trial:
        # An override that the command has too is the same secret.
        words = [filled.get(word) or fill(word) for word in map(unescape, trial.overrides)]
        return trial.model_copy(update={"overrides": words})

    launches = [replace(launch, command=list(map(fill, launch.command))) for launch in launches]
    trials = list(map(with_overrides, trials))
    if _count_secrets([launch.command for launch in launches], trials):
        problems.obstacles.append(
            "A secret was taken out of the command. Put it in an environment variable, and pass "
            f"--secret NAME for each {REDACTED}, in order."
        )
    if any(REDACTED in trial.values.values() for trial in trials):
        problems.caveats.append(f"A value that Optuna suggested is on record only as {REDACTED}.")
    return launches, trials


def _count_secrets(commands: list[list[str]], trials: list[Trial]) -> int:
    words = [word for command in commands for word in command]
    words += [word for trial in trials for word in trial.overrides if word not in words]
    return sum(word.count(REDACTED) for word in words)


def _changes_here(original: OriginalRun, launch: Launch, problems: Problems) -> list[MachineChange]:
    """Compare the run's machine with this one, as this process sees it."""
    environments, hosts = original.first.of(Environment), original.first.of(Host)
    changes = []
    if environments:
        then, now = environments[0], read_environment()
        if os.path.dirname(launch.python or sys.executable) == os.path.dirname(sys.executable):
            changes += package_changes(then, now)
        else:
            problems.caveats.append(
                f"The run has a Python of its own, {launch.python}. Its packages are compared "
                "once it has run, and it needs provtrack among them."
            )
        variables = _between("variable", then.variables, now.variables)
        changes += [change for change in variables if "VISIBLE_DEVICES" in change.name]
        changes += _between("machine", {"platform": then.platform}, {"platform": now.platform})
    if hosts:
        changes += _between("machine", _hardware(hosts[0]), _hardware(read_host(_gpus_here())))
    return changes


def package_changes(then: Environment, now: Environment) -> list[MachineChange]:
    old, new = {"Python": then.python, **then.packages}, {"Python": now.python, **now.packages}
    return _between("package", old, new)


def _gpus_here() -> list[Device]:
    probe = open_gpus(None)
    if probe is None:
        return []
    probe.close()
    return probe.devices


def _hardware(host: Host) -> dict[str, Any]:
    gpus = ", ".join(sorted(device.name or "unknown" for device in host.devices))
    return {"CPU": host.cpu, "CPU count": host.cpu_count, "GPUs": gpus or None}


def _between(section: str, then: dict[str, Any], now: dict[str, Any]) -> list[MachineChange]:
    changes = (MachineChange(section, name, then.get(name), now.get(name)) for name in then | now)
    return [change for change in changes if change.then != change.now]
