"""Begins and ends trials, and knows which trial each thread is in.

A *scope* is a run in which trials can begin: the command's, one that the script started, or
another trial's. Hydra and Optuna say that they sweep, so each of their trials is a child of the
scope. A tracker's run or an adapter may be the only one, and then it joins the scope's run.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from provtrack._autolog.child_context import ChildContext
from provtrack._autolog.files.access import FileAccess, gap
from provtrack._autolog.run_capture import RunCapture
from provtrack._autolog.trials import script_stack
from provtrack._autolog.trials.inheritance import (
    CachedReads,
    SharedReads,
    TrialReads,
    inherit_inputs,
    inherit_params,
)
from provtrack._autolog.trials.trial_run import (
    claim_number,
    claim_read,
    is_read_claimed,
    open_trial_run,
)
from provtrack._format.events import Tags, Trial
from provtrack._probes.launcher.variables import TORCHRUN, RankInfo, read_count
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.run import Run

if TYPE_CHECKING:
    from provtrack._autolog.process_capture import ProcessCapture

CONTEXT = "trial"
_OVERLAP = (
    "Several trials were open at once on one thread, so what it trained, read, wrote and printed "
    "meanwhile is in run {run}."
)

_FIRST_TRIAL_JOINED = (
    "The first trial is in this run, since nothing showed that more would follow. The later trials "
    "are its children."
)
_UNATTRIBUTED = (
    "{path} was opened by native code while several trials ran in one process, so it is not known "
    "which of them used it."
)


@dataclass(eq=False)
class Scope:
    """A run in which trials can begin, and what they have from it."""

    context: ChildContext
    capture: RunCapture | None  # None in a helper process, whose scope is its parent's run
    repetitions: frozenset[script_stack.Repetition] = frozenset()  # those that enclose it
    n_trials: int = 0
    next_numbers: Counter[str] = field(default_factory=Counter)  # by source
    joined_at: dict[str, datetime] = field(default_factory=dict)  # by source
    joined_reads: TrialReads | None = None  # those of a trial that has joined this run
    helpers_reads: dict[str, FileAccess] = field(default_factory=dict)  # if it has no capture
    shared_reads: SharedReads = field(default_factory=SharedReads)
    cached_reads: CachedReads = field(default_factory=CachedReads)


class OpenTrial:
    """One trial with a run of its own. Every method does nothing once that run has ended."""

    def __init__(self, event: Trial, capture: RunCapture, outer: Scope) -> None:
        self.event, self.capture, self.outer, self.run = event, capture, outer, capture.run
        self.thread = threading.current_thread()
        self.reads = TrialReads(capture, _outer_frames())
        self.was_cut_short = False
        self.is_joinable = True  # by a `start_run` of the script
        self.lasts_until_next = event.source == "adapter"  # since nothing says that it is over
        # The script's own run, if it has one, gives way to the trial's until that ends.
        self.displaced_run, ACTIVE.thread_run = ACTIVE.thread_run, None

    def describe(self, **fields: Any) -> None:
        """Record fields of the `Trial` event that have become known."""
        self.event = self.event.model_copy(update=fields)
        if self.run.is_open:
            self.capture.writer.channel.emit(self.event)

    def log_params(self, params: dict[str, Any]) -> None:
        if params and self.run.is_open:
            self.capture.watcher.expect(params)
            self.run.log_params(params)

    def log_intermediate_value(self, value: float, step: int) -> None:
        if self.run.is_open:
            self.outer.cached_reads.settle(self.reads, script_stack.call_site())
            self.run.log({"intermediate_value": value}, step, context=CONTEXT)

    def log_values(
        self, values: Sequence[Any], names: Sequence[str] | None = None, best: Sequence[Any] = ()
    ) -> None:
        """Log what the trial has scored. `best` gives "min" or "max" for each value."""
        if not names:
            names = ["value"] if len(values) == 1 else [f"value{n}" for n in range(len(values))]
        if self.run.is_open:
            for name, direction in zip(names, best, strict=False):
                self.run.define_metric(name, best=direction, context=CONTEXT)
            self.run.log(dict(zip(names, values, strict=True)), context=CONTEXT)

    def end(self, error: BaseException | None = None, *, has_failed: bool = False) -> None:
        self.was_cut_short = has_failed or isinstance(error, Exception | KeyboardInterrupt)
        if has_failed and error is None:
            self.run.end("failed")
        else:
            self.run.__exit__(None, error, None)

    def prune(self) -> None:
        """End a trial that was stopped early on purpose, which is no failure."""
        self.was_cut_short = True
        if self.run.is_open:
            self.capture.writer.channel.emit(Tags(revision=0, add=["pruned"]))
        self.run.end("finished")

    def is_sibling_of(self, trial: Trial) -> bool:
        return (self.event.source, self.event.sweep) == (trial.source, trial.sweep)


class Trials:
    """The trials of one process."""

    def __init__(self, process: ProcessCapture) -> None:
        self._process = process
        self._lock = threading.RLock()
        self._open: list[OpenTrial] = []  # replaced and never changed, so it is read with no lock
        self._scopes: dict[str, Scope] = {}  # by the id of the writer
        self._sweeps: dict[str, dict[str, int]] = {}  # by the enclosing trial, then by name
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # that ran a trial

    @property
    def current(self) -> OpenTrial | None:
        """The trial that the calling thread works for. One that runs none helps the only one."""
        trials = self._open
        if not trials:
            return None
        thread, main = threading.current_thread(), threading.main_thread()
        busy = {trial.thread for trial in trials} - {main}
        if thread is not main and thread not in self._threads and len(busy) == 1:
            (thread,) = busy
        stack = self._stack_of(thread)
        overlapping = [trial for trial in stack if trial.outer is stack[-1].outer]
        if len(overlapping) > 1:
            for trial in overlapping:
                message = _OVERLAP.format(run=trial.outer.context.run_id)
                affects: Any = ["inputs", "outputs", "metrics", "console"]
                trial.capture.writer.channel.gap("overlap", message, affects=affects, quiet=True)
                stack.remove(trial)
        return stack[-1] if stack else None

    @property
    def open_runs(self) -> list[Run]:
        return [trial.run for trial in self._open]

    def begin(
        self, event: Trial, is_shared: Callable[[str], bool] = lambda path: True
    ) -> OpenTrial:
        """Begin a trial of a sweep. It inherits those inputs of its scope that `is_shared`."""
        with self._lock:
            self._become_rank_if_rerun()
            return self._begin(self._scope_for(event), event, {}, is_shared)

    def begin_or_join(self, source: str, options: Mapping[str, Any]) -> tuple[Run, bool] | None:
        """Return the run for a trial that may be the only one, and whether it is the trial's own.

        `options` are arguments of `start_run`. A trial with a `parent` lies within that run, and
        never joins it. The answer is None if there is no scope.
        """
        with self._lock:
            process, event = self._process, Trial(source=source, number=0)
            self._become_rank_if_rerun()
            parent = process.parent_context
            is_rank = script_stack.find_frame("torch.multiprocessing.spawn") is not None
            if parent is not None and (parent.outer is not None or is_rank):
                process.current_as_rank()  # it does the work of its parent's trial or job
            if process.current is None and process.parent_context is None:
                return None
            parent_id = self._parent_to_nest_in(options.get("parent"))
            scope = self._scope_for(event, parent_id)
            capture = scope.capture
            if capture is not None and options.get("run_id") == capture.run.id:
                return capture.run, False
            number = claim_number(scope.context, source, scope.next_numbers[source])
            scope.next_numbers[source] = number + 1
            may_join = number == 0 and parent_id is None
            # The call that started its parent is written like this one, but is no further trial.
            only_loops = bool(options.get("parent"))
            if capture is not None and may_join and not self._may_repeat(scope, only_loops):
                capture.resolver.record("inputs")
                scope.joined_at[source] = datetime.now(UTC)
                scope.joined_reads = scope.joined_reads or TrialReads(capture, _outer_frames())
                return capture.run, False
            if capture is not None and source in scope.joined_at and number == 1:
                capture.store_notice("trials", _FIRST_TRIAL_JOINED)
            event = event.model_copy(update={"number": number})
            return self._begin(scope, event, options, lambda path: True).run, True

    def sweep_number(self, source: str, name: str) -> int:
        """Number a sweep among those of its scope, so that a replay of that scope finds it."""
        with self._lock:
            stack = self._stack_of(threading.current_thread())
            outer = [trial.run.id for trial in stack if trial.event.source != source]
            numbers = self._sweeps.setdefault(outer[-1] if outer else "", {})
            return numbers.setdefault(name, len(numbers))

    def leave_open(self, run: Run) -> None:
        """Note that a trial's training is over, and that its run lasts until the next begins."""
        for trial in self._open:
            trial.lasts_until_next |= trial.run is run

    def move_to_this_thread(self, trial: OpenTrial) -> None:
        """Note that the calling thread works on a trial that another thread has begun."""
        trial.thread = threading.current_thread()
        self._threads.add(trial.thread)

    def add_access(self, access: FileAccess, current: RunCapture) -> None:
        """Give an access to the run that it belongs to, which is usually the current one."""
        others = [trial for trial in self._open if trial.thread is not threading.main_thread()]
        is_parallel = len({trial.thread for trial in others}) > 1
        if not access.is_observed:
            self._note(access, current).resolver.add(access)
            if is_parallel:
                self._process.watcher.forget_reads()  # another trial may read the same file
        elif is_parallel and access.action in ("read", "write", "append"):
            for trial in others:
                message = _UNATTRIBUTED.format(path=access.path)
                trial.capture.resolver.add(gap("unattributed_file", message, access.path))
        else:
            (self._open[-1].capture if self._open else current).resolver.add(access)

    def _note(self, access: FileAccess, capture: RunCapture) -> RunCapture:
        """Remember where the script made an access, and return the capture that it is for."""
        site = script_stack.call_site()
        if not site or access.action not in ("read", "write", "append"):
            return capture
        trial = next((trial for trial in self._open if trial.capture is capture), None)
        if access.action != "read":
            if trial is not None:
                trial.outer.cached_reads.settle(trial.reads, site)
            return capture
        if trial is not None:
            outer = trial.outer
            # No framework says that a trial is over, but the script is preparing the next one.
            if trial.lasts_until_next and outer.capture and site in outer.shared_reads:
                capture = outer.capture
            else:
                outer.cached_reads.add_read(trial.reads, site, access.path)
        scope = self._scope_of(capture.context, capture)
        scope.shared_reads.add(site, access.path)
        if scope.joined_reads is not None:
            scope.cached_reads.add_read(scope.joined_reads, site, access.path)
        return capture

    def before_close(self, capture: RunCapture) -> None:
        """End the trials within a run that is ending. If it is a trial's, complete its record."""
        scope = self._scopes.pop(capture.context.writer, None)
        for inner in reversed(self._open):
            if inner.outer is scope:
                inner.run.end()
        trial = next((trial for trial in self._open if trial.capture is capture), None)
        if trial is None:
            return
        with self._lock:
            self._open = [other for other in self._open if other is not trial]
        joined = ACTIVE.thread_run
        if joined is not None and joined.id == trial.run.id:
            joined.end()  # the script's own `start_run` has joined the trial, and was left open
        if trial.thread is threading.current_thread() and not (joined and joined.is_open):
            ACTIVE.thread_run = trial.displaced_run
        if not trial.was_cut_short:  # else it may just not have come as far as the others
            trial.outer.cached_reads.settle(trial.reads)

    def _become_rank_if_rerun(self) -> None:
        """A trial cannot change its rank later, so it does not wait for the process group."""
        parent = self._process.parent_context
        if parent is not None and parent.is_rerun:
            rank = parent.rank + (read_count(TORCHRUN.local_rank) or 0)
            info = parent.new_rank_info() or RankInfo(rank, read_count(TORCHRUN.world_size))
            self._process.become_rank(info)

    def _stack_of(self, thread: threading.Thread) -> list[OpenTrial]:
        """Return the trials of a thread, which lie within those of the main thread."""
        own = [trial for trial in self._open if trial.thread is thread]
        return own or [trial for trial in self._open if trial.thread is threading.main_thread()]

    def _parent_to_nest_in(self, parent: str | None) -> str | None:
        """Return `parent`, unless this thread is in a sweep's trial, which is its child already."""
        stack = self._stack_of(threading.current_thread())
        is_in_sweep = stack and stack[-1].event.source in ("hydra", "optuna")
        return None if is_in_sweep and stack[-1].outer.context.run_id == parent else parent

    def _scope_for(self, event: Trial, parent: str | None = None) -> Scope:
        for each in (*(trial.capture for trial in self._open), self._process.outside_trials):
            if each is not None and each.run.id == parent:
                return self._scope_of(each.context, each)
        stack = self._stack_of(threading.current_thread())
        if stack and stack[-1].is_sibling_of(event):
            return stack[-1].outer
        capture = stack[-1].capture if stack else self._process.outside_trials
        if capture is not None:
            return self._scope_of(capture.context, capture)
        if self._process.parent_context is not None:
            return self._scope_of(self._process.parent_context, None)
        capture = self._process.start_command_run()  # the script has ended the one before
        return self._scope_of(capture.context, capture)

    def _scope_of(self, context: ChildContext, capture: RunCapture | None) -> Scope:
        scope = self._scopes.get(context.writer)
        return scope or self._scopes.setdefault(context.writer, Scope(context, capture))

    def _may_repeat(self, scope: Scope, only_loops: bool) -> bool:
        """Return whether more trials are likely to follow the first one in this scope."""
        threads = (trial.thread for trial in self._open if trial.capture is scope.capture)
        if threading.current_thread() is not next(threads, threading.main_thread()):
            return True  # it is a pool's thread, or an agent's
        repetitions = script_stack.repetitions() - scope.repetitions
        return any(isinstance(where, int) or not only_loops for _, where in repetitions)

    def _begin(
        self,
        scope: Scope,
        event: Trial,
        options: Mapping[str, Any],
        is_shared: Callable[[str], bool],
    ) -> OpenTrial:
        self._process.watcher.catch_up()
        trial = self._take_over(scope, event) or self._open_trial(scope, event, options, is_shared)
        trial.outer.n_trials += 1
        capture = trial.capture
        self._scope_of(capture.context, capture).repetitions = script_stack.repetitions()
        self._open = [*self._open, trial]
        self._threads.add(trial.thread)
        self._process.enter_trial()
        return trial

    def _open_trial(
        self,
        scope: Scope,
        event: Trial,
        options: Mapping[str, Any],
        is_shared: Callable[[str], bool],
    ) -> OpenTrial:
        if scope.capture is not None:
            scope.capture.resolver.record("inputs")
        run = open_trial_run(scope.context, event, scope.n_trials, options)
        trial = OpenTrial(event, self._process.add_trial_run(run, scope.context), scope)
        trial.describe(overrides=trial.capture.writer.channel.redactor.command(event.overrides))
        trial.capture.writer.capture_code()
        self._inherit(trial, is_shared)
        return trial

    def _inherit(self, trial: OpenTrial, is_shared: Callable[[str], bool]) -> None:
        scope, capture = trial.outer, trial.capture
        if scope.capture is None:
            for site, access in self._process.take_pending_reads():
                scope.shared_reads.add(site, access.path)
                scope.helpers_reads[access.path] = access
                claim_read(scope.context, access.path)
        scope.shared_reads.begin_trial(script_stack.call_site())

        def is_wanted(path: str) -> bool:
            return path not in scope.shared_reads.replaced and is_shared(path)

        # What the scope's run has recorded since a first trial joined it is that trial's own.
        until = scope.joined_at.get(trial.event.source)
        if trial.run.attempt == 1:  # else they would replace the trial's own
            inherit_params(capture, scope.context, until)
            trial.log_params(self._process.pending_params)
        inherit_inputs(
            capture,
            scope.context,
            until,
            lambda path: is_wanted(path) and not is_read_claimed(scope.context, path),
        )
        for access in scope.helpers_reads.values():
            if is_wanted(access.path):
                capture.resolver.add(access)

    def _take_over(self, scope: Scope, event: Trial) -> OpenTrial | None:
        """Recognise the trial in which this process was started, as Lightning starts its ranks.

        Such a rank runs the script again from its first line. Its first trial is the one that it
        is a rank of already, and its later ones lie beside that one.
        """
        capture, sent = scope.capture, self._process.context
        if capture is None or sent.outer is None or capture.context.run_path != sent.run_path:
            return None
        if not sent.is_rerun or any(trial.capture is capture for trial in self._open):
            return None
        outer = self._process.join_outer_run(ChildContext(*sent.outer), capture)
        if outer is None:
            return None
        outer_scope = self._scope_of(outer.context, outer)
        outer_scope.next_numbers = scope.next_numbers.copy()
        return OpenTrial(event, capture, outer_scope)


def _outer_frames() -> int:
    """Count the script's frames above the one that is beginning a trial."""
    return max(len(script_stack.call_site()) - 1, 0)
