"""One writer's events, and what they say of how it ended."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from provtrack._format import packs
from provtrack._format.derived import RankSummary
from provtrack._format.events import End, Event, Failure, Signal, Start, Status
from provtrack._format.lines import scan_events
from provtrack._format.paths import RunPaths, SegmentId, WriterId
from provtrack._storage import liveness

E = TypeVar("E", bound=Event)
EventFiles = dict[WriterId, list[str]]  # the names of each writer's files in events/

# What a rank raises because a peer has gone. It is an effect, and must not hide the cause.
_LOST_PEER = re.compile(
    r"Connection (reset|closed) by (remote )?peer|remote process exited|ncclRemoteError"
    r"|gloo/transport.*(Broken pipe|[Ss]ocket closed)"
)
_TIMED_OUT = re.compile(
    r"gloo/transport.*Timed out waiting|collective operation timeout|NCCL communicator was aborted"
)


def by_writer(names: Iterable[str]) -> EventFiles:
    files: EventFiles = {}
    for name in sorted(names):
        writer = WriterId.of(name)
        if writer is not None:
            files.setdefault(writer, []).append(name)
    return files


class WriterLog:
    """A snapshot of one writer's events, in order, with repeats dropped."""

    def __init__(self, paths: RunPaths, writer: WriterId, file_names: list[str]) -> None:
        self.id = writer
        self._paths = paths
        self._file_names = file_names
        self.last_segment: SegmentId | None = None
        # Its first and last step, which are read only if its attempt is otherwise in doubt.
        self.step_range: tuple[int, int] | None = None
        self._read()
        # A process that proves dead may have written its end since that read, so read again.
        self.provably_dead = (
            self.end is None
            and self.start is not None
            and liveness.is_alive(self.start.process) is False
            and not paths.has_lease(writer)
        )
        if self.provably_dead:
            self._read()

    @classmethod
    def of_file(cls, paths: RunPaths, writer: WriterId) -> "WriterLog":
        """Read one writer from its first file of events, without listing the run."""
        return cls(paths, writer, [paths.event_file(writer).name])

    def _read(self) -> None:
        by_seq: dict[int, Event] = {}
        self._damage: list[str] = []
        self._torn: list[str] = []
        self.was_read = True  # false if a file could not be read
        for name in self._file_names:
            if not name.endswith(".jsonl"):
                continue
            path = f"{self._paths.root}/events/{name}"
            try:
                data = packs.read_bytes(path)
                scan = scan_events(data, source=path)
            except OSError as error:
                if error.errno is None:  # a newer format
                    raise
                self._damage.append(f"events/{name} cannot be read: {error.strerror}")
                self.was_read = False
                continue
            by_seq.update((event.seq, event) for event in scan.events)
            if scan.bad_lines:
                lines = ", ".join(map(str, scan.bad_lines[:5]))
                self._damage.append(f"events/{name} is damaged at line {lines}")
            if scan.torn:
                self._torn.append(f"events/{name} is cut short at byte {len(data)}")
        self.events = [by_seq[seq] for seq in sorted(by_seq)]
        self._by_kind: dict[type[Event], list[Any]] = {}
        for event in self.events:
            self._by_kind.setdefault(type(event), []).append(event)
        self.start: Start | None = self._by_kind.get(Start, [None])[0]
        self.end: End | None = self._by_kind.get(End, [None])[0]

    def of(self, kind: type[E]) -> list[E]:
        events = self._by_kind.get(kind)
        return events.copy() if events else []

    @property
    def damage(self) -> list[str]:
        return self._damage if self.is_running else self._damage + self._torn

    @cached_property
    def last_seen(self) -> datetime | None:
        if self.end is not None:
            return self.end.time
        times = [event.time for event in self.events]
        heartbeat = liveness.last_heartbeat(self._paths.heartbeat(self.id))
        seen = max([*times, heartbeat] if heartbeat else times, default=None)
        if seen is not None and self.last_segment is not None:
            # The journal's time is finer than a heartbeat. But a copy of the file has a much
            # later one, so it counts only within one interval.
            with contextlib.suppress(OSError):
                written = self._paths.segment(self.last_segment).stat().st_mtime
                later_s = written - seen.timestamp()
                if 0 < later_s < liveness.HEARTBEAT_INTERVAL_S + 1:
                    seen += timedelta(seconds=later_s)
        return seen

    @cached_property
    def is_running(self) -> bool:
        if self.end is not None or self.provably_dead:
            return False
        if self.start is not None and liveness.is_alive(self.start.process) is not None:
            return True
        return self.was_seen_lately or self._paths.has_lease(self.id)

    @property
    def was_seen_lately(self) -> bool:
        if self.last_seen is None:
            return False
        return (datetime.now(UTC) - self.last_seen).total_seconds() < liveness.HEARTBEAT_TIMEOUT_S

    @cached_property
    def summary(self) -> RankSummary:
        status: Status
        exit_code = failure = None
        if self.end is not None:
            status, exit_code, failure = self.end.status, self.end.exit_code, self.end.failure
            exit_bytes = self._read_native_file(self._paths.exit_file)
            if exit_bytes:
                exit_code = exit_bytes[0]
                if exit_code != 0 and status == "finished":
                    status = "failed"
        elif self.is_running:
            status = "running"
        else:
            failure = self._fault()
            status = "interrupted" if failure is None and self.of(Signal) else "crashed"
        return RankSummary(
            rank=self.id.rank,
            writer=str(self.id),
            status=status,
            host=self.start.host if self.start else None,
            pid=self.start.process.pid if self.start else None,
            started=self.start.time if self.start else None,
            duration_s=self.end.duration_s if self.end else None,
            last_seen=self.last_seen,
            exit_code=exit_code,
            failure=failure,
        )

    def _fault(self) -> Failure | None:
        """Describe the segfault or abort that ended the process, if one did."""
        text = self._read_native_file(self._paths.fault_file).decode(errors="replace")
        message = text.partition("\n")[0].removeprefix("Fatal Python error: ")
        return Failure(type="fault", message=message, traceback=text) if text else None

    def _read_native_file(self, path_of: Callable[[WriterId], Path]) -> bytes:
        """Read what native code wrote when Python could no longer run."""
        if all(name.endswith(".jsonl") for name in self._file_names):
            return b""
        path = path_of(self.id)
        if path.name not in self._file_names:
            return b""
        try:
            with packs.open_file(path) as file:
                return file.read(1 << 16)
        except OSError:
            return b""


def has_lost_a_peer(rank: RankSummary) -> bool:
    """Tell whether the rank failed only because another went away or kept it waiting."""
    message = rank.failure.message if rank.failure and rank.status == "failed" else ""
    return bool(_LOST_PEER.search(message) or _TIMED_OUT.search(message))


def by_first_failure(ranks: Iterable[RankSummary]) -> list[RankSummary]:
    """Sort ranks by how much they decide an attempt's status: a cause before its effects."""
    order = ("running", "failed", "crashed", "interrupted", "lost a peer", "finished")

    def precedence(rank: RankSummary) -> int:
        if rank.status == "failed" and rank.failure and _LOST_PEER.search(rank.failure.message):
            return order.index("lost a peer")
        return order.index(rank.status)

    return sorted(ranks, key=precedence)


def seconds_in_run(rank: RankSummary) -> float:
    if rank.duration_s is not None:
        return rank.duration_s
    until = datetime.now(UTC) if rank.status == "running" else rank.last_seen
    return max((until - rank.started).total_seconds(), 0.0) if until and rank.started else 0.0
