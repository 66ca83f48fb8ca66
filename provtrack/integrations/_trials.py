"""Which run a training framework's adapter logs to, over fits, tests and trials.

No framework says when a trial is over: a test may follow a fit. So a run that is started here
stays open until the script ends, the training fails, or the next trial begins.
"""

import inspect
import threading
import weakref
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import provtrack
from provtrack.integrations._adapter import (
    active_run,
    next_id,
    next_id_from_environment,
    warn_on_error,
    warn_once,
)
from provtrack.integrations._callers import callers


@dataclass
class _Trial:
    """What is known of a run that an adapter started."""

    arguments: dict[str, Any]
    thread: threading.Thread = field(default_factory=threading.current_thread)
    has_begun: bool = False
    driver: "weakref.ref[Any] | None" = None  # the trainer, until it says that it is done

    def is_under_way(self) -> bool:
        """Whether the caller is inside this trial's loop, as a probe trained by a hook is."""
        driver = self.driver and self.driver()
        return driver is not None and any(
            frame.f_locals.get(name) is driver for frame in callers() for name in ("self", "state")
        )


_started: "weakref.WeakKeyDictionary[provtrack.Run, _Trial]" = weakref.WeakKeyDictionary()


def is_in_users_run() -> bool:
    """Whether a run is active that is no trial."""
    return (active := active_run()) is not None and active not in _started


class Trials:
    """Starts its run late, when the ranks can find one another. Only making one can raise."""

    def __init__(self, experiment: str, options: dict[str, Any]) -> None:
        inspect.signature(provtrack.start_run).bind(experiment, **options)  # refuses a misspelling
        self._given: dict[str, Any] = {"experiment": experiment, **options}
        self._arguments = self._given  # those of the run that it is in
        self.run = provtrack.Run()  # does nothing
        self.run_id: str | None = None  # the run to reopen, if it has ended
        self.default_name: str | None = None  # the framework's, for the next run
        self.is_working = False
        self._is_off = False
        self._uses_of_id: Counter[str] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"run": provtrack.Run(), "is_working": False}

    def open(self, *, joins: bool = False) -> provtrack.Run:
        """The run for a call at any time. With `joins`, another adapter's trial will do."""
        if not self.is_working:
            self._find(joins=joins, is_new_trial=False)
        return self.run

    def begin(self, driver: object, *, is_new_trial: bool = False) -> provtrack.Run:
        """A fit, test or prediction begins, in a loop that has `driver` as `self` or `state`."""
        self._find(joins=False, is_new_trial=is_new_trial)
        self.is_working = True
        if (trial := _started.get(self.run)) and not trial.is_under_way():
            trial.has_begun, trial.driver = True, weakref.ref(driver)
        return self.run

    def rest(self, driver: object) -> None:
        """It has ended well."""
        self.is_working = False
        if (trial := _started.get(self.run)) and trial.driver and trial.driver() is driver:
            trial.driver = None

    def fail(self, driver: object, status: Literal["interrupted"] | None = None) -> None:
        """It has raised the exception that is being handled. A user's run is theirs to end."""
        self.is_working = False
        if (trial := _started.get(self.run)) and trial.driver and trial.driver() is driver:
            self.run.end(status)

    def close(self) -> None:
        """End a run that was started here, unless a trainer has it and may go on."""
        if (trial := _started.get(self.run)) and not trial.has_begun:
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

    def _find(self, *, joins: bool, is_new_trial: bool) -> None:
        active = active_run()
        if active is self.run and not is_new_trial:
            return
        if active and (trial := _started.get(active)) and not joins:
            if trial.thread is not threading.current_thread() and active is not self.run:
                active = None
            elif trial.has_begun and not trial.is_under_way():
                active.end("interrupted" if trial.driver else "finished")
                active = None
        if is_new_trial:
            self.run_id, self._is_off = None, False
        if active is None:
            self._start()
        elif active is not self.run:
            self._adopt(active)

    def _adopt(self, run: provtrack.Run) -> None:
        self.run, self.run_id = run, None
        if trial := _started.get(run):
            self.run_id, self._arguments = run.id, trial.arguments
            if self._given.keys() - {"experiment", "params"} - trial.arguments.keys() or (
                self._given["experiment"] not in ("default", trial.arguments["experiment"])
            ):
                warn_once(
                    "options",
                    f"Run {run.id} was started by another logger or callback, so this one's "
                    "experiment and options are not used. Give both the same.",
                )
        if (params := self._given.get("params")) is not None:
            with warn_on_error("params"):
                run.log_params(params)

    def _next_id(self) -> str | None:
        given = self._given.get("run_id")
        return next_id(given, self._uses_of_id) if given else next_id_from_environment()

    def _start(self) -> None:
        if self._is_off:
            return
        arguments: dict[str, Any]
        if self.run_id:
            arguments = self._arguments | {"run_id": self.run_id, "resume": "allow"}
        else:
            named = {"name": self.default_name} if self.default_name else {}
            self._arguments = named | self._given
            arguments = self._arguments | {"run_id": self._next_id()}
        self.run = provtrack.Run()
        with warn_on_error("The run"):
            self.run = provtrack.start_run(**arguments)
        if self.run.id:
            self.run_id, _started[self.run] = self.run.id, _Trial(self._arguments)
        else:
            self._is_off = True
