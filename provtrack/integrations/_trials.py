"""Decides which run a training framework's adapter logs to, over fits, tests and trials.

No framework says when a trial is over: a test may follow a fit. So a run that is started here
stays open until the script ends, the training fails, or the next trial begins. A *loop* is one
fit, test or prediction.
"""

import inspect
import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import provtrack
from provtrack.integrations._adapter import (
    attach_to_command,
    next_trial_id,
    warn_on_error,
    warn_once,
)
from provtrack.integrations._callers import caller_frames


@dataclass
class _Trial:
    """What is known of a run that an adapter started, or that a capture gave it."""

    arguments: dict[str, Any]  # of `start_run`
    is_owner: bool = True  # if not, the run is the command's or a sweep's, and outlasts the trial
    thread: threading.Thread = field(default_factory=threading.current_thread)
    has_begun: bool = False  # whether any loop has
    trainer: "weakref.ref[Any] | None" = None  # until it reports the end of its loop

    def end(self, run: provtrack.Run, status: Literal["finished", "interrupted"] | None) -> None:
        if self.is_owner:
            run.end(status)
        else:
            self.trainer = None

    def belongs_to(self, trainer: object) -> bool:
        return self.trainer is not None and self.trainer() is trainer

    def encloses_caller(self) -> bool:
        """Return whether the caller is inside this trial's loop, as a hook that trains is."""
        trainer = None if self.trainer is None else self.trainer()
        if trainer is None:
            return False
        return any(
            frame.f_locals.get("self") is trainer or frame.f_locals.get("state") is trainer
            for frame in caller_frames()
        )


_trials: "weakref.WeakKeyDictionary[provtrack.Run, _Trial]" = weakref.WeakKeyDictionary()


def is_in_users_run() -> bool:
    """Return whether a run is active that no framework's adapter started."""
    active = provtrack.active_run(strict=False)
    return active is not None and active not in _trials


class Trials:
    """The runs of one adapter. Each starts late, when the ranks can find one another.

    Only the constructor raises, for a misspelt option. A run that cannot start gives a warning.
    """

    default_experiment: str | None = None  # the framework's, for a user who has given none

    def __init__(self, experiment: str, options: dict[str, Any]) -> None:
        inspect.signature(provtrack.start_run).bind(experiment, **options)
        self._given: dict[str, Any] = {"experiment": experiment, **options}  # by the user
        self._arguments = self._given  # those that the current run was started with
        self.run = provtrack.Run()  # records nothing
        self.run_id: str | None = None  # the run to reopen, if it has ended
        self.default_name: str | None = None  # the framework's name for the next run
        self.is_working = False  # whether a loop is running
        self._is_off = False  # whether this trial's run is disabled, or failed to start
        self._uses_of_id: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"run": provtrack.Run(), "is_working": False}

    def open(self, *, may_share: bool = False) -> provtrack.Run:
        """Return the run for a call at any time. With `may_share`, another adapter's will do."""
        if not self.is_working:
            self._choose_run(may_share=may_share, is_new_trial=False)
        return self.run

    def begin_loop(self, trainer: object, *, is_new_trial: bool = False) -> provtrack.Run:
        """Return the run for a loop, whose frame has `trainer` as its `self` or its `state`."""
        self._choose_run(may_share=False, is_new_trial=is_new_trial)
        self.is_working = True
        trial = _trials.get(self.run)
        if trial and not trial.encloses_caller():
            trial.has_begun, trial.trainer = True, weakref.ref(trainer)
        return self.run

    def finish_loop(self, trainer: object) -> None:
        """Note that the loop has ended well. Its run stays open."""
        self.is_working = False
        trial = _trials.get(self.run)
        if trial and trial.belongs_to(trainer):
            trial.trainer = None

    def fail_loop(self, trainer: object, status: Literal["interrupted"] | None = None) -> None:
        """End the loop's run with the exception that is being handled, unless it is the user's."""
        self.is_working = False
        trial = _trials.get(self.run)
        if trial and trial.belongs_to(trainer):
            trial.end(self.run, status)

    def end_trial(self, trainer: object) -> None:
        """End the loop's run, unless it is the user's, for a framework that says when to."""
        self.fail_loop(trainer)  # with no exception being handled, the run has finished

    def close(self) -> None:
        """End a run that was started here, unless a trainer has used it and may go on."""
        trial = _trials.get(self.run)
        if trial and trial.is_owner and not trial.has_begun:
            self.run.end()
            self.run_id = None
        else:
            self.run.flush()

    def check_rank(self, rank: int, world_size: int) -> None:
        if world_size > 1 and self.run.id and self.run.rank != rank:
            warn_once(
                "early run",
                f"Run {self.run.id} was started before the trainer's ranks were, so rank {rank} "
                f"is recorded as its rank {self.run.rank}. Leave it to the logger or callback to "
                "start the run, or launch with torchrun.",
            )

    def _choose_run(self, *, may_share: bool, is_new_trial: bool) -> None:
        active = provtrack.active_run(strict=False)
        if active is self.run and not is_new_trial:
            return
        if active is not None and active in _trials and not may_share:
            trial = _trials[active]
            if trial.thread is not threading.current_thread() and active is not self.run:
                active = None  # another thread's trial goes on
            elif trial.has_begun and not trial.encloses_caller():
                trial.end(active, "interrupted" if trial.trainer else "finished")
                active = None
        if is_new_trial:
            self.run_id, self._is_off = None, False
        is_free = active is None or (active not in _trials and not may_share)
        if is_free and self._attach_to_command():
            return
        if active is None:
            self._start_run()
        elif active is not self.run:
            self._join_run(active)

    def _attach_to_command(self) -> bool:
        """Take the run that `provtrack run` or `autolog` has for this trial, if either is on."""
        arguments = self._next_arguments()
        run_id = arguments.get("run_id")
        if run_id and not self.run_id:  # PROVTRACK_RUN_ID is the command's, so it is not used
            arguments["run_id"] = next_trial_id(run_id, self._uses_of_id.copy())
        attachment = None
        with warn_on_error("The run"):
            attachment = attach_to_command("adapter", arguments)
        if attachment is not None:
            if run_id and not self.run_id:
                self._uses_of_id[run_id] += 1
            self.run, self.run_id = attachment.run, attachment.run.id
            _trials[self.run] = _Trial(self._arguments, attachment.is_owner)
        return attachment is not None

    def _join_run(self, run: provtrack.Run) -> None:
        self.run, self.run_id = run, None
        trial = _trials.get(run)
        if trial:
            self.run_id, self._arguments = run.id, trial.arguments
            unused_options = self._given.keys() - {"experiment", "params"} - trial.arguments.keys()
            is_same = self._given["experiment"] in ("default", trial.arguments["experiment"])
            if unused_options or not is_same:
                warn_once(
                    "options",
                    f"Run {run.id} was started by another logger or callback, so this one's "
                    "experiment and options are not used. Give both the same.",
                )
        if self._given.get("params") is not None:
            with warn_on_error("params"):
                run.log_params(self._given["params"])

    def _next_arguments(self) -> dict[str, Any]:
        """Return the arguments of `start_run` that reopen this trial's run, or else start one."""
        if self.run_id:
            return self._arguments | {"run_id": self.run_id, "resume": "allow"}
        defaults = {"name": self.default_name} if self.default_name else {}
        self._arguments = defaults | self._given
        if self.default_experiment and self._given["experiment"] == "default":
            self._arguments["experiment"] = self.default_experiment
        return dict(self._arguments)

    def _start_run(self) -> None:
        if self._is_off:
            return
        arguments = self._next_arguments()
        if not self.run_id:
            arguments["run_id"] = next_trial_id(self._given.get("run_id"), self._uses_of_id)
        self.run = provtrack.Run()
        with warn_on_error("The run"):
            self.run = provtrack.start_run(**arguments)
        if self.run.id:
            self.run_id = self.run.id
            _trials[self.run] = _Trial(self._arguments)
        else:
            self._is_off = True
