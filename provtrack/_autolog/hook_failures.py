"""What happens when a hook fails: one warning, and a gap in each run that it concerns."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from provtrack._autolog import child_context
from provtrack._errors import warn
from provtrack._recorder.process_gaps import PROCESS_GAPS, ProcessGap
from provtrack._version import __version__

if TYPE_CHECKING:
    from provtrack._format.events import RecordPart

# What the hooks of a module record, by the start of its name below `provtrack._autolog`.
_RECORDED_BY: dict[str, Sequence[RecordPart]] = {
    "files": ("inputs", "outputs"),
    "autolog": ("console",),
    "console": ("console",),
    "libraries.arguments": ("params",),
    "libraries.datasets": ("inputs",),
    "libraries.peft": ("params",),
    "libraries.seeds": ("params",),
    "libraries.tensorboard": ("metrics",),
    "libraries": ("params", "metrics"),
}
_EVERYTHING: Sequence[RecordPart] = ("inputs", "outputs", "params", "metrics")
_MAX_ERROR_CHARACTERS = 300

_gaps: dict[str, ProcessGap] = {}  # the first failure of each hook
_sent_to_parent: set[tuple[str, str]] = set()  # the run's folder, and the gap's message


def recorded_by(module: str) -> Sequence[RecordPart]:
    """Return the parts of a record that the hooks in one of provtrack's modules supply."""
    name = module.removeprefix("provtrack._autolog.")
    matches = (parts for start, parts in _RECORDED_BY.items() if name.startswith(start))
    return next(matches, _EVERYTHING)


def hook_failed(
    what: str, error: Exception, affects: Sequence[RecordPart], *, is_lasting: bool
) -> None:
    """Warn the first time, and store a gap. It never raises.

    A hook that could not be installed `is_lasting`: it is missing from later runs too.
    """
    with contextlib.suppress(Exception):
        gap = _gaps.get(what)
        if gap is None:
            message = f"provtrack could not record {what}, and the program goes on: "
            gap = _gaps[what] = ProcessGap("hook_failed", message + _describe(error), affects)
            warn(gap.message)
        store_gap(gap, is_lasting=is_lasting)


def store_gap(gap: ProcessGap, *, is_lasting: bool = False) -> None:
    """Store a gap in the open runs or, if there is none, in later ones and the parent process's."""
    with contextlib.suppress(Exception):
        PROCESS_GAPS.add(gap, is_lasting=is_lasting)
        if not PROCESS_GAPS.has_open_run:
            _store_in_parents_run(gap)


def _describe(error: Exception) -> str:
    try:
        return repr(error)[:_MAX_ERROR_CHARACTERS]
    except Exception:
        return type(error).__name__


def _store_in_parents_run(gap: ProcessGap) -> None:
    """Store a helper's gap, as a worker's event. A helper supplies only files to a run."""
    context = child_context.received()
    if context is None or not {"inputs", "outputs"} & set(gap.affects):
        return
    if (context.run_path, gap.message) in _sent_to_parent:
        return
    _sent_to_parent.add((context.run_path, gap.message))

    from pathlib import Path

    from provtrack._format.atomic import write_atomically
    from provtrack._format.events import Gap, Start
    from provtrack._format.lines import encode_event
    from provtrack._format.paths import RunPaths, WriterId
    from provtrack._probes.redaction import Redactor
    from provtrack._storage.liveness import this_process

    paths, parent = RunPaths(Path(context.run_path)), WriterId.of(context.writer)
    if parent is None or not paths.heartbeat(parent).exists():
        return  # this process has outlived the run
    start = Start(
        run_id=paths.id,
        experiment=context.experiment,
        world_size=None,
        host=os.uname().nodename,
        process=this_process(),
        provtrack_version=__version__,
    )
    events = [
        start,
        Gap(kind=gap.kind, affects=list(gap.affects), message=gap.message, path=gap.path),
    ]
    # A `Writer` would start threads in a process that may be about to fork.
    worker = WriterId.new(parent.generation, parent.launch, "w", parent.rank)
    redact = Redactor().text
    lines = [encode_event(event, worker, seq, redact) for seq, event in enumerate(events)]
    write_atomically(paths.event_file(worker, 0), b"".join(lines))
