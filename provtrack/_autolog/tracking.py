"""The capture inside one Python process: which run it goes to, and when the process is a rank.

A process that the supervisor's command starts is a rank from its first line. One that a tracked
process starts is a helper, which only reports its files to that process, until it shows that it
is a rank: by a launcher's variables, by joining a process group, or by training.
"""

from __future__ import annotations

import importlib
import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from provtrack._autolog import child_context, commands
from provtrack._autolog.child_context import ChildContext, RankInfo
from provtrack._autolog.files.access import FileAccess, report
from provtrack._autolog.files.watcher import FileWatcher
from provtrack._autolog.patching import after_import, failed, watch
from provtrack._autolog.settings import watch_settings
from provtrack._autolog.torch_hooks import TorchHooks
from provtrack._autolog.trackers import Notice, Trackers
from provtrack._recorder.switch import is_disabled

if TYPE_CHECKING:
    from provtrack._autolog.recording import Recording
    from provtrack._autolog.steps import Steps
    from provtrack._recorder.lifecycle.active import RunOptions
    from provtrack._recorder.run import Run

_MAX_HELD_READS = 10_000
_APART = (
    "This process is rank {rank} of a job, but has a `provtrack run` to itself, and so a run "
    "of its own. For one run, write `provtrack run -- srun ...`, or give all tasks one --run-id."
)
TRACKING: Tracking | None = None


class Tracking:
    def __init__(self, terms: ChildContext, *, is_invited: bool) -> None:
        global TRACKING
        TRACKING = self
        self.terms = terms
        self.recordings: list[Recording] = []
        self.unjoined: Run | None = None  # begun for this process, and free for its start_run
        self._invitation = terms if is_invited else None
        self._held_reads: list[FileAccess] = []
        self._held_params: dict[str, Any] = {}
        self._watcher = FileWatcher(terms.store, self._on_access, self._on_child)

    def install(self) -> None:
        self._watcher.install()
        watch_settings(self._on_params)
        Trackers(self._noting).install()
        after_import("torch", lambda torch: TorchHooks(torch, self._steps).install())
        after_import("torch.distributed.distributed_c10d", self._watch_process_group)
        after_import("multiprocessing.process", self._watch_processes)
        after_import(
            "provtrack._recorder.lifecycle.active", lambda m: setattr(m.ACTIVE, "follower", self)
        )
        watch(os, "_exit", before=self._exiting)
        os.register_at_fork(before=self._open_spool, after_in_child=self._after_fork)

    @property
    def current(self) -> Recording | None:
        """That of the run which this thread started, else of the newest."""
        if len(recordings := self.recordings) > 1:
            own = sys.modules["provtrack._recorder.lifecycle.active"].ACTIVE.own.run
            return next((each for each in recordings if each.run is own), recordings[-1])
        return recordings[0] if recordings else None

    def take_seat(self, seat: RankInfo | None = None) -> None:
        """Become a rank of the run that this process was invited to."""
        from provtrack._autolog import attach

        if (invited := self._invitation) is None:
            return
        self._invitation = None
        seat = seat or invited.new_seat() or (invited.rank, invited.world_size)
        if (run := attach.accept(invited, seat)) is not None:
            self.unjoined = run
            self._record(run, invited)

    def follow(self, run: Run) -> None:
        invited, self._invitation = self._invitation, None
        if (current := self.current) is not None:
            current.ledger.settle("closed")
            self._watcher.forget_reads()
        self._record(run, current.invitation if current else invited)

    def enclosing(self, asked: RunOptions) -> Run | None:
        from provtrack._autolog import attach
        from provtrack._probes.launcher.rendezvous import process_group

        if self.unjoined is not None and asked.labels["parent"] == self.unjoined.id:
            return None
        seat = process_group() if asked.rank is None else (asked.rank, asked.world_size)
        if seat is not None:
            self._move_to(seat)
        run, self.unjoined = self.unjoined, None
        if run is None or run._writer is None:
            return None
        if not self.terms.is_supervised and attach.is_elsewhere(run, asked):
            run.end()
            return None
        return attach.let_in(run, asked, self.terms)

    def parent(self) -> str | None:
        terms = self.current.invitation if self.current else self._invitation
        return os.path.basename(self.terms.run_path) if terms and terms.is_supervised else None

    def _record(self, run: Run, started_by: ChildContext | None) -> None:
        from provtrack._autolog import attach
        from provtrack._autolog.recording import Recording

        recording = Recording(run, self._watcher, self.terms)
        if started_by is not None:
            recording.entries.inherit(*attach.sender(started_by))
        for access in self._held_reads:
            recording.ledger.add(access)
        if self._held_params:
            run.log_params(self._held_params)
        self._held_reads, self._held_params = [], {}
        recording.writer.before_save.append(recording.saving)
        recording.writer.before_end.append(lambda: self._close(recording))
        recording.writer.before_death.append(recording.hurry)
        self.recordings = [*self.recordings, recording]
        recording.invitation.send(os.environ)

    def _close(self, recording: Recording) -> None:
        self.recordings = [each for each in self.recordings if each is not recording]
        recording.close()
        self._watcher.forget_reads()
        if self.recordings:
            self.recordings[-1].invitation.send(os.environ)
        else:
            child_context.withdraw()

    def _move_to(self, seat: RankInfo) -> None:
        """Take the seat that this process turns out to have, unless the script holds its run."""
        current = self.current
        if current is None or current.run is not self.unjoined:
            return self.take_seat(seat)
        if current.run.rank != seat[0] and current.writer.start.started_by:
            if self._is_a_lone_command():
                current.writer.channel.notice("apart", _APART.format(rank=seat[0]))
            current.ledger.settle("inputs")
            self._invitation = current.invitation
            self.take_seat(seat)
            current.run.end("finished")
        return None

    def _is_a_lone_command(self) -> bool:
        """Whether its supervisor started it, and took it for a world of one."""
        terms = self.terms
        return terms.is_from_supervisor and os.getppid() == terms.pid and terms.world_size == 1

    def _on_access(self, access: FileAccess) -> None:
        if (current := self.current) is not None:
            current.ledger.add(access)
        elif self._invitation is not None:
            report(self._invitation.spool, access)
            if access.action == "read" and len(self._held_reads) < _MAX_HELD_READS:
                self._held_reads.append(access)

    def _on_params(self, params: dict[str, Any]) -> None:
        if (current := self.current) is None:
            self._held_params |= params
        elif params:
            current.run.log_params(params)

    def _on_child(self, *_: object) -> None:
        """A child that becomes a rank takes on this process's inputs, so they must be on disk."""
        if (current := self.current) is not None:
            current.spool.open()
            current.ledger.settle("inputs")

    def _open_spool(self) -> None:
        if (current := self.current) is not None:
            current.spool.open()

    def _exiting(self, status: int) -> None:
        """`os._exit` runs no exit hook."""
        for recording in reversed(self.recordings):
            recording.run.end("failed" if status else "finished")

    def _after_fork(self) -> None:
        if self.recordings:
            self._invitation = self.recordings[-1].invitation
        self.recordings, self.unjoined = [], None
        self._held_reads, self._held_params = [], {}

    def _steps(self) -> Steps | None:
        if self._invitation is not None:
            self.take_seat()
        current = self.current
        return current.steps if current else None

    def _noting(self) -> Notice | None:
        if self._invitation is not None:
            self.take_seat()
        current = self.current
        return current.note if current else None

    def _watch_process_group(self, module: Any) -> None:
        def joined(*_: object, **__: object) -> None:
            self._move_to((module.get_rank(), module.get_world_size()))

        watch(module, "init_process_group", after=joined)

    def _watch_processes(self, module: Any) -> None:
        watch(module.BaseProcess, "start", before=self._on_child)


def at_boot() -> None:
    """Called by `sitecustomize`, before the interpreter has begun the program."""
    terms = child_context.received()
    if terms is None or is_disabled() or commands.is_only_a_launcher(sys.orig_argv[1:]):
        return
    try:
        tracking = Tracking(terms, is_invited=True)
        # `python -c` in a shell script is a helper, as multiprocessing's processes are.
        is_command = terms.is_from_supervisor and os.getppid() == terms.pid
        is_script = sys.argv[:1] != ["-c"]
        if is_command or (is_script and (terms.is_from_supervisor or terms.new_seat())):
            # Now, while the script's folder is not yet on the path and can hide nothing.
            for name in ("attach", "recording"):
                importlib.import_module(f"provtrack._autolog.{name}")
            sys.setprofile(_take_seat_at_first_line)
        tracking.install()
    except Exception as error:
        failed("this process", error)


def _take_seat_at_first_line(frame: FrameType, event: str, argument: object) -> None:
    """A rank tells how it ended from the program's outermost frame, so it waits for that."""
    if event == "call" and frame.f_back is None and TRACKING is not None:
        is_main = frame.f_globals.get("__name__") == "__main__"
        if is_main or frame.f_code.co_name == "_run_module_as_main":
            sys.setprofile(None)
            try:
                TRACKING.take_seat()
            except Exception as error:
                failed("this process", error)
