"""The process of `provtrack run`: it opens the run, starts the command, and sees it end."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from provtrack._autolog import commands
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.commands import CommandOptions
from provtrack._autolog.console import Console
from provtrack._autolog.files.access import FileAccess, Spool, state_at
from provtrack._autolog.files.artifacts import ArtifactLogger
from provtrack._autolog.files.native import pythons
from provtrack._autolog.files.native.supervised import CommandObserver
from provtrack._autolog.files.paths import PathClassifier
from provtrack._autolog.files.resolver import AccessResolver
from provtrack._autolog.signal_forwarding import SignalForwarder
from provtrack._autolog.streams import open_stream, share_target
from provtrack._errors import warn
from provtrack._format.events import Failure
from provtrack._format.paths import StorePaths, stable_hex
from provtrack._probes.launcher.placement import find_placement
from provtrack._probes.program.sources import is_small_file
from provtrack._probes.redaction import Redactor
from provtrack._probes.sensors.process import CommandProbe
from provtrack._probes.tree import FileState, existing_path
from provtrack._recorder.calls import checks
from provtrack._recorder.disk.rotation import keep_from_text
from provtrack._recorder.lifecycle.exits import ExitOutcome
from provtrack._recorder.lifecycle.join import join
from provtrack._recorder.lifecycle.roster import has_joined
from provtrack._recorder.partial_record import RunListing
from provtrack._recorder.start import checked_run_id, parent_id, start_event, writable
from provtrack._recorder.switch import hooks_by_default
from provtrack._recorder.threads import Tasks
from provtrack._recorder.writer import Writer

_SCRIPT_SUFFIXES = (".sh", ".bash", ".R", ".jl", ".pl", ".awk", ".sbatch")


def supervise(options: CommandOptions, *, raise_signals: bool) -> tuple[str, int]:
    """Run the command, and return the run's id and the exit status, which a signal makes negative.

    With `raise_signals`, those that this process got meanwhile are raised in it again at the end.
    """
    inputs = [existing_path(path) for path in options.inputs]
    outputs = {path: state_at(path) for path in map(os.path.abspath, options.outputs)}
    keep = keep_from_text(options.keep or "", "--keep")
    writer = _open_run(options)
    writer.rotation.default = keep or writer.rotation.default
    fixed = [name for name in ("experiment", "name", "group", "parent") if getattr(options, name)]
    context = ChildContext(
        "", options.copy, is_supervised=True, fixed_labels=fixed, keep=options.keep
    )
    context = context.sent_by(writer)
    artifacts, spool = ArtifactLogger(writer, copy=options.copy), Spool(context.spool)
    classifier, scripts = PathClassifier(context.store), _scripts(options.command)
    resolver = AccessResolver(artifacts, classifier, spool)
    observer = CommandObserver(classifier, resolver, map(str, (*inputs, *scripts)), outputs)
    outcome, forwarder = ExitOutcome("interrupted"), None
    try:
        writer.start_monitoring(5.0)
        writer.capture_code(scripts)
        for path in inputs:
            artifacts.log_input(FileAccess("read", str(path), time.monotonic()))
        spool.open()
        timer = Tasks("files", writer.channel.failed_on_files, tick=resolver.record, interval_s=1.0)
        # A Python program inherits the inputs that are on disk when it starts.
        observer.on_read_for_python = lambda: timer.submit(lambda: resolver.record("inputs"))
        try:
            forwarder = SignalForwarder()
            status = _run(options.command, context, writer, forwarder, observer)
        finally:
            observer.close()
            timer.stop(0)
        outcome = _outcome(status, was_terminated=writer.was_terminated)
        _report_if_untracked(options.command, writer, is_complete=status == 0)
        resolver.record("all")
        outputs |= dict.fromkeys(sorted(filter(os.path.exists, observer.written_from_python)))
        _record_outputs(outputs, writer, artifacts, is_complete=status == 0)
    except OSError as error:
        failure = Failure(type=type(error).__name__, message=str(error))
        outcome = ExitOutcome("failed", None, failure)
        raise
    finally:
        spool.close()
        writer.end(outcome)
        if forwarder is not None:
            forwarder.close()
    if raise_signals:
        for number in sorted(forwarder.received):
            signal.raise_signal(number)
    return writer.channel.paths.id, status


def _open_run(options: CommandOptions) -> Writer:
    redactor, paths = Redactor(), StorePaths.locate(options.store)
    command, run_id = redactor.command(options.command), checked_run_id(options.run_id)
    experiment = checks.name(options.experiment or commands.experiment_of(command), "--experiment")
    name = checks.optional_name(options.name, "--name")
    group = checks.optional_name(options.group, "--group")
    tags = [checks.name(tag, "--tag") for tag in options.tags]
    spans_nodes = commands.spans_nodes(command)
    placement = find_placement(None, None, has_run_id=run_id is not None or spans_nodes)
    if spans_nodes and placement.world_size == 1:
        if run_id is None:
            warn("Each node of this job records a run of its own. Give them all one --run-id.")
        else:
            placement.token = None
    with writable(paths):
        paths.create()
        parent = parent_id(paths, options.parent) if options.parent else options.parent
        joined = join(
            paths,
            placement,
            experiment=experiment,
            run_id=run_id,
            resume=options.resume,
            signature=stable_hex(12, options.name, command),
            role="s",
        )
        labels = {"name": name, "group": group, "parent": parent, "tags": tags}
        start = start_event(joined, placement, command, experiment=experiment, **labels)
        return Writer(joined.paths, joined.writer, start, redactor, flush_interval_s=0.1)


def _scripts(command: Sequence[str]) -> list[Path]:
    """Find the scripts that the command names. Python's are left out: they record themselves."""
    scripts = []
    for word in (shutil.which(command[0]) or command[0], *command[1:]):
        path = Path(os.path.realpath(word))
        if path.suffix == ".py":
            continue
        with contextlib.suppress(OSError, ValueError):
            is_known = path.suffix in _SCRIPT_SUFFIXES
            if is_small_file(path) and (is_known or path.read_bytes().startswith(b"#!")):
                scripts.append(path)
    return scripts


def _run(
    command: Sequence[str],
    context: ChildContext,
    writer: Writer,
    forwarder: SignalForwarder,
    observer: CommandObserver,
) -> int:
    environment = dict(os.environ)
    if hooks_by_default():
        context.send(environment)
        observer.start(command, environment)
    names = ["stdout"] if share_target(1, 2) else ["stdout", "stderr"]
    consoles = [Console(writer, name) for name in names]
    streams = [
        open_stream(number, console.add_bytes, writer.channel)
        for number, console in enumerate(consoles, 1)
    ]
    stdout, stderr = streams[0].write_end, streams[-1].write_end
    try:
        child = subprocess.Popen(
            command, env=environment, stdout=stdout, stderr=stderr, close_fds=False
        )
    finally:
        for stream in streams:
            stream.start()
    observer.follow(child.pid)
    writer.add_probe(CommandProbe(child.pid).sample, "the command")

    def resize(*_: object) -> None:
        for stream in streams:
            stream.resize()

    def on_signal(number: int) -> None:
        if number == signal.SIGTERM:
            writer.note_termination()

    previous = signal.signal(signal.SIGWINCH, resize)
    try:
        status = forwarder.wait(child, on_signal)
    finally:
        signal.signal(signal.SIGWINCH, previous or signal.SIG_DFL)
    for stream, console in zip(streams, consoles, strict=True):
        stream.finish()
        console.close()
    return status


def _outcome(status: int, *, was_terminated: bool) -> ExitOutcome:
    code = status if status >= 0 else 128 - status
    if was_terminated or status in (-signal.SIGINT, -signal.SIGTERM):
        return ExitOutcome("interrupted", code)
    if status < 0:
        message = f"The command was killed by signal {-status} ({signal.strsignal(-status)})."
        return ExitOutcome("failed", code, Failure(type="signal", message=message))
    return ExitOutcome("failed" if code else "finished", code)


def _has_ranks(writer: Writer) -> bool:
    paths, me = writer.channel.paths, writer.channel.id
    if has_joined(paths, me.launch, "r", me.rank):  # a note saves listing every rank
        return True
    return any(other.role == "r" and other.generation >= me.generation for other in paths.writers())


def _report_if_untracked(command: Sequence[str], writer: Writer, *, is_complete: bool) -> None:
    if not hooks_by_default():
        message = (
            f"PROVTRACK_HOOKS=0, so {command[0]} ran untracked, and only its output and exit "
            "code are recorded. Unset it to record its files and training too."
        )
        writer.channel.gap("process_not_followed", message, affects=pythons.UNFOLLOWED_PARTS)
    elif is_complete and commands.starts_python(command) and not _has_ranks(writer):
        message = pythons.unfollowed_message(command)
        writer.channel.gap("process_not_followed", message, affects=pythons.UNFOLLOWED_PARTS)


def _record_outputs(
    outputs: dict[str, FileState | None],
    writer: Writer,
    artifacts: ArtifactLogger,
    *,
    is_complete: bool,
) -> None:
    """Record the outputs that have changed from these states, as coming from every input."""
    paths = writer.channel.paths
    if outputs and _has_ranks(writer):
        attempt = RunListing(paths).newest_attempt()
        for rank in attempt.ranks if attempt else []:
            artifacts.inherit_inputs(paths, rank.id)
    for path, before in outputs.items():
        state = state_at(path)
        if state is not None and (state != before or os.path.isdir(path)):
            artifacts.log_output(FileAccess("write", path, time.monotonic()))
        elif is_complete:
            message = f"The command did not write {path}, so it is not an output."
            writer.channel.notice(f"output {path}", message)
