"""One process's part in a run, from its start event to the derived files."""

import contextlib
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path

from provtrack._format.events import End, Signal, Start
from provtrack._format.paths import RunPaths, SegmentId, WriterId
from provtrack._format.sharing import make_folder, share
from provtrack._probes.children import SPAWNER
from provtrack._probes.program.environment import torch_seed
from provtrack._probes.redaction import Redactor
from provtrack._probes.sensors.reading import Sensor
from provtrack._recorder.calls.bests import Bests
from provtrack._recorder.calls.devices import Devices
from provtrack._recorder.calls.phases import Phases
from provtrack._recorder.calls.points import Points
from provtrack._recorder.calls.samples import Samples
from provtrack._recorder.calls.watch import Watch
from provtrack._recorder.disk.artifacts import Artifacts
from provtrack._recorder.disk.capture import Capture
from provtrack._recorder.disk.channel import Channel
from provtrack._recorder.disk.compactor import IDLE_S, Compactor
from provtrack._recorder.disk.flusher import STALL_TIMEOUT_S
from provtrack._recorder.disk.late_secrets import LateSecrets
from provtrack._recorder.disk.rotation import Rotation
from provtrack._recorder.health.oom_kills import OomKills
from provtrack._recorder.health.rank_health import RankHealth
from provtrack._recorder.lifecycle import roster
from provtrack._recorder.lifecycle.exits import ExitOutcome
from provtrack._recorder.lifecycle.meeting import AbsentRanks
from provtrack._recorder.lifecycle.peers import has_peers
from provtrack._recorder.sampling.sampler import Sampler
from provtrack._recorder.threads import Deadline, Tasks
from provtrack._storage import liveness
from provtrack._storage.rollups import MAX_NARROW_SERIES
from provtrack._unpatched import new_lock

FLUSH_TIMEOUT_S = 10.0
END_TIMEOUT_S = 30.0
# Held by the heartbeat file and given up on a full disk, so that the end can still be recorded.
_RESERVE_BYTES = 32 << 10
# Past this many points to read, end_run leaves the summaries to readers and `provtrack compact`.
_MAX_ROWS_AT_END = 2_000_000
_MAX_RANKS_ROLLED_UP = 1024


class Writer:
    """Writes the events and points of one process: a rank, or one of its workers.

    A worker only logs: it has no heartbeat and captures nothing. The constructor raises OSError if
    the store cannot be written, and no method does.
    """

    def __init__(
        self,
        paths: RunPaths,
        writer: WriterId,
        start: Start,
        redactor: Redactor,
        *,
        flush_interval_s: float,
    ) -> None:
        self._started = time.monotonic()
        self.start = start
        self._is_stopped = self._has_queued_end = False
        self._first_sigterm = new_lock()  # taken once, and never given back
        self._capture: Capture | None = None
        self._sampler: Sampler | None = None
        self._heartbeat: Tasks | None = None
        self._oom_kills = OomKills()
        self.health: RankHealth | None = None  # only a rank has it
        self._absent_ranks = AbsentRanks(paths, writer, start)
        self.was_terminated = False
        self.channel = channel = Channel(
            paths, writer, redactor, flush_interval_s, self._compact_soon
        )
        self.devices = Devices(channel)
        self.bests = Bests(channel)
        self.points = Points(channel, self.devices, self.bests)
        self.phases = Phases(channel, self.devices)
        self.samples = Samples(channel, self.devices)
        self.watches: dict[int, Watch] = {}  # by the id of the model
        self.rewound_to = 0
        # Autolog's callbacks: before `log_artifact`, before the end, and before a fatal SIGTERM.
        self.before_save: list[Callable[[Path], None]] = []
        self.before_end: list[Callable[[], None]] = []
        self.before_death: list[Callable[[], None]] = []
        self.rotation = Rotation(channel, start.world_size)
        self.artifacts = Artifacts(channel, self.rotation.on_stored)
        channel.flusher.start(start)
        self._late_secrets = LateSecrets(channel, has_peers=start.world_size != 1)
        self._compactor = compactor = Compactor(paths, channel.emit)
        if writer.role == "w":  # a worker is killed without notice
            compactor.may_start_process = False
        self._background = Tasks("compact", channel.failed, tick=compactor.close, interval_s=IDLE_S)

    def start_monitoring(self, system_interval_s: float | None, *, hooks: bool = False) -> None:
        """Begin the heartbeat, the sampling and, in a rank, the watch on its health."""
        if self.channel.id.role == "r":
            SPAWNER.start()
            parts = self.start, self.channel, self.phases, self.devices
            self.health = RankHealth(*parts, hooks=hooks, has_stats=system_interval_s is not None)
        with contextlib.suppress(OSError):
            self._write_heartbeat(padding=_RESERVE_BYTES)
        interval_s = liveness.HEARTBEAT_INTERVAL_S
        self._heartbeat = Tasks(
            "heartbeat", self.channel.failed, tick=self._on_heartbeat, interval_s=interval_s
        )
        self._heartbeat.submit(self._oom_kills.start)
        self._sampler = Sampler(self.channel, system_interval_s, self.start.local_rank)

    def capture_code(self, scripts: list[Path] | None = None) -> None:
        """Capture the code in the background. A later call adds the modules imported since."""
        if self._capture is None:
            self._capture = Capture(self.channel, self.start.cwd, scripts)
            self._background.submit(self._capture.at_start)
        else:
            self._background.submit(self._capture.update)

    def shorten_flush_interval(self, interval_s: float) -> None:
        self.channel.flusher.shorten_interval(interval_s)
        self.points.refresh_threshold()
        self.phases.refresh_limit()
        self.channel.flusher.write()

    def add_probe(self, sensor: Sensor, label: str) -> None:
        if self._sampler is not None:
            self._sampler.add(sensor, label)
        else:
            self.channel.notice("probe", "A worker samples no probe. Call add_probe in its rank.")

    def flush(self) -> bool:
        if self._is_stopped:
            return True
        self.devices.wait(FLUSH_TIMEOUT_S)
        return self.channel.flusher.write(FLUSH_TIMEOUT_S, durably=True)

    def note_termination(self) -> None:
        """Save what there is: SIGKILL often follows SIGTERM within a second."""
        self.was_terminated = True
        if self._first_sigterm.acquire(blocking=False):
            self.channel.flusher.add_event(Signal(name="SIGTERM"))
        if not self._is_stopped:
            self.devices.times.give_up()
            self.channel.flusher.write()

    def end_at_once(self, outcome: ExitOutcome) -> None:
        """Write the records and the end of a process that is about to die, but no Parquet."""
        self._record_end(outcome, Deadline(STALL_TIMEOUT_S))

    def end(self, outcome: ExitOutcome) -> None:
        """Write everything and stop the threads, within the deadline whatever the disk does."""
        deadline, flusher = Deadline(_end_timeout_s()), self.channel.flusher
        try:
            if self.health is not None:
                self.health.stop()
            while self.before_end:
                self.before_end.pop()()
                deadline = Deadline(_end_timeout_s())  # copying the last outputs is not the end
            self.phases.has_ended = True
            self._compactor.may_start_process = False
            for watch in self.watches.copy().values():
                watch.remove()
            self.devices.wait(min(deadline.left_s, FLUSH_TIMEOUT_S), give_up=True)
            if self._sampler is not None:
                self._sampler.last_sample()
            if self._record_end(outcome, deadline):
                self._finish_background_work(deadline)
            if flusher.lost_values:
                self.channel.notice("lost", f"{flusher.lost_values:,} logged values were lost.")
            flusher.write(max(deadline.left_s, 0.1), durably=True)
        finally:
            self._is_stopped = True
            self.artifacts.stop()
            self.rotation.stop()
            if self._heartbeat is not None:
                self._heartbeat.stop(0.1)
            self._background.stop(0.1)
            self._compactor.close()
            if self._sampler is not None:
                self._sampler.stop()
            flusher.stop(STALL_TIMEOUT_S)

    def _finish_background_work(self, deadline: Deadline) -> None:
        if self._heartbeat is not None:  # a worker has none
            self.capture_code()
        self.artifacts.finish(deadline.left_s * 0.8)
        self.rotation.finish(deadline.left_s * 0.5)
        if self._heartbeat is not None:
            self._heartbeat.stop(min(deadline.left_s, STALL_TIMEOUT_S))
            self._background.submit(self._leave)
        if not self._background.wait(deadline.left_s):
            self.channel.notice(
                "deadline",
                f"end_run reached its deadline. Run {self.channel.paths.id} is saved and "
                "can be read; `provtrack compact` writes its remaining Parquet files.",
            )

    def _record_end(self, outcome: ExitOutcome, deadline: Deadline) -> bool:
        """Seal the journal and write the end event. Return whether the disk is answering."""
        flusher = self.channel.flusher
        if self._is_stopped:
            return False
        # The end event is queued even if the wait runs out, for a disk that comes back in time.
        wait_s = min(deadline.left_s, STALL_TIMEOUT_S if flusher.is_stalled else FLUSH_TIMEOUT_S)
        flusher.run_soon(self._late_secrets.check)
        if self.start.world_size != 1:
            flusher.run_soon(lambda: roster.withdraw(self.channel.paths, self.channel.id))
        flusher.close_journal(wait_s, make_room=self._remove_heartbeat)
        duration_s, oom_kills = time.monotonic() - self._started, self._oom_kills.since_start()
        seed = torch_seed()
        seeds = {} if seed is None or seed == self.start.seeds.get("torch") else {"torch": seed}
        end = End(duration_s=duration_s, oom_kills=oom_kills, seeds=seeds, **outcome._asdict())
        # Marked only once it is queued: on SIGTERM a second caller goes on to kill the process.
        if not self._has_queued_end:
            flusher.add_event(end)
            self._has_queued_end = True
        if not flusher.write(min(deadline.left_s + 0.1, FLUSH_TIMEOUT_S)):
            self.channel.notice(
                "end",
                f"The end of run {self.channel.paths.id} could not be written, so it may show as "
                "crashed, and its last records may be lost.",
            )
        return not flusher.is_stalled

    def _write_heartbeat(self, padding: int = 0) -> None:
        path = self.channel.paths.heartbeat(self.channel.id)
        is_new = not path.exists()
        try:
            liveness.write_heartbeat(path, padding=padding)
        except FileNotFoundError:
            make_folder(path.parent)
            liveness.write_heartbeat(path, padding=padding)
        if is_new:
            share(path)

    def _on_heartbeat(self) -> None:
        with contextlib.suppress(OSError):  # the flusher reports a bad disk
            self._write_heartbeat()
        self.channel.flusher.run_soon(self._late_secrets.check)
        self.channel.flusher.sync()
        if self._absent_ranks.is_due():
            self._background.submit(self._warn_of_absent_ranks)

    def _warn_of_absent_ranks(self) -> None:
        if self.channel.claim("absent-ranks"):  # it reads every rank's events
            self._absent_ranks.warn()

    def _remove_heartbeat(self) -> None:
        with contextlib.suppress(OSError):
            self.channel.paths.heartbeat(self.channel.id).unlink()

    def _compact_soon(self, segment: SegmentId) -> None:
        self._background.submit(functools.partial(self._compact, segment))

    def _compact(self, segment: SegmentId) -> None:
        try:
            self._compactor.compact(segment)
            if self._keeps_rollup():
                self._compactor.roll_up()
        except OSError as error:
            self.channel.notice("compact", f"Points stay in the journal for now: {error}.")

    def _keeps_rollup(self) -> bool:
        """Rank 0 does, unless the run will have none, or has too many ranks for one process."""
        writer, n_ranks = self.channel.id, self.start.world_size or 1
        has_use = n_ranks > 1 or writer.generation > 1 or self.points.n_series > MAX_NARROW_SERIES
        is_first = (writer.role, writer.rank) == ("r", 0)
        return is_first and has_use and n_ranks <= _MAX_RANKS_ROLLED_UP and not self._has_queued_end

    def _leave(self) -> None:
        """Remove the heartbeat and, if no other of this attempt is left, write derived files."""
        paths, flusher = self.channel.paths, self.channel.flusher
        flusher.run_soon(self._late_secrets.check)  # for code that was captured after the end
        flusher.write()
        self._remove_heartbeat()
        if has_peers(paths, self.channel.id):
            return
        self._absent_ranks.warn()
        try:
            self._compactor.finish(_MAX_ROWS_AT_END)
        except OSError as error:
            self.channel.notice(
                "finish", f"run.json and provenance.json were not written: {error}."
            )


def _end_timeout_s() -> float:
    with contextlib.suppress(KeyError, ValueError):
        seconds = float(os.environ["PROVTRACK_END_TIMEOUT_S"])
        if 0 <= seconds <= 86_400:
            return seconds
    return END_TIMEOUT_S
