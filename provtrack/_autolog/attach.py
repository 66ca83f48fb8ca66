"""Taking a seat in the run that an invitation names, and letting the script's own run into it."""

import os
from pathlib import Path

from provtrack._autolog.child_context import ChildContext, RankInfo, launcher_variables
from provtrack._format.events import Labels, Tags
from provtrack._format.paths import RunPaths, WriterId, stable_hex
from provtrack._probes.launcher.placement import Placement
from provtrack._probes.redaction import Redactor
from provtrack._recorder.lifecycle.active import ACTIVE, RunOptions
from provtrack._recorder.lifecycle.join import join_attempt
from provtrack._recorder.run import Run
from provtrack._recorder.start import open_rank, own_command, parent_id, start_event

_LAUNCHERS = {
    "TORCHELASTIC_RUN_ID": "torchrun",
    "OMPI_COMM_WORLD_RANK": "mpirun",
    "SLURM_JOB_ID": "slurm",
}


def sender(invitation: ChildContext) -> tuple[RunPaths, WriterId]:
    writer = WriterId.of(invitation.writer)
    assert writer is not None
    return RunPaths(Path(invitation.run_path)), writer


def accept(invitation: ChildContext, seat: RankInfo) -> Run | None:
    """Become a rank, with no rendezvous: that would import torch before the script does.

    None if the sender has ended, as it has for a daemon that outlived its job.
    """
    paths, writer = sender(invitation)
    if not paths.heartbeat(writer).exists():
        return None
    restarts = invitation.restarts
    launch = stable_hex(10, writer.launch, restarts) if restarts else writer.launch
    joined = join_attempt(paths, launch, "r", seat[0])
    launcher = next((name for sign, name in _LAUNCHERS.items() if sign in os.environ), None)
    place = Placement(*seat, launcher_variables()["LOCAL_RANK"], launcher)
    redactor = Redactor()
    start = start_event(
        joined,
        place,
        redactor.command(own_command()),
        experiment=invitation.experiment,
        started_by=invitation.writer,
    )
    own = ACTIVE.own.run
    run = open_rank(joined, start, redactor)
    ACTIVE.own.run = own  # it is no thread's, so that the script can still call start_run
    return run


def let_in(run: Run, asked: RunOptions, terms: ChildContext) -> Run:
    """What `start_run` returns inside a run that has begun. Its labels become the run's."""
    assert run._writer is not None
    channel, labels = run._writer.channel, dict(asked.labels)
    if labels["parent"] is not None:
        labels["parent"] = parent_id(channel.paths.store, labels["parent"])
    if labels["experiment"] == "default":
        labels["experiment"] = None
    free = Labels.model_fields.keys() & labels.keys() - {*terms.fixed}
    channel.emit(Labels(**{name: labels[name] for name in free}))
    run._writer.shorten_flush_interval(asked.flush_interval_s)
    if labels["tags"]:
        channel.emit(Tags(revision=0, add=labels["tags"]))
    if asked.params is not None:
        run.log_params(asked.params)
    if is_elsewhere(run, asked):
        channel.notice(
            "elsewhere",
            f"The script asked for another store or run id, but it is in run {run.id} in "
            f"{channel.paths.store.root}. Give those to `provtrack run`, as --store and --run-id.",
        )
    if terms.is_supervised:  # the capture goes on after the script's end_run
        inner = Run()
        inner._handle, inner._redactor, inner._outer = run._handle, run._redactor, run._rank
        inner._state, inner._writer = "rank", run._writer
        run = inner
    ACTIVE.own.run = run
    return run


def is_elsewhere(run: Run, asked: RunOptions) -> bool:
    store = RunPaths(run.path).store
    return asked.store not in (None, store) or asked.run_id not in (None, run.id)
