"""The capture inside one Python process: which run it goes to, and when the process is a rank.

A process that the supervisor's command starts is a rank from its first line. One that a tracked
process starts is a helper, which only reports its files to that process, until it shows that it
is a rank: by a launcher's variables, by joining a process group, or by training.
"""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

from provtrack._autolog import child_context, commands
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.files.access import FileAccess, report
from provtrack._autolog.files.paths import PathClassifier
from provtrack._autolog.files.watcher import FileWatcher
from provtrack._autolog.libraries import FOLLOWERS
from provtrack._autolog.libraries.adapters import FallbackFinder
from provtrack._autolog.patching import after_import, warn_once, watch
from provtrack._probes.launcher.variables import RankInfo
from provtrack._recorder.switch import hooks_by_default, is_disabled

if TYPE_CHECKING:
    from provtrack._autolog.run_capture import RunCapture
    from provtrack._recorder.lifecycle.active import RunOptions
    from provtrack._recorder.run import Run

_MAX_PENDING_READS = 10_000
_SEPARATE_RUNS = (
    "This process is rank {rank} of a job, but has a `provtrack run` to itself, and so a run "
    "of its own. For one run, write `provtrack run -- srun ...`, or give all tasks one --run-id."
)


class ProcessCapture:
    """Sends what the hooks see to the current run. It is the `AutologHooks` of `start_run`."""

    instance: ClassVar[ProcessCapture | None] = None

    def __init__(self, context: ChildContext, *, is_inherited: bool) -> None:
        ProcessCapture.instance = self
        self.joinable: Run | None = None  # begun for this process, and free for its start_run
        self._context = context
        self._parent = context if is_inherited else None  # None unless this process is a helper
        self._captures: list[RunCapture] = []
        self._pending_reads: list[FileAccess] = []
        self._pending_params: dict[str, Any] = {}
        self._watcher = FileWatcher(PathClassifier(context.store), self._on_access, self._on_child)
        self._is_installed = False
        after_import("provtrack._recorder.lifecycle.active", self._register)

    def install(self) -> None:
        """Put the hooks into this process, for the rest of its life."""
        self._is_installed = True
        self._watcher.install()
        sys.meta_path.insert(0, FallbackFinder())
        for name, follow in FOLLOWERS.items():
            after_import(name, follow, self)
        after_import("multiprocessing.process", self._watch_processes)
        watch(os, "_exit", before=self._before_os_exit)
        os.register_at_fork(before=self._open_spool, after_in_child=self._after_fork)

    @property
    def current(self) -> RunCapture | None:
        """The capture of the run that this thread started, else that of the newest run."""
        captures = self._captures
        if len(captures) > 1:
            run = self._active_runs.thread_run
            return next((capture for capture in captures if capture.run is run), captures[-1])
        return captures[0] if captures else None

    def current_as_rank(self) -> RunCapture | None:
        """Return `current` for a call that only a rank makes. A helper first becomes a rank."""
        if self._parent is not None:
            self.become_rank()
        return self.current

    def log_params(self, params: dict[str, Any]) -> None:
        """Log to the current run, or keep the params for the next if there is none."""
        current = self.current
        if current is None:
            self._pending_params |= params
        elif params:
            current.run.log_params(params)

    def become_rank(self, info: RankInfo | None = None) -> None:
        """If this process is a helper, make it a rank of its parent's run."""
        from provtrack._autolog import attach

        parent, self._parent = self._parent, None
        if parent is None:
            return
        info = info or parent.new_rank_info() or RankInfo(parent.rank, parent.world_size)
        run = attach.attach_as_rank(parent, info)
        if run is not None:
            self.joinable = run
            self.add_run(run, parent)

    def correct_rank(self, info: RankInfo) -> None:
        """Take the rank that this process turns out to have, unless the script holds its run."""
        current = self.current
        if current is None or current.run is not self.joinable:
            self.become_rank(info)
        elif current.run.rank != info.rank and current.writer.start.started_by:
            if self._context.is_command and self._context.world_size == 1:
                current.writer.channel.notice("apart", _SEPARATE_RUNS.format(rank=info.rank))
            current.resolver.record("inputs")
            self._parent = current.context
            self.become_rank(info)
            current.run.end("finished")

    def enclosing(self, options: RunOptions) -> Run | None:
        """Answer a `start_run` with the run that was begun for this process, if that is free."""
        from provtrack._autolog import attach
        from provtrack._probes.launcher.rendezvous import process_group

        if self.joinable is not None and options.labels["parent"] == self.joinable.id:
            return None
        if options.rank is not None:
            self.correct_rank(RankInfo(options.rank, options.world_size))
        elif (info := process_group()) is not None:
            self.correct_rank(info)
        run, self.joinable = self.joinable, None
        if run is None or not run.is_open:
            return None
        if not self._context.is_supervised and attach.names_another_run(options, run):
            run.end()
            return None
        return attach.join_script_run(run, options, self._context)

    def parent(self) -> str | None:
        """Return the id of the run that a further run of this process is forked from."""
        context = self.current.context if self.current else self._parent
        if context is None or not context.is_supervised:
            return None
        return os.path.basename(self._context.run_path)

    def follow(self, run: Run) -> None:
        """Capture into a run that the script has started."""
        if not self._is_installed:
            return
        started_by, self._parent = self._parent, None
        current = self.current
        if current is not None:
            current.resolver.record("closed")
            self._watcher.forget_reads()
            started_by = current.context
        self.add_run(run, started_by, is_active=self._active_runs.thread_run is run)

    def add_run(
        self, run: Run, started_by: ChildContext | None = None, *, is_active: bool = True
    ) -> None:
        """Begin a run's capture. Unless it `is_active`, it is current only if it is alone."""
        from provtrack._autolog.run_capture import RunCapture

        capture = RunCapture(run, self._watcher, self._context, started_by)
        for access in self._pending_reads:
            capture.resolver.add(access)
        if self._pending_params:
            run.log_params(self._pending_params)
        self._pending_reads, self._pending_params = [], {}
        capture.writer.before_end.append(lambda: self._close(capture))
        # The list is replaced and never changed, since other threads read it without a lock.
        self._captures = [*self._captures, capture] if is_active else [capture, *self._captures]
        self._captures[-1].context.send(os.environ)

    def _close(self, capture: RunCapture) -> None:
        self._captures = [other for other in self._captures if other is not capture]
        capture.close()
        self._watcher.forget_reads()
        if self._captures:
            self._captures[-1].context.send(os.environ)
        else:
            child_context.withdraw()

    def _register(self, module: Any) -> None:
        self._active_runs = module.ACTIVE
        self._active_runs.set_autolog_hooks(self)

    def _on_access(self, access: FileAccess) -> None:
        current = self.current
        if current is not None:
            current.resolver.add(access)
        elif self._parent is not None:
            report(self._parent.spool, access)
            if access.action == "read" and len(self._pending_reads) < _MAX_PENDING_READS:
                self._pending_reads.append(access)

    def _watch_processes(self, module: Any) -> None:
        watch(module.BaseProcess, "start", before=self._on_child)

    def _on_child(self, *_: object) -> None:
        """A child that becomes a rank inherits this process's inputs, so they must be on disk."""
        current = self.current
        if current is not None:
            current.spool.open()
            current.resolver.record("inputs")

    def _open_spool(self) -> None:
        current = self.current
        if current is not None:
            current.spool.open()

    def _before_os_exit(self, status: int) -> None:
        """End the runs here, since `os._exit` calls no exit hook."""
        for capture in reversed(self._captures):
            capture.run.end("failed" if status else "finished")

    def _after_fork(self) -> None:
        if self._captures:
            self._parent = self._captures[-1].context
        self._captures, self.joinable = [], None
        self._pending_reads, self._pending_params = [], {}


def at_boot() -> None:
    """Install the capture. `sitecustomize` calls this before Python has begun the program."""
    context = child_context.received()
    if context is None or is_disabled() or not hooks_by_default():
        return
    if commands.is_only_a_launcher(sys.orig_argv[1:]):
        return
    try:
        capture = ProcessCapture(context, is_inherited=True)
        # `python -c` in a shell script is a helper, as multiprocessing's processes are.
        is_script = sys.argv[:1] != ["-c"]
        is_launched = context.is_from_supervisor or context.new_rank_info() is not None
        if context.is_command or (is_script and is_launched):
            # Imported while the script's folder is not yet on the path, and so hides no module.
            from provtrack._autolog import run_capture  # noqa: F401

            sys.setprofile(functools.partial(_become_rank_at_first_line, capture))
        capture.install()
    except Exception as error:
        warn_once("this process", error)


def _become_rank_at_first_line(
    capture: ProcessCapture, frame: FrameType, event: str, argument: object
) -> None:
    """Wait for the program's outermost frame, from which a rank learns how it ended."""
    if event == "call" and frame.f_back is None:
        is_main = frame.f_globals.get("__name__") == "__main__"
        if is_main or frame.f_code.co_name == "_run_module_as_main":
            sys.setprofile(None)
            try:
                capture.become_rank()
            except Exception as error:
                warn_once("this process", error)
