"""A run that is being read from its source. Its points go to disk in bulk, out of readers' view."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provtrack._errors import short_repr
from provtrack._format.events import Artifact, Compacted, EndStatus
from provtrack._format.paths import RunPaths, SegmentId, WriterId, random_hex
from provtrack._importers.points import (
    MAX_INT64,
    TABLE_OF,
    Series,
    Value,
    size_of,
    to_table,
)
from provtrack._recorder.calls import checks
from provtrack._storage.tables.parquet import write_table

# Events are written last, but take the numbers below this, since inputs come before points.
FIRST_POINT_SEQ = 1 << 20
_END_OF_TIME_US = 2**63 // 1000
_NUMBERS = (float, int)
_POINT_BYTES = 200
_MAX_HELD_BYTES = 40 << 20


@dataclass
class RankBuffer:
    """One rank in one attempt."""

    id: WriterId
    held: dict[str, Series] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    compacted: list[Compacted] = field(default_factory=list)
    first_us: int = _END_OF_TIME_US
    last_us: int = 0


class ImportBatch:
    """The drafts of one source, which share a bound on memory."""

    def __init__(self, folder: Path, path: Path, generation: int, on_write: Callable[[int], None]):
        self.drafts: list[Draft] = []
        self.held_bytes = 0
        self.path, self.generation, self.on_write = path, generation, on_write
        self._folder = folder

    def new_draft(self) -> "Draft":
        paths = RunPaths(self._folder / random_hex(16))
        paths.root.mkdir()
        self.drafts.append(Draft(self, paths))
        return self.drafts[-1]

    def flush(self) -> None:
        for draft in self.drafts:
            draft.flush()
        self.held_bytes = 0


class Draft:
    """A reader sets what its source tells, and leaves the rest."""

    def __init__(self, desk: ImportBatch, paths: RunPaths) -> None:
        self._desk, self.paths = desk, paths
        self.name = desk.path.stem if desk.path.is_file() else desk.path.name
        self.experiment = desk.path.parent.name or "default"
        self.run_id: str | None = None
        self.parent: str | None = None
        self.host: str | None = None
        self.user: str | None = None
        self.status: EndStatus = "finished"
        self.started_us: int | None = None
        self.ended_us: int | None = None
        self.tags: list[str] = []
        self.params: dict[Any, Any] = {}
        self.rewinds: dict[int, int] = {}  # by attempt, from 0
        self.artifacts: list[tuple[int, Artifact, Path | None]] = []  # rank, event, what to copy
        # Facts that no other run shares, and that stay as the source grows or moves.
        self.marks: set[str] = set()
        # Set for a table, where a mark proves nothing: how many points can no longer change.
        self.settled_points: int | None = None
        self.is_named_by_a_column = False
        self.points = 0
        self.lanes: dict[tuple[int, int], RankBuffer] = {}
        self.modified_us = desk.path.stat().st_mtime_ns // 1000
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
        """A point with no time takes that of the one before, or else the source's own."""
        lane = self.lanes.get((attempt, rank)) or self.lane(attempt, rank)
        if time_us is not None and 0 < time_us < _END_OF_TIME_US:
            self._last_us = time_us
            if time_us > lane.last_us:
                lane.last_us = time_us
            if time_us < lane.first_us:
                lane.first_us = time_us
        if step is not None and abs(step) > MAX_INT64:
            step = checks.step(step)
        if type(value) is int and not -MAX_INT64 - 1 <= value <= MAX_INT64:
            self.warn(f"{short_repr(name)} has integers of over 64 bits, which are kept as floats.")
            value = float(value) if value.bit_length() < 1024 else math.inf * (1 - 2 * (value < 0))
        points = lane.held[TABLE_OF[type(value)]][name, context]
        if not points:
            checks.name(name), checks.context(context)
        seq = FIRST_POINT_SEQ + self.points
        points.append((seq, step, self._last_us or self.modified_us, value))
        self.points += 1
        desk = self._desk
        desk.held_bytes += _POINT_BYTES + (0 if isinstance(value, _NUMBERS) else size_of(value))
        if desk.held_bytes > _MAX_HELD_BYTES:
            desk.flush()

    def lane(self, attempt: int, rank: int) -> RankBuffer:
        if (attempt, rank) not in self.lanes:
            checks.integer(rank, "rank", range(10**6))
            checks.integer(attempt, "attempt", range(10**6))
            peers = (lane.id.launch for key, lane in self.lanes.items() if key[0] == attempt)
            launch = next(peers, random_hex(10))
            writer = WriterId.new(self._desk.generation + attempt, launch, "r", rank)
            self.lanes[attempt, rank] = RankBuffer(writer)
        return self.lanes[attempt, rank]

    def add_output(self, path: Path, name: str, kind: str = "file", rank: int = 0) -> None:
        event = Artifact(
            role="output", name=name, kind=kind, path=str(path), is_directory=path.is_dir()
        )
        self.artifacts.append((rank, event, path))

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def cut_short(self, path: Path, place: str) -> None:
        self.status = "interrupted" if self.status == "finished" else self.status
        self.warn(f"{path.name} is cut short at {place}. What comes before is imported.")

    def leave_out(self, what: str) -> None:
        self._left_out[what] += 1

    @property
    def warnings(self) -> list[str]:
        counts = ", ".join(f"{what} ({count:,})" for what, count in self._left_out.items())
        return [*self._warnings, *([f"Left out: {counts}."] if counts else [])]

    def flush(self) -> None:
        for lane in self.lanes.values():
            if not lane.held:
                continue
            segment, digests = SegmentId(lane.id, len(lane.compacted)), {}
            for table, series in lane.held.items():
                writer = lane.id
                rows = to_table(
                    table,
                    series,
                    writer=str(writer),
                    rank=writer.rank,
                    generation=writer.generation,
                )
                path = self.paths.table_file(table, segment)
                digests[table] = write_table(path, table, rows)
                self._desk.on_write(path.stat().st_size)
            lane.compacted.append(Compacted(segment=str(segment), size_bytes=0, tables=digests))
            lane.held.clear()


def microseconds(seconds: float) -> int | None:
    return round(seconds * 1e6) if 0 < seconds < _END_OF_TIME_US / 1e6 else None
