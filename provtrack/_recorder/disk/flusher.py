"""Moves one writer's records and events to disk, and holds them while the disk is failing."""

import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from provtrack._format.atomic import sync, sync_directory
from provtrack._format.events import Compacted, Event, Loss
from provtrack._format.frames import SEAL, single_record_frame
from provtrack._format.layouts import logged_values
from provtrack._format.lines import encode_event
from provtrack._format.paths import RunPaths, SegmentId, WriterId
from provtrack._format.sharing import make_folder
from provtrack._recorder.disk.appender import Appender
from provtrack._recorder.disk.buffer import CAPACITY_BYTES, Buffer, Frame
from provtrack._recorder.lifecycle import roster
from provtrack._recorder.threads import Tasks
from provtrack._unpatched import RLock, unpatched

SEGMENT_BYTES = 4 << 20
# The longest that a call waits for a disk that has stopped answering. Later calls do not wait.
STALL_TIMEOUT_S = 2.0
_RETRY_S = 0.25
_IDLE_CHECK_S = 5.0
_WRITE_BYTES = 2 << 20
_MAX_HELD_EVENT_BYTES = 16 << 20
_RECORDS_ARE_HELD = (
    f"Training goes on; up to {CAPACITY_BYTES >> 20} MiB of records are held until it recovers."
)


def _thread_id() -> int:
    return int(unpatched("_thread", "get_ident")())


class Flusher:
    """Writes the buffer and the events to disk, on a thread of its own.

    Only that thread touches the disk, so a stalled disk cannot hold up a caller for long. The
    exception is `flush_interval=0`, where callers append to a journal of their own.
    """

    def __init__(
        self,
        paths: RunPaths,
        writer: WriterId,
        interval_s: float,
        redact: Callable[[str], str],
        on_segment: Callable[[SegmentId], None],
        notice: Callable[[str, str], None],
    ) -> None:
        self._paths, self._writer = paths, writer
        self._redact, self._on_segment, self._notice = redact, on_segment, notice
        self.seq = itertools.count()
        self.before_event: list[Callable[[Event], None]] = []  # autolog's callbacks
        # These may put records in the buffer, from the flusher's own thread.
        self.before_write: list[Callable[[], object]] = []
        self._own_thread: int | None = None  # which must never wait for itself
        self.buffer = Buffer(self._on_pressure)
        self.is_failing = self.is_stalled = False
        self._is_closing = False
        self._retry_at = 0.0
        self._frames: deque[Frame] = deque()
        self._event_lines: deque[bytes] = deque()
        self._replay: list[bytes] = []  # the events so far, in case the store is removed
        self._replay_bytes = self._held_event_bytes = 0
        self.written_values = self._lost_values = self._recorded_loss = 0
        self._unsynced: set[Path] = set()
        self._synced: dict[Path, int] = {}  # the open files, and how much of each is safe

        segment_numbers, event_numbers = itertools.count(), itertools.count()

        def next_segment() -> Path:
            return paths.segment(SegmentId(writer, next(segment_numbers)))

        def next_event_file() -> Path:
            number = next(event_numbers)
            if number:
                roster.withdraw(paths)  # it would not show this file
            return paths.event_file(writer, number)

        self._events = Appender(next_event_file, self.sync_later)
        self._journal = Appender(next_segment, self._segment_closed, SEGMENT_BYTES, SEAL)
        self._direct = Appender(next_segment, self._segment_closed, SEGMENT_BYTES, SEAL)
        self._direct_lock: RLock | None = None
        self._interval_s = math.inf
        self.shorten_interval(interval_s)

    def start(self, first: Event) -> None:
        """Write the first event on the calling thread, so that an unusable store raises."""
        make_folder(self._paths.events, parents=True)
        self.add_event(first)
        self._write_events(1)
        every_s = self._pause_s(1.0)
        self._thread = Tasks("flush", self.failed, tick=self._tick, interval_s=every_s)

    # Called by any thread, or by a signal handler.

    def reserve(self, count: int) -> range:
        """Take the next values of `seq`, for events that are added later but belong here."""
        taken = list(itertools.islice(self.seq, count))  # in one call, so no thread gets between
        return range(taken[0], taken[-1] + 1)

    def add_event(self, event: Event, *, seq: int | None = None) -> None:
        if seq is None:
            for hook in self.before_event:
                hook(event)
            seq = next(self.seq)
        line = encode_event(event, self._writer, seq, self._redact)
        if self.is_unhealthy and self._held_event_bytes > _MAX_HELD_EVENT_BYTES:
            self._lost_values += 1
            return
        self._held_event_bytes += len(line)
        self._event_lines.append(line)
        if not isinstance(event, Compacted) and self._replay_bytes < _MAX_HELD_EVENT_BYTES:
            self._replay.append(line)
            self._replay_bytes += len(line)

    @property
    def is_unhealthy(self) -> bool:
        return self.is_failing or self.is_stalled

    @property
    def lost_values(self) -> int:
        return self._lost_values + self.buffer.dropped_values

    def newest_logged(self) -> object:
        """Return something that changes whenever the script logs a value, kept or not."""
        written_through = self.written_values if self._direct_lock else 0
        return self.buffer.newest_seq(), self.buffer.dropped_values, written_through

    def count_as_lost(self, values: int) -> None:
        self._lost_values += values

    def run_soon(self, task: Callable[[], None]) -> None:
        self._thread.submit(task)

    def write(self, timeout_s: float = STALL_TIMEOUT_S, *, durably: bool = False) -> bool:
        """Wait until all that was handed in has been written. Return whether it was."""
        if self.is_stalled:
            return False
        self._thread.submit(self._write)
        if durably:
            self._thread.submit(self._sync_or_fail)
        return self._wait(timeout_s)

    def shorten_interval(self, interval_s: float) -> None:
        if interval_s < self._interval_s:
            self._interval_s = interval_s
            if interval_s == 0:
                self._direct_lock = RLock()
                self.buffer.offer_every_record()

    def sync_later(self, path: Path) -> None:
        self._unsynced.add(path)

    def close_journal(self, timeout_s: float, make_room: Callable[[], None]) -> bool:
        """Write what is held one last time, count what cannot be written, and seal the journal."""
        self._is_closing = True
        lock = self._direct_lock
        if lock is not None and lock.acquire(timeout=STALL_TIMEOUT_S):
            self._direct_lock = None
            self._thread.submit(self._direct.close)
            lock.release()

        def close() -> None:
            self._write()
            self._journal.close()
            while self._frames:
                self._lost_values += self._frames.popleft().n_values
            if self.is_failing:
                make_room()

        self._thread.submit(close)
        return self._wait(timeout_s)

    def stop(self, timeout_s: float) -> None:
        """A stalled thread is left to finish by itself, should the disk come back."""
        self._thread.submit(self._write)
        self._thread.submit(self._events.close)
        self._thread.stop(0 if self.is_stalled else timeout_s, drain=True)

    def disown(self) -> None:
        for appender in (self._events, self._journal, self._direct):
            appender.disown()

    def sync(self) -> None:
        """Make all that was written survive a power cut. Any background thread may call it."""
        appenders = (self._events, self._journal, self._direct)
        # The open files first: one that is closed in between is then in at least one of the two.
        open_files = [(appender.path, appender.size_bytes) for appender in appenders]
        sizes = {path: size for path, size in open_files if path is not None}
        closed, synced = self._unsynced.copy(), self._synced
        grown = {path for path, size in sizes.items() if synced.get(path) != size}
        for path in grown | closed:
            with contextlib.suppress(FileNotFoundError):  # compacted, and so synced
                sync(path)
        store, new = self._paths.store.root, (grown | closed) - synced.keys()
        for folder in {parent for path in new for parent in path.parents}:
            if folder.is_relative_to(store):
                sync_directory(folder)
        self._unsynced -= closed
        self._synced = sizes

    def _wait(self, timeout_s: float) -> bool:
        if self._thread.wait(timeout_s):
            return not self.is_failing
        self.is_stalled = True
        self._thread.submit(self._recovered)
        self._notice(
            "stalled", f"The store {self._paths.store.root} is not answering. {_RECORDS_ARE_HELD}"
        )
        return False

    def _on_pressure(self, layout: bytes, record: bytes) -> bool:
        """Write the record through if that was asked for; else let a healthy disk catch up."""
        if self.is_failing or self.is_stalled:  # written out, since it is on the hot path
            return False
        if (lock := self._direct_lock) is not None:
            try:
                with lock:
                    self._direct.append(single_record_frame(layout, record))
                    self.written_values += logged_values(layout, record)
                return True
            except OSError:
                self.is_failing = True  # until the flusher has managed to write it
        elif self.buffer.used_bytes and self._own_thread != _thread_id():
            self.write()
        return False

    def _segment_closed(self, path: Path) -> None:
        self.sync_later(path)
        segment = SegmentId.of(path.name)
        if segment is not None:
            self._on_segment(segment)

    # Called by the flusher's own thread.

    def seal_segment_if(self, test: Callable[[bytes], bool]) -> None:
        """Have the open segment compacted now, if its bytes pass the test."""
        self._write()
        if self._journal.path is not None and test(self._journal.path.read_bytes()):
            self._journal.close()

    def replace_events(self, change: Callable[[bytes], bytes]) -> None:
        """Replace the open event file by a new one with its lines changed, if any are."""
        self._write()
        path = self._events.path
        if path is None:
            return
        old = path.read_bytes()
        new = change(old)
        if new != old:
            for index, line in enumerate(self._replay):
                self._replay[index] = change(line)
            self._events.close()
            self._events.append(new)
            self.sync()
            path.unlink()

    def _recovered(self) -> None:
        self.is_stalled = False

    def _sync_or_fail(self) -> None:
        try:
            self.sync()
        except OSError:
            self.is_failing = True
            raise

    def _tick(self) -> float:
        began = time.monotonic()
        self._gather()
        has_work = (
            self.buffer.used_bytes or self._event_lines or self._direct_lock or self.is_failing
        )
        # With nothing to write it only checks that the store is still there, which can be rare.
        if began >= self._retry_at + (0 if has_work else _IDLE_CHECK_S):
            self._write()
        return self._pause_s(time.monotonic() - began)

    def _pause_s(self, last_write_s: float) -> float:
        """Return half an interval, or less while a busy loop makes each write wait for the GIL."""
        interval_s = min(self._interval_s, 3600)
        if interval_s == 0:
            return 0.05
        return max(interval_s / 2 - 4 * last_write_s, interval_s / 5, 0.001)

    def _gather(self) -> None:
        self._own_thread = self._own_thread or _thread_id()
        for hook in self.before_write:
            hook()

    def _write(self) -> None:
        # Counted first, so that no event reaches the disk ahead of the points logged before it.
        n_events = len(self._event_lines)
        self._gather()
        self._frames.extend(self.buffer.take_frames())
        error = None
        try:
            if self._events.is_unlinked():
                self._lost_values += self.written_values
                self.written_values = 0
                self._recreate_run()
            try:
                self._write_frames()
            except FileNotFoundError:
                # A store that was moved or unmounted may come back, so wait while there is time.
                if not self._is_closing and self.buffer.used_bytes < CAPACITY_BYTES // 2:
                    raise
                self._recreate_run()
                self._write_frames()
        except OSError as caught:
            error = caught
        if self.lost_values > self._recorded_loss and (error is None or self._is_closing):
            self._recorded_loss = self.lost_values
            self.add_event(Loss(values=self._recorded_loss))
            n_events = len(self._event_lines)
        try:
            self._write_events(n_events)
        except OSError as caught:
            error = error or caught
        self.is_failing = error is not None
        self._retry_at = time.monotonic() + (_RETRY_S if self.is_failing else 0)
        if error is not None:
            self.failed(error)
        if self.buffer.dropped_values:
            self._notice("full", "The memory for held records is full. New ones are being lost.")

    def _write_frames(self) -> None:
        while self._frames:
            batch, size = [], 0
            for frame in self._frames:
                batch.append(frame.data)
                size += len(frame.data)
                if size >= _WRITE_BYTES:
                    break
            self._journal.append(b"".join(batch))
            self.written_values += sum(self._frames.popleft().n_values for _ in batch)
            self.buffer.release(size)

    def _write_events(self, count: int) -> None:
        for _ in range(count):
            self._events.append(self._event_lines[0])
            self._held_event_bytes -= len(self._event_lines.popleft())

    def _recreate_run(self) -> None:
        """Make the run's folder anew, with the events that describe the run."""
        self._paths.store.create()
        make_folder(self._paths.events, parents=True)
        self._events.close()
        self._journal.close()
        with self._direct_lock or contextlib.nullcontext():
            self._direct.close()
        self._notice(
            "removed", f"{self._paths.root} was removed during the run, and was made anew."
        )
        self._events.append(b"".join(self._replay))

    def failed(self, error: Exception) -> None:
        self._notice(
            "write",
            f"Cannot write to the store {self._paths.store.root}: {error}. {_RECORDS_ARE_HELD}",
        )
