"""The capture inside one Python process: which run it goes to, and when the process is a rank.

A process that the supervisor's command starts is a rank from its first line. One that a tracked
process starts is a helper, which only reports its files to that process, until it shows that it
is a rank: by a launcher's variables, by joining a process group, or by training.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, ClassVar

from provtrack._autolog import child_context, commands
from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.files.access import FileAccess, report
from provtrack._autolog.files.paths import PathClassifier
from provtrack._autolog.files.watcher import FileWatcher
from provtrack._autolog.libraries import FOLLOWERS
from provtrack._autolog.libraries.adapters import FallbackFinder
from provtrack._autolog.patching import after_import, warn_once, watch
from provtrack._autolog.trials.script_stack import Site, call_site
from provtrack._probes.launcher.variables import RankInfo

if TYPE_CHECKING:
    from provtrack._autolog.run_capture import RunCapture
    from provtrack._autolog.trials.scopes import OpenTrial, Trials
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
        self.context = context
        self.parent_context = context if is_inherited else None  # only a helper has one
        self._captures: list[RunCapture] = []
        # The current capture of every thread, if there is only one. The hooks of a step read this.
        self.sole: RunCapture | None = None
        self._pending_reads: list[tuple[Site, FileAccess]] = []
        self.pending_params: dict[str, Any] = {}
        self.watcher = FileWatcher(PathClassifier(context.store), self.on_access, self._on_child)
        self._is_installed = self._has_console = False
        self._trials: Trials | None = None
        self._forking_from: ChildContext | None = None
        after_import("provtrack._recorder.lifecycle.active", self._register)

    def install(self) -> None:
        """Put the hooks into this process, for the rest of its life."""
        self._is_installed = True
        self.watcher.install()
        self.watcher.observe()
        sys.meta_path.insert(0, FallbackFinder())
        for name, follow in FOLLOWERS.items():
            after_import(name, follow, self)
        after_import("multiprocessing.process", self._watch_processes)
        after_import("provtrack.integrations._adapter", self._serve_adapters)
        watch(os, "_exit", before=self._before_os_exit)
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    @property
    def trials(self) -> Trials:
        """This process's trials. Asking for them loads the recorder, which a helper seldom does."""
        if self._trials is None:
            from provtrack._autolog.trials.scopes import Trials

            self._trials = self._trials or Trials(self)
        return self._trials

    @property
    def current(self) -> RunCapture | None:
        """The capture of the run that this thread started, else of its trial, else the newest."""
        trial = self._current_trial()
        if trial is None:
            return self.outside_trials
        return self._own_capture() or trial.capture

    @property
    def outside_trials(self) -> RunCapture | None:
        """The capture that is current for a thread which is in no trial."""
        captures = self._captures
        if len(captures) > 1:
            return self._own_capture() or captures[-1]
        return captures[0] if captures else None

    def current_as_rank(self) -> RunCapture | None:
        """Return `current` for a call that only a rank makes. A helper first becomes a rank."""
        if self.parent_context is not None and self._current_trial() is None:
            self.become_rank()
        return self.current

    def log_params(self, params: dict[str, Any], *, once: bool = False) -> None:
        """Log to the current run, or keep the params for the next if there is none.

        With `once`, a param keeps the first value that it was given so in each run.
        """
        self.watcher.expect(params)
        current = self.current
        if current is None:
            pending = self.pending_params
            self.pending_params = params | pending if once else pending | params
            return
        if once:
            params = {name: params[name] for name in params.keys() - current.logged_once}
            current.logged_once.update(params)
        if params:
            current.run.log_params(params)

    def become_rank(self, info: RankInfo | None = None) -> None:
        """If this process is a helper, make it a rank of its parent's run."""
        from provtrack._autolog import attach

        parent, self.parent_context = self.parent_context, None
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
            if self.context.is_command and self.context.world_size == 1:
                current.writer.channel.notice("apart", _SEPARATE_RUNS.format(rank=info.rank))
            current.resolver.record("inputs")
            self.parent_context = current.context
            self.become_rank(info)
            current.run.end("finished")
        else:
            self._label_output(current, info.world_size)

    def enclosing(self, options: RunOptions) -> Run | None:
        """Answer a `start_run` with the run that was begun for this process, if that is free."""
        from provtrack._autolog import attach
        from provtrack._probes.launcher.rendezvous import process_group

        trial = self._current_trial()
        if trial is not None:
            is_other = options.labels["parent"] == trial.run.id
            if not trial.is_joinable or is_other or attach.names_another_run(options, trial.run):
                return None
            trial.is_joinable = False
            return attach.join_script_run(trial.run, options, self.context, is_trial=True)
        if self.joinable is not None and options.labels["parent"] == self.joinable.id:
            return None
        if options.rank is not None:
            self.correct_rank(RankInfo(options.rank, options.world_size))
        elif (info := process_group()) is not None:
            self.correct_rank(info)
        run, self.joinable = self.joinable, None
        if run is None or not run.is_open:
            return None
        if not self.context.is_supervised and attach.names_another_run(options, run):
            run.end()
            return None
        return attach.join_script_run(run, options, self.context)

    def parent(self) -> str | None:
        """Return the id of the run that a further run of this process is forked from."""
        trial = self._current_trial()
        if trial is not None:
            return trial.run.id
        context = self.current.context if self.current else self.parent_context
        if context is None or not context.is_supervised:
            return None
        return self.context.run_id

    def store(self) -> str:
        """Return the store of a run that names none."""
        return self.context.store

    def trial_run(self) -> Run | None:
        """Return the run of the trial that the calling thread works for."""
        trial = self._current_trial()
        return trial.run if trial else None

    def follow(self, run: Run) -> None:
        """Capture into a run that the script has started."""
        if not self._is_installed:
            return
        self.watcher.catch_up()
        started_by, self.parent_context = self.parent_context, None
        current = self.current
        if current is not None:
            current.resolver.record("closed")
            self.watcher.forget_reads()
            started_by = current.context
        is_active = self._active_runs.thread_run is run
        self.add_run(run, started_by, self.context._replace(outer=None), is_active=is_active)

    def start_command_run(self) -> RunCapture:
        """Start and capture a run for the script itself, which its next `start_run` joins."""
        from provtrack._recorder.start import own_command, start_run

        thread_run = self._active_runs.thread_run
        self.joinable = start_run(commands.experiment_of(own_command()))
        self._active_runs.thread_run = thread_run
        return self._captures[-1]

    def add_run(
        self,
        run: Run,
        started_by: ChildContext | None = None,
        context: ChildContext | None = None,
        *,
        is_active: bool = True,
    ) -> RunCapture:
        """Begin a run's capture. Unless it `is_active`, it is current only if it is alone."""
        capture = self._new_capture(run, context or self.context, started_by)
        for _, access in self.take_pending_reads():
            capture.resolver.add(access)
        if self.pending_params:
            run.log_params(self.pending_params)
        self.pending_params = {}
        # The list is replaced and never changed, since other threads read it without a lock.
        self._captures = [*self._captures, capture] if is_active else [capture, *self._captures]
        self._publish_current()
        self._label_output(capture, capture.writer.start.world_size)
        return capture

    def add_trial_run(self, run: Run, outer: ChildContext) -> RunCapture:
        """Begin the capture of a trial's run, which lies within the run of `outer`."""
        return self._new_capture(run, self.context._replace(outer=outer), None)

    def take_pending_reads(self) -> list[tuple[Site, FileAccess]]:
        """Return what was read while there was no run, and where in the script."""
        reads, self._pending_reads = self._pending_reads, []
        return reads

    def join_outer_run(self, outer: ChildContext, trial: RunCapture) -> RunCapture | None:
        """Become a rank of the run around the trial that this process was started in."""
        from provtrack._autolog import attach

        run = attach.attach_as_rank(outer, RankInfo(trial.run.rank, trial.context.world_size))
        if run is None:
            return None
        self._captures = [other for other in self._captures if other is not trial]
        self.joinable = run
        return self.add_run(run, None, outer)

    def enter_trial(self) -> None:
        """Note that a trial has become the current run."""
        self.watcher.forget_reads()
        self.watch_console(only_trials=True)
        self._publish_current()

    def watch_console(self, *, only_trials: bool) -> None:
        """Record what Python prints. Outside trials, a supervisor or a parent may do that."""
        from provtrack._autolog.console import watch_streams

        def on_text(stream: str, text: str) -> None:
            try:
                current = self.current
                if current is None:
                    return
                if not only_trials or self._current_trial() is not None:
                    current.consoles[stream].add(text)
                elif current.own_consoles:
                    current.own_consoles[stream].add(text)
            except Exception as error:
                warn_once(stream, error, ["console"])

        if not self._has_console:
            self._has_console = True
            watch_streams(on_text)

    def _label_output(self, capture: RunCapture, world_size: int | None) -> None:
        """A supervisor of several ranks cannot tell their lines apart, so each keeps its own."""
        if capture.context.is_supervised and (world_size or 1) > (self.context.world_size or 1):
            capture.keep_own_output()
            self.watch_console(only_trials=True)

    def _current_trial(self) -> OpenTrial | None:
        return self._trials.current if self._trials else None

    def _own_capture(self) -> RunCapture | None:
        run = self._active_runs.thread_run
        return next((capture for capture in self._captures if capture.run is run), None)

    def _new_capture(
        self, run: Run, context: ChildContext, started_by: ChildContext | None
    ) -> RunCapture:
        from provtrack._autolog.run_capture import RunCapture

        capture = RunCapture(run, self.watcher, context, started_by)
        capture.writer.before_end.append(lambda: self._close(capture))
        return capture

    def _close(self, capture: RunCapture) -> None:
        try:
            self.watcher.catch_up()
            if self._trials is not None:
                self._trials.before_close(capture)
        except Exception as error:
            capture.writer.channel.failed_on_files(error)
        self._captures = [other for other in self._captures if other is not capture]
        capture.close()
        self.watcher.forget_reads()
        self._publish_current()

    def _publish_current(self) -> None:
        """Have the hooks, and the processes that start from now on, report to the current run."""
        has_others = self.parent_context is not None or (self._trials and self._trials.open_runs)
        captures = self._captures
        self.sole = captures[0] if len(captures) == 1 and not has_others else None
        current = self.current
        context = current.context if current else self.parent_context
        if context is None:
            child_context.withdraw()
        else:
            context.send(os.environ)
        self._active_runs.pass_run_to_children()

    def _serve_adapters(self, module: Any) -> None:
        module.set_trial_starter(self._start_adapters_trial)

    def _start_adapters_trial(
        self, source: str, options: dict[str, Any]
    ) -> tuple[Run, bool] | None:
        """Give an adapter its run. It keeps to a run that the script has started itself."""
        own = self._active_runs.thread_run
        if own is not None and own.is_open:
            return None
        return self.trials.begin_or_join(source, options)

    def _register(self, module: Any) -> None:
        self._active_runs = module.ACTIVE
        self._active_runs.set_autolog_hooks(self)

    def on_access(self, access: FileAccess) -> None:
        """Give an access to the current run, or report it to the parent if this is a helper."""
        current = self.current
        if current is not None:
            self.trials.add_access(access, current)
        elif self.parent_context is not None:
            report(self.parent_context.spool, access)
            if access.action == "read" and len(self._pending_reads) < _MAX_PENDING_READS:
                self._pending_reads.append((call_site(), access))
        elif access.action == "gap" and len(self._pending_reads) < _MAX_PENDING_READS:
            self._pending_reads.append(((), access))

    def leave_out(self, path: str) -> None:
        """Record nothing of a file that native code uses only to coordinate processes."""
        self.watcher.leave_out(path)

    def _watch_processes(self, module: Any) -> None:
        watch(module.BaseProcess, "start", before=self._on_child)

    def _on_child(self, *_: object) -> None:
        """A child that becomes a rank inherits this process's inputs, so they must be on disk."""
        current = self.current
        if current is not None:
            current.spool.open()
            current.resolver.record("inputs")
            if self._current_trial() is not None:
                self._publish_current()  # another thread may have begun a trial since

    def _before_fork(self) -> None:
        current = self.current
        self._forking_from = current.context if current else self.parent_context
        if current is not None:
            current.spool.open()

    def _before_os_exit(self, status: int) -> None:
        """End the runs here, since `os._exit` calls no exit hook."""
        self.watcher.catch_up()
        trials = self._trials.open_runs if self._trials else []
        for run in reversed([*(capture.run for capture in self._captures), *trials]):
            run.end("failed" if status else "finished")

    def _after_fork(self) -> None:
        self.parent_context = self._forking_from
        self._captures, self.joinable, self._trials, self.sole = [], None, None, None
        self._pending_reads, self.pending_params = [], {}
