"""Builds the scratch directory, and runs the command there as a new run.

The commit comes from the original repository, or else the present one, and no hook or filter runs.
Each input comes from the disk, the store or the commit, whichever has its digest; after 1 GiB,
files that the run only read are linked to. Absolute paths in the command, `PYTHONPATH` and editable
installs lead into the scratch directory. Variables that change numbers are set as they were.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from provtrack._analysis.lineage.record import REPRODUCTION
from provtrack._autolog.child_context import launcher_variables
from provtrack._autolog.signal_forwarding import SignalForwarder
from provtrack._errors import RunStateError
from provtrack._format.paths import random_hex
from provtrack._format.text import unescape
from provtrack._reproduce.launch import RESTORED_VARIABLE, Launch
from provtrack._reproduce.plan import Plan
from provtrack._reproduce.redirect import in_an_environment
from provtrack._reproduce.repository import without_git_variables
from provtrack._reproduce.scratch import Scratch
from provtrack._reproduce.write_guard import WriteGuard
from provtrack._storage.run import RunRecord

_MAKES_FOLDERS = re.compile(rb"mkdir|makedirs")
_OF_ANOTHER_RUN = ("PROVTRACK_RUN_ID", "PROVTRACK_DISABLED", "PROVTRACK_TRACKED_BY", "OLDPWD")


@dataclass(frozen=True)
class Replay:
    record: RunRecord
    scratch: Scratch
    stopped_at: str | None  # the user's file that it was about to change


def execute(plan: Plan, scratch: Scratch) -> Replay:
    original = plan.original
    _build(plan, scratch)
    moved = (place for root in original.roots for place in original.places_of(root))
    roots = {*original.roots, *(place for place in moved if _is_the_project(plan, place))}
    fence = WriteGuard(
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
        fence.send(environment)
        command = [
            *(sys.executable, "-P", "-m", "provtrack", "run", f"--run-id={paths.id}"),
            *_options(plan, launch, scratch),
            *("--", *plan.redirect.command(launch.command, scratch)),
        ]
        if _run(command, scratch.folder(launch.cwd), environment):
            break
    if not paths.writers():
        raise RunStateError(f"The command could not be started in {scratch.top}: see above.")
    log = Path(fence.log)
    return Replay(
        RunRecord(paths), scratch, os.fsdecode(log.read_bytes()) if log.exists() else None
    )


def _is_the_project(plan: Plan, place: str) -> bool:
    repository = plan.original.repository
    return repository is not None and place == repository.top


def _build(plan: Plan, scratch: Scratch) -> None:
    for link, target in dict(plan.redirect.aliases()).items():
        scratch.vacancy(link).symlink_to(scratch.mirror(target))
    plan.code.build(scratch)
    # Code that makes folders may insist on making them. The fence supplies those that it does not.
    if not any(map(_MAKES_FOLDERS.search, _texts(plan))):
        for path in plan.original.outputs:
            scratch.folder(os.path.dirname(path))
        for path in filter(os.path.isdir, plan.redirect.named()):
            scratch.folder(path)
    for path in plan.redirect.absolute:
        if os.path.isdir(above := os.path.dirname(path)) and not os.path.isfile(path):
            scratch.folder(above)
    plan.inputs.build(scratch)


def _texts(plan: Plan) -> Iterator[bytes]:
    yield from plan.code.files.values()
    yield from (os.fsencode(word) for command in plan.commands for word in command)


def _options(plan: Plan, launch: Launch, scratch: Scratch) -> Iterator[str]:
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
    unset = {*_OF_ANOTHER_RUN, *launcher_variables()}
    environment = {
        name: value
        for name, value in without_git_variables(os.environ).items()
        if name not in unset and not RESTORED_VARIABLE.fullmatch(name)
    }
    search = [os.path.dirname(launch.python or sys.executable)]
    for entry in environment.get("PATH", os.defpath).split(os.pathsep):
        is_own = plan.original.in_project(entry) and not in_an_environment(entry)
        search += [scratch.mirror(entry), entry] if is_own else [entry]
    return {
        **environment,
        **launch.variables,
        "PATH": os.pathsep.join(search),
        "PWD": scratch.mirror(launch.cwd),
        "TMPDIR": scratch.temporary,
        "GIT_CEILING_DIRECTORIES": scratch.top,
        "PROVTRACK_STORE": str(plan.original.store.root),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _run(command: list[str], cwd: Path, environment: dict[str, str]) -> int:
    """Its output goes to standard error, which leaves standard output to the verdict."""
    sys.stdout.flush()
    relay = SignalForwarder()
    try:
        child = subprocess.Popen(command, cwd=cwd, env=environment, stdout=2)
        return relay.wait(child, lambda number: None)
    finally:
        relay.close()
