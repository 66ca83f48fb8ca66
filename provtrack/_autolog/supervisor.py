"""The process of `provtrack run`: it opens the run, starts the command, and sees it end."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from provtrack._autolog import commands
from provtrack._autolog.child_context import ChildContext, launcher_variables
from provtrack._autolog.console import Console
from provtrack._autolog.files.access import FileAccess, Spool, state_at
from provtrack._autolog.files.entries import Entries
from provtrack._autolog.files.ledger import Ledger
from provtrack._autolog.files.places import PathClassifier
from provtrack._autolog.signal_forwarding import SignalForwarder
from provtrack._autolog.streams import Stream, are_one
from provtrack._errors import BadValueError, short_repr, warn
from provtrack._format.events import Failure
from provtrack._format.paths import StorePaths, stable_hex
from provtrack._probes.launcher.placement import find_placement
from provtrack._probes.program.sources import is_small_file
from provtrack._probes.redaction import Redactor
from provtrack._probes.sensors.process import CommandProbe
from provtrack._probes.tree import FileState, existing_path
from provtrack._recorder.calls import checks
from provtrack._recorder.lifecycle.exits import ExitOutcome
from provtrack._recorder.lifecycle.join import Resume, join
from provtrack._recorder.start import checked_run_id, parent_id, start_event, writable
from provtrack._recorder.threads import Tasks
from provtrack._recorder.writer import Writer
from provtrack._storage.run import RunRecord


@dataclass(frozen=True)
class CommandOptions:
    command: Sequence[str]
    store: str | None = None
    experiment: str | None = None
    name: str | None = None
    group: str | None = None
    parent: str | None = None
    tags: Sequence[str] = ()
    run_id: str | None = None
    resume: Resume = "auto"
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    copy: bool = True


class Outcome(NamedTuple):
    run_id: str
    status: int  # the command's: negative if a signal killed it


def supervise(job: CommandOptions) -> Outcome:
    """Run the job's command in this process's directory and environment. For the main thread."""
    check_command(job.command)
    inputs = [existing_path(each) for each in job.inputs]
    outputs = {path: state_at(path) for path in map(os.path.abspath, job.outputs)}
    writer = _open(job)
    paths = writer.channel.paths
    invitation = ChildContext(
        str(paths.root),
        job.copy,
        writer=str(writer.channel.id),
        pid=os.getpid(),
        experiment=writer.start.experiment,
        rank=writer.channel.id.rank,
        world_size=writer.start.world_size,
        is_supervised=True,
        is_from_supervisor=True,
        fixed=[name for name in ("experiment", "name", "group", "parent") if getattr(job, name)],
        variables=launcher_variables(),
    )
    entries, spool = Entries(writer, copy=job.copy), Spool(invitation.spool)
    ledger = Ledger(entries, PathClassifier(invitation.store), spool)
    ending, relay = ExitOutcome("interrupted"), None
    try:
        writer.watch_over_rank(5.0)
        writer.capture_code(_scripts(job.command))
        for path in inputs:
            entries.use(FileAccess("read", str(path), time.monotonic()))
        spool.open()
        timer = Tasks("files", writer.channel.failed, tick=ledger.settle, interval_s=1.0)
        relay = SignalForwarder()
        status = _run(job.command, invitation, writer, relay)
        ending = _ending(status, was_terminated=writer.was_terminated)
        timer.stop(0)
        _record_outputs(job, outputs, writer, entries, is_complete=status == 0)
        ledger.settle("all")
    except OSError as error:
        ending = ExitOutcome("failed", None, Failure(type=type(error).__name__, message=str(error)))
        raise
    finally:
        spool.close()
        writer.end(ending)
        if relay is not None:
            relay.close()
    return Outcome(paths.id, status)


def check_command(command: Sequence[str]) -> None:
    if not command:
        raise BadValueError("There is no command. Write it last: provtrack run -- python train.py")
    if shutil.which(command[0]) is None:
        is_script = command[0].endswith(".py")
        remedy = f"Try `python {command[0]}`." if is_script else "Check its name and PATH."
        raise BadValueError(f"{short_repr(command[0])} is not a program that can be run. {remedy}")


def _open(job: CommandOptions) -> Writer:
    redactor, paths = Redactor(), StorePaths.locate(job.store)
    command, run_id = redactor.command(job.command), checked_run_id(job.run_id)
    experiment = checks.name(job.experiment or commands.experiment_of(command), "--experiment")
    labels = {
        name: checks.optional_name(getattr(job, name), f"--{name}") for name in ("name", "group")
    }
    tags = [checks.name(tag, "--tag") for tag in job.tags]
    spans_nodes = commands.spans_nodes(command)
    place = find_placement(None, None, has_run_id=run_id is not None or spans_nodes)
    if spans_nodes and place.world_size == 1:
        if run_id is None:
            warn("Each node of this job records a run of its own. Give them all one --run-id.")
        else:
            place.token = None
    with writable(paths):
        paths.create()
        parent = job.parent and parent_id(paths, job.parent)
        joined = join(
            paths,
            place,
            experiment=experiment,
            run_id=run_id,
            resume=job.resume,
            signature=stable_hex(12, job.name, command),
            role="s",
        )
        start = start_event(
            joined, place, command, experiment=experiment, parent=parent, tags=tags, **labels
        )
        return Writer(joined.paths, joined.writer, start, redactor, flush_interval_s=0.1)


def _scripts(command: Sequence[str]) -> list[Path]:
    """The scripts that the command names, other than Python's, which record themselves."""
    found = []
    for position, word in enumerate(command):
        path = Path(os.path.realpath((shutil.which(word) or word) if position == 0 else word))
        with contextlib.suppress(OSError, ValueError):
            if is_small_file(path) and path.suffix != ".py":
                is_script = path.suffix in (".sh", ".bash", ".R", ".jl", ".pl", ".awk", ".sbatch")
                if is_script or path.read_bytes().startswith(b"#!"):
                    found.append(path)
    return found


def _run(
    command: Sequence[str], invitation: ChildContext, writer: Writer, relay: SignalForwarder
) -> int:
    invitation.send(environment := dict(os.environ))
    consoles = [Console(writer, name) for name in ("stdout", "stderr")[: 1 if are_one(1, 2) else 2]]
    streams = [Stream(number, each.add_bytes) for number, each in enumerate(consoles, 1)]
    child = subprocess.Popen(
        command, env=environment, stdout=streams[0].inlet, stderr=streams[-1].inlet, close_fds=False
    )
    for stream in streams:
        stream.start()
    writer.add_probe(CommandProbe(child.pid).sample, "the command")

    def resize(*_: object) -> None:
        for stream in streams:
            stream.resize()

    def on_signal(number: int) -> None:
        if number == signal.SIGTERM:
            writer.note_termination()

    previous = signal.signal(signal.SIGWINCH, resize)
    status = relay.wait(child, on_signal)
    signal.signal(signal.SIGWINCH, previous)
    for stream, console in zip(streams, consoles, strict=True):
        stream.finish()
        console.close()
    return status


def _ending(status: int, *, was_terminated: bool) -> ExitOutcome:
    code = status if status >= 0 else 128 - status
    if was_terminated or status in (-signal.SIGINT, -signal.SIGTERM):
        return ExitOutcome("interrupted", code)
    if status < 0:
        message = f"The command was killed by signal {-status} ({signal.strsignal(-status)})."
        return ExitOutcome("failed", code, Failure(type="signal", message=message))
    return ExitOutcome("failed" if code else "finished", code)


def _record_outputs(
    job: CommandOptions,
    outputs: dict[str, FileState | None],
    writer: Writer,
    entries: Entries,
    *,
    is_complete: bool,
) -> None:
    """Those that were named by hand. They may come from any input of the command's."""
    paths, notice = writer.channel.paths, writer.channel.notice
    has_ranks = any(
        each.role == "r" and each.generation >= writer.channel.id.generation
        for each in paths.writers()
    )
    if is_complete and not has_ranks and commands.starts_python(job.command):
        notice(
            "untracked",
            f"{job.command[0]} ran untracked, so only its output and exit code are recorded. Its "
            "Python needs provtrack installed, and must read PYTHONPATH (no -I, -E or -S).",
        )
    for rank in RunRecord(paths).attempts[-1].ranks if outputs and has_ranks else ():
        entries.inherit(paths, rank.id)
    for path, before in outputs.items():
        if (state := state_at(path)) is not None and (state != before or os.path.isdir(path)):
            entries.save(FileAccess("write", path, time.monotonic()))
        elif is_complete:
            notice(f"output {path}", f"The command did not write {path}, so it is not an output.")
