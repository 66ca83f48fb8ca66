"""Changes to one run: compacting it, labelling it and removing it."""

import os
import shutil
from collections.abc import Sequence

from provtrack._errors import RunStateError
from provtrack._format.events import Compacted, Event, Meter, Noted, Renamed, Tags
from provtrack._format.paths import RunPaths, SegmentId, random_hex
from provtrack._format.text import escape
from provtrack._maintenance import packing
from provtrack._prov.derived_files import write_derived
from provtrack._storage import liveness
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.editor import LATER_LAUNCH, RELEASED_LAUNCH, Editor, user_name
from provtrack._storage.rollups import saving
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.compaction import compact_leftovers

REMOVED_PREFIX = ".removed-"


def compact(paths: RunPaths, *, pack: bool = True, force: bool = False) -> tuple[int, int, int]:
    """Finish a killed run's files, and pack them if they are many.

    Return how many segments were compacted, how many stay, and how many files were packed.
    """
    record, editor = RunRecord(paths), Editor(paths, RELEASED_LAUNCH)

    def emit_if_new(event: Compacted) -> None:
        segment = SegmentId.of(event.segment)
        known = record.compacted.get(segment) if segment else None
        if known is None or (known.size_bytes, known.tables) != (event.size_bytes, event.tables):
            editor.emit(event)

    compacted = compact_leftovers(record, emit_if_new, force=force)
    if record.status != "running" and not _has_current_derived_files(record):
        write_derived(paths)
    packed = packing.pack(paths, force=force, own=editor.id) if pack else 0
    return compacted, len(record.journals) - compacted, packed


def _has_current_derived_files(record: RunRecord) -> bool:
    summary = cached_summary(record.paths)
    if summary is None or summary.series is None or not record.paths.provenance.exists():
        return False
    return summary.energy is not None or not record.of(Meter)


def tag(record: RunRecord, *, add: Sequence[str], remove: Sequence[str]) -> None:
    """Record a change to the run's tags, unless it would change nothing."""
    present = set(record.tags)
    if present.issuperset(map(escape, add)) and present.isdisjoint(map(escape, remove)):
        return
    change = Tags(revision=_next_revision(record.of(Tags)), add=list(add), remove=list(remove))
    record_edit(record.paths, change, RELEASED_LAUNCH)


def rename(record: RunRecord, name: str) -> None:
    if escape(name) != record.names[-1]:
        revision = _next_revision(record.of(Renamed))
        record_edit(record.paths, Renamed(revision=revision, name=name, user=user_name()))


def note(record: RunRecord, text: str = "", *, removes: Noted | None = None) -> None:
    revision, removed = _next_revision(record.of(Noted)), removes.writer if removes else None
    event = Noted(revision=revision, text=text, removes=removed, user=user_name())
    record_edit(record.paths, event)


def record_edit(paths: RunPaths, event: Event, launch: str = LATER_LAUNCH) -> None:
    """Add an event to a run, and keep its derived files current if they were."""
    had_derived_files = cached_summary(paths) is not None
    Editor(paths, launch).emit(event)
    if had_derived_files:
        write_derived(paths)


def _next_revision(earlier: Sequence[Tags | Renamed | Noted]) -> int:
    return 1 + max((event.revision for event in earlier), default=0)


def check_removable(paths: RunPaths, *, force: bool) -> None:
    """Raise if a process is still writing the run or, without `force`, if one may be."""
    record = RunRecord(paths)
    for attempt in record.attempts:
        for writer in attempt.processes:
            if writer.start is None or (writer.end and not paths.heartbeat(writer.id).exists()):
                continue
            who = f"rank {writer.id.rank} (pid {writer.start.process.pid} on {writer.start.host})"
            is_alive = liveness.is_alive(writer.start.process)
            if is_alive and (writer.end is None or not force):
                raise RunStateError(
                    f"Run {paths.id} is still being written by {who}. Stop it first."
                )
            was_superseded = attempt is not record.attempts[-1] and not writer.is_running
            if is_alive is None and writer.end is None and not (force or was_superseded):
                raise RunStateError(
                    f"Run {paths.id} has no end record from {who}, whose job may be running or "
                    "only suspended. If you know that it is over, pass --force (in Python, "
                    "force=True)."
                )


def remove(paths: RunPaths) -> None:
    """Remove the run all at once, by a rename. Its objects stay until `gc`."""
    hidden = paths.root.with_name(REMOVED_PREFIX + random_hex(16))
    os.rename(paths.root, hidden)
    shutil.rmtree(hidden, ignore_errors=True)
    shutil.rmtree(saving.folder_of(paths), ignore_errors=True)
