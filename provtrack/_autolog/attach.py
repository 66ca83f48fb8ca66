"""Makes a process a rank of its parent's run, and lets the script's `start_run` join that run."""

from pathlib import Path

from provtrack._autolog.child_context import ChildContext
from provtrack._format.events import Labels, Tags
from provtrack._format.paths import RunPaths, WriterId, stable_hex
from provtrack._probes.launcher.placement import Placement
from provtrack._probes.launcher.variables import LAUNCHERS, TORCHRUN, RankInfo, read_count
from provtrack._probes.redaction import Redactor
from provtrack._recorder.lifecycle.active import ACTIVE, RunOptions
from provtrack._recorder.lifecycle.join import join_attempt
from provtrack._recorder.run import Run, nested_run, writer_of
from provtrack._recorder.start import open_rank, own_command, parent_id, start_event


def sender(context: ChildContext) -> tuple[RunPaths, WriterId]:
    """Return the run and the writer of the process that sent `context`."""
    writer = WriterId.of(context.writer)
    assert writer is not None
    return RunPaths(Path(context.run_path)), writer


def attach_as_rank(context: ChildContext, info: RankInfo) -> Run | None:
    """Become a rank, with no rendezvous, since that would import torch before the script does.

    Return None if the sender has ended, as it has for a daemon that outlived its job.
    """
    paths, writer = sender(context)
    if not paths.heartbeat(writer).exists():
        return None
    restarts = context.restarts
    launch = stable_hex(10, writer.launch, restarts) if restarts else writer.launch
    joined = join_attempt(paths, launch, info.rank, info.world_size)
    launcher = next((launcher.name for launcher in LAUNCHERS if launcher.is_present), None)
    placement = Placement(info.rank, info.world_size, read_count(TORCHRUN.local_rank), launcher)
    redactor = Redactor()
    command = redactor.command(own_command())
    start = start_event(
        joined, placement, command, experiment=context.experiment, started_by=context.writer
    )
    return open_rank(joined, start, redactor)


def join_script_run(
    run: Run, options: RunOptions, context: ChildContext, *, is_trial: bool = False
) -> Run:
    """Apply the arguments of a `start_run` to the open `run`, and return that call's result."""
    writer = writer_of(run)
    assert writer is not None
    channel, labels = writer.channel, dict(options.labels)
    if labels["parent"] is not None:
        labels["parent"] = parent_id(channel.paths.store, labels["parent"])
    if labels["experiment"] == "default":
        labels["experiment"] = None
    changeable = (Labels.model_fields.keys() & labels.keys()) - set(context.fixed_labels)
    if is_trial:  # the command's name is not the trial's, and the trial stays under the command
        changeable = (changeable | {"name"}) - {"parent"}
    channel.emit(Labels(**{name: labels[name] for name in changeable}))
    writer.shorten_flush_interval(options.flush_interval_s)
    if labels["tags"]:
        channel.emit(Tags(revision=0, add=labels["tags"]))
    if options.params is not None:
        run.log_params(options.params)
    if names_another_run(options, run):
        channel.notice(
            "elsewhere",
            f"The script asked for another store or run id, but it is in run {run.id} in "
            f"{channel.paths.store.root}. Give those to `provtrack run`, as --store and --run-id.",
        )
    if context.is_supervised or is_trial:  # the capture goes on after the script's end_run
        run = nested_run(run)
    ACTIVE.thread_run = run
    return run


def names_another_run(options: RunOptions, run: Run) -> bool:
    store = RunPaths(run.path).store
    return options.store not in (None, store) or options.run_id not in (None, run.id)
