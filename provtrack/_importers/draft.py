"""Collects a run while its source is read. Points go to disk in bulk, where no reader looks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provtrack._errors import short_repr
from provtrack._format.events import Artifact, Compacted, EndStatus, Event
from provtrack._format.paths import RunPaths, SegmentId, WriterId, random_hex
from provtrack._format.sharing import make_folder
from provtrack._importers.values import TABLE_BY_TYPE, Series, Value, size_of, to_table
from provtrack._recorder.calls import checks
from provtrack._storage.tables.parquet import write_table

# Events are written last, but take the numbers below this, since inputs come before points.
FIRST_POINT_SEQ = 1 << 20
_END_OF_TIME_US = 2**63 // 1000
_MAX_INT64 = 2**63 - 1
_NUMBERS = (float, int)
_POINT_BYTES = 200
_MAX_HELD_BYTES = 40 << 20


@dataclass
class RankBuffer:
    """The points of one rank in one attempt: those in memory, and the files written so far."""

    id: WriterId
    held: dict[str, Series] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    compacted: list[Compacted] = field(default_factory=list)
    first_us: int = _END_OF_TIME_US
    last_us: int = 0
    # What else the source records of the process: fields of `Start` and `End`, and other events.
    start: dict[str, Any] = field(default_factory=dict)
    end: dict[str, Any] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)


class ImportBatch:
    """The drafts of one source, which share a bound on memory."""

    def __init__(self, folder: Path, path: Path, generation: int, on_write: Callable[[int], None]):
        self.drafts: list[Draft] = []
        self.held_bytes = 0
        self.path, self.generation, self.on_write = path, generation, on_write
        self._folder = folder
        self._draft_class = Draft

    def new_draft(self) -> "Draft":
        paths = RunPaths(self._folder / random_hex(16))
        make_folder(paths.root)
        self.drafts.append(self._draft_class(self, paths))
        return self.drafts[-1]

    def scratch(self, draft_class: type["Draft"]) -> "ImportBatch":
        """Return a batch of another class of drafts, which are never put into the store."""
        batch = ImportBatch(self._folder, self.path, self.generation, self.on_write)
        batch._draft_class = draft_class
        return batch

    def flush(self) -> None:
        for draft in self.drafts:
            draft.flush()
        self.held_bytes = 0


class Draft:
    """One run that is being imported.

    A format's reader calls `add` for each value, and sets those attributes that its source records.
    Times are Unix time in microseconds.
    """

    def __init__(self, batch: ImportBatch, paths: RunPaths) -> None:
        self._batch, self.paths = batch, paths
        self.name = batch.path.stem if batch.path.is_file() else batch.path.name
        self.experiment = batch.path.parent.name or "default"
        self.run_id: str | None = None
        self.parent: str | None = None
        self.host: str | None = None
        self.user: str | None = None
        self.status: EndStatus = "finished"
        self.started_us: int | None = None
        self.ended_us: int | None = None
        self.tags: list[str] = []
        self.params: dict[Any, Any] = {}
        self.repeated_params = 0  # This many were dropped, as other spellings of those above.
        self.rewinds: dict[int, int] = {}  # This has the step at which an attempt (from 0) began.
        # Each artifact is its rank, its event, and the path to copy, if any.
        self.artifacts: list[tuple[int, Artifact, Path | None]] = []
        self.artifact_attempts: dict[int, int] = {}  # by index; the default is the last attempt
        # A later import finds the run by these: facts that no other run shares, and that stay
        # the same when the source grows or moves.
        self.identity_keys: set[str] = set()
        # Two tables can share a key, so their points are compared too: this many can't change.
        self.complete_points: int | None = None
        self.is_named_by_column = False
        self.points = 0
        self.buffers: dict[tuple[int, int], RankBuffer] = {}
        self.modified_us = batch.path.stat().st_mtime_ns // 1000
        self._last_us = 0
        self._warnings: dict[str, None] = {}
        self._left_out: Counter[str] = Counter()

    def add(
        self,
        name: str,
        value: Value,
        step: int | None,
        time_us: int | None,
        context: str | None = None,
        rank: int = 0,
        attempt: int = 0,
    ) -> None:
        """Add a point. Without a time it takes that of the one before, or the source's mtime."""
        # This runs for every point, so the usual case makes no call that it can avoid.
        buffer = self.buffers.get((attempt, rank)) or self.buffer(attempt, rank)
        if time_us is not None and 0 < time_us < _END_OF_TIME_US:
            self._last_us = time_us
            if time_us > buffer.last_us:
                buffer.last_us = time_us
            if time_us < buffer.first_us:
                buffer.first_us = time_us
        if step is not None and abs(step) > _MAX_INT64:
            checks.step(step)  # This raises.
        if type(value) is int and not -_MAX_INT64 - 1 <= value <= _MAX_INT64:
            self.warn(f"{short_repr(name)} has integers of over 64 bits, which are kept as floats.")
            infinity = math.inf if value > 0 else -math.inf
            value = float(value) if value.bit_length() < 1024 else infinity
        points = buffer.held[TABLE_BY_TYPE[type(value)]][name, context]
        if not points:
            checks.name(name)
            checks.context(context)
        seq = FIRST_POINT_SEQ + self.points
        points.append((seq, step, self._last_us or self.modified_us, value))
        self.points += 1
        batch = self._batch
        batch.held_bytes += _POINT_BYTES + (0 if isinstance(value, _NUMBERS) else size_of(value))
        if batch.held_bytes > _MAX_HELD_BYTES:
            batch.flush()

    def buffer(self, attempt: int, rank: int) -> RankBuffer:
        if (attempt, rank) not in self.buffers:
            checks.integer(rank, "rank", range(10**6))
            checks.integer(attempt, "attempt", range(10**6))
            peers = (buffer.id.launch for key, buffer in self.buffers.items() if key[0] == attempt)
            launch = next(peers, random_hex(10))
            writer = WriterId.new(self._batch.generation + attempt, launch, "r", rank)
            self.buffers[attempt, rank] = RankBuffer(writer)
        return self.buffers[attempt, rank]

    def add_output(self, path: Path, name: str, kind: str = "file", rank: int = 0) -> None:
        event = Artifact(
            role="output", name=name, kind=kind, path=str(path), is_directory=path.is_dir()
        )
        self.artifacts.append((rank, event, path))

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def cut_short(self, path: Path, place: str) -> None:
        if self.status == "finished":
            self.status = "interrupted"
        self.warn(f"{path.name} is cut short at {place}. What comes before is imported.")

    def leave_out(self, what: str) -> None:
        """Count one more value of a kind that is not imported, for a single warning."""
        self._left_out[what] += 1

    @property
    def is_empty(self) -> bool:
        """Whether it has no content, nor an id or a start to show that there was a run."""
        return not (self.points or self.params or self.artifacts or self.run_id or self.started_us)

    @property
    def warnings(self) -> list[str]:
        counts = ", ".join(f"{what} ({count:,})" for what, count in self._left_out.items())
        return [*self._warnings, f"Left out: {counts}."] if counts else list(self._warnings)

    def flush(self) -> None:
        for buffer in self.buffers.values():
            if not buffer.held:
                continue
            segment, digests = SegmentId(buffer.id, len(buffer.compacted)), {}
            for table, series in buffer.held.items():
                rows = to_table(table, series, buffer.id)
                path = self.paths.table_file(table, segment)
                digests[table] = write_table(path, table, rows)
                self._batch.on_write(path.stat().st_size)
            buffer.compacted.append(Compacted(segment=str(segment), size_bytes=0, tables=digests))
            buffer.held.clear()


def microseconds(seconds: float) -> int | None:
    """Convert a Unix time, or return None if it cannot be one."""
    return round(seconds * 1e6) if 0 < seconds < _END_OF_TIME_US / 1e6 else None
