"""Builds the scratch directory, and runs the command there as a new run.

The commit comes from the original repository, or else the present one, and no hook or filter runs.
Each input comes from the disk, the store or the commit, whichever has its digest; after 1 GiB,
files that the run only read are linked to. Absolute paths in the command, `PYTHONPATH` and editable
installs lead into the scratch directory. Variables that change numbers are set as they were.
"""

import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from provtrack._analysis.lineage.record import REPRODUCTION
from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.paths import is_within
from provtrack._autolog.signal_forwarding import SignalForwarder
from provtrack._autolog.trials import replay
from provtrack._errors import RunStateError
from provtrack._format.paths import random_hex
from provtrack._format.text import unescape
from provtrack._probes.launcher.variables import launcher_variables
from provtrack._reproduce.launch import RESTORED_VARIABLE, Launch, in_virtual_environment
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.repository import without_git_variables
from provtrack._reproduce.scratch import Scratch
from provtrack._reproduce.trials import TrialFinder, TrialPath
from provtrack._reproduce.write_guard import WriteGuard
from provtrack._storage.aliased_files import PINS_VARIABLE, pins_of
from provtrack._storage.run import RunRecord

_MAKES_FOLDERS = re.compile(rb"mkdir|makedirs")
# These would tie the new run to the caller's, or keep it from being recorded.
_NOT_INHERITED = (
    "PROVTRACK_HOOKS",
    "PROVTRACK_RUN_ID",
    "PROVTRACK_DISABLED",
    "PROVTRACK_TRACKED_BY",
    replay.VARIABLE,
    "OLDPWD",
)


@dataclass(frozen=True)
class Replay:
    """The new run, once its command has ended."""

    record: RunRecord  # For a trial this is the same trial, or the command if it never began.
    compared: dict[TrialPath, RunRecord]  # These are `record` and the trials within it.
    is_trial_missing: bool
    scratch: Scratch
    stopped_at: str | None  # This is the user's file that it was about to change, if any.


def execute(plan: Plan, scratch: Scratch) -> Replay:
    original = plan.original
    _build(plan, scratch)
    roots = set(original.roots)
    if original.repository is not None:  # The project may have been moved to this clone.
        top = original.repository.top
        if any(top in original.candidate_paths(root) for root in original.roots):
            roots.add(top)
    guard = WriteGuard(
        scratch.top,
        scratch.root,
        os.path.realpath(original.store.root),
        sorted(roots),
        sorted(original.outputs),
        time.time_ns(),
    )
    paths = original.store.run(random_hex(12))
    for launch in plan.launches:
        environment = _environment(plan, launch, scratch)
        guard.add_to(environment)
        command = [
            *(sys.executable, "-P", "-m", "provtrack", "run", f"--run-id={paths.id}"),
            *_run_options(plan, launch, scratch),
            *("--", *plan.redirect.command(launch.command, scratch)),
        ]
        if _run(command, scratch.folder(launch.cwd), environment):
            break
    if not paths.writers():
        raise RunStateError(f"The command could not be started in {scratch.top}: see above.")
    log = Path(guard.log)
    stopped_at = os.fsdecode(log.read_bytes()) if log.exists() else None
    finder, launched = TrialFinder(original.store), RunRecord(paths)
    record = finder.find(launched, original.trials)
    if record is None:
        return Replay(launched, {(): launched}, True, scratch, stopped_at)
    return Replay(record, finder.tree(record), False, scratch, stopped_at)


def _build(plan: Plan, scratch: Scratch) -> None:
    for link, target in dict(plan.redirect.aliases()).items():
        scratch.make_room(link).symlink_to(scratch.mirror(target))
    plan.code.build(scratch)
    # Code that makes folders may fail if they exist. For it, the guard makes them when needed.
    words = [os.fsencode(word) for command in plan.summary.commands for word in command]
    texts = [*plan.code.files.values(), *words]
    if not any(map(_MAKES_FOLDERS.search, texts)):
        for folder in set(map(os.path.dirname, plan.original.outputs)):
            scratch.folder(_above_numbered_folders(folder, plan.original.cwd, texts))
        for path in filter(os.path.isdir, plan.redirect.named()):
            scratch.folder(path)
    for path in plan.redirect.absolute:
        if os.path.isdir(os.path.dirname(path)) and not os.path.isfile(path):
            scratch.folder(os.path.dirname(path))
    plan.inputs.build(scratch)


def _above_numbered_folders(folder: str, cwd: str, texts: list[bytes]) -> str:
    """Leave out such as `version_0`, for which a library takes the first number that is free."""
    for path in reversed(list(ancestors(folder))):
        name = os.fsencode(os.path.basename(path))
        is_numbered = name[-1:].isdigit() and not is_within(cwd, path)
        if is_numbered and not any(name in text for text in texts):
            return os.path.dirname(path)
    return folder


def _run_options(plan: Plan, launch: Launch, scratch: Scratch) -> Iterator[str]:
    original = plan.original
    summary = original.record.summary()
    yield from (f"--store={original.store.root}", f"--parent={summary.id}", f"--tag={REPRODUCTION}")
    yield from ("--resume=allow", f"--experiment={unescape(summary.experiment)}")
    yield f"--name={unescape(summary.name)[:200]}-{REPRODUCTION}"
    inputs = map(scratch.mirror, launch.inputs)
    yield from (f"--input={path}" for path in inputs if os.path.exists(path))
    yield from (f"--output={scratch.mirror(path)}" for path in launch.outputs)
    if not any(part.event.stored for part in original.parts):
        yield "--no-copy"


def _environment(plan: Plan, launch: Launch, scratch: Scratch) -> dict[str, str]:
    unset = {*_NOT_INHERITED, *launcher_variables()}
    environment = {
        name: value
        for name, value in without_git_variables(os.environ).items()
        if name not in unset and not RESTORED_VARIABLE.fullmatch(name)
    }
    search = [os.path.dirname(launch.python or sys.executable)]
    for entry in environment.get("PATH", os.defpath).split(os.pathsep):
        in_project = plan.original.in_project(entry) and not in_virtual_environment(entry)
        search += [scratch.mirror(entry), entry] if in_project else [entry]
    if plan.trials:
        environment[replay.VARIABLE] = _trials_as_json(plan, scratch)
    return {
        **environment,
        **launch.variables,
        "PATH": os.pathsep.join(search),
        "PWD": scratch.mirror(launch.cwd),
        "TMPDIR": scratch.temporary,
        "GIT_CEILING_DIRECTORIES": scratch.top,
        "PROVTRACK_STORE": str(plan.original.store.root),
        PINS_VARIABLE: pins_of(plan.original.record),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _trials_as_json(plan: Plan, scratch: Scratch) -> str:
    trials = []
    for trial in plan.trials:
        overrides = plan.redirect.command(trial.overrides, scratch)
        fields = trial.model_dump(mode="json", exclude={"overrides"})
        trials.append(fields | {"overrides": overrides})
    return json.dumps(trials)


def _run(command: list[str], cwd: Path, environment: dict[str, str]) -> int:
    """Run the command with its output on standard error, so that standard output stays clean."""
    sys.stdout.flush()
    if threading.current_thread() is not threading.main_thread():  # Only that can handle signals.
        return subprocess.call(command, cwd=cwd, env=environment, stdout=2)
    forwarder = SignalForwarder()
    try:
        child = subprocess.Popen(command, cwd=cwd, env=environment, stdout=2)
        return forwarder.wait(child, lambda number: None)
    finally:
        forwarder.close()
