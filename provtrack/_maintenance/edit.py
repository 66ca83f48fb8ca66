"""Changes to one run: compacting it, tagging it and removing it."""

import itertools
import os
import shutil
from collections.abc import Sequence

from provtrack._errors import RunStateError
from provtrack._format.events import Compacted, Event, Meter, Tags
from provtrack._format.lines import encode_event
from provtrack._format.paths import RunPaths, SegmentId, WriterId, random_hex
from provtrack._format.text import escape
from provtrack._prov.derived_files import write_derived
from provtrack._storage import liveness
from provtrack._storage.catalog.cached import cached_summary
from provtrack._storage.run import RunRecord
from provtrack._storage.tables.compaction import compact_leftovers

REMOVED_PREFIX = ".removed-"


class _Editor:
    """A writer that is no rank. Like any other, it appends only to a file of its own."""

    def __init__(self, paths: RunPaths) -> None:
        self._id = WriterId.new(0, "0" * 10, "e", 0)
        self._path = paths.event_file(self._id)
        self._seq = itertools.count()

    def emit(self, event: Event) -> None:
        self._path.parent.mkdir(exist_ok=True)
        with open(self._path, "ab", buffering=0) as file:
            file.write(encode_event(event, self._id, next(self._seq), str))
            os.fsync(file.fileno())


def compact(paths: RunPaths) -> tuple[int, int]:
    """Do what a killed run's ranks could not. Returns the segments compacted, and those left."""
    record, editor = RunRecord(paths), _Editor(paths)

    def note(event: Compacted) -> None:
        segment = SegmentId.of(event.segment)
        known = record.compacted.get(segment) if segment else None
        if known is None or (known.size_bytes, known.tables) != (event.size_bytes, event.tables):
            editor.emit(event)

    gone = compact_leftovers(record, note)
    cached = cached_summary(paths)
    is_current = cached is not None and cached.series is not None and paths.provenance.exists()
    if cached is not None and cached.energy is None and record.of(Meter):
        is_current = False
    if record.status != "running" and not is_current:
        write_derived(paths)
    return gone, len(record.journals) - gone


def tag(paths: RunPaths, *, add: Sequence[str], remove: Sequence[str]) -> list[str]:
    """Returns the run's tags, as they are stored."""
    record = RunRecord(paths)
    present = set(record.tags)
    if {*map(escape, add)} - present or {*map(escape, remove)} & present:
        had_derived = cached_summary(paths) is not None
        revision = 1 + max((event.revision for event in record.of(Tags)), default=0)
        _Editor(paths).emit(Tags(revision=revision, add=list(add), remove=list(remove)))
        if had_derived:
            write_derived(paths)
    return RunRecord(paths).tags


def check_removable(paths: RunPaths, *, force: bool) -> None:
    record = RunRecord(paths)
    for attempt, writer in ((each, rank) for each in record.attempts for rank in each.processes):
        if writer.start is None or (writer.end and not paths.heartbeat(writer.id).exists()):
            continue
        who = f"rank {writer.id.rank} (pid {writer.start.process.pid} on {writer.start.host})"
        is_alive = liveness.is_alive(writer.start.process)
        if is_alive and (writer.end is None or not force):
            raise RunStateError(f"Run {paths.id} is still being written by {who}. Stop it first.")
        may_be_over = attempt is not record.attempts[-1] and not writer.is_running
        if is_alive is None and writer.end is None and not (force or may_be_over):
            raise RunStateError(
                f"Run {paths.id} has no end record from {who}, whose job may be running or only "
                "suspended. If you know that it is over, pass --force."
            )


def remove(paths: RunPaths) -> None:
    """The run goes all at once, by rename. Its objects stay until `gc`."""
    hidden = paths.root.with_name(REMOVED_PREFIX + random_hex(16))
    os.rename(paths.root, hidden)
    shutil.rmtree(hidden, ignore_errors=True)
