"""Accelerate: `Accelerator(log_with=ProvtrackTracker())`.

The tracker records the `config` of `init_trackers`, and what each rank gives to `accelerator.log`.
The run starts at `init_trackers` and ends at `end_training`, unless you started it.
`accelerator.get_tracker("provtrack", unwrap=True)` is the `Run`.

- Accelerate calls its trackers on the main process only. So creating this one wraps some methods
  of `Accelerator`, which then call it, and no other tracker, on the other ranks too.
- `log_kwargs={"provtrack": {"context": "validation"}}` gives values a context.
- `save_state` and `load_state` are not seen. Call `log_artifact` and `use_artifact` on the `Run`,
  or use `provtrack run`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from accelerate import Accelerator, PartialState
from accelerate.tracking import GeneralTracker

import provtrack
from provtrack.integrations._adapter import log_each, warn_on_error, warns_on_error
from provtrack.integrations._callers import callers_local
from provtrack.integrations._calls import integer_step, warn_ignored
from provtrack.integrations._trials import Trials

__all__ = ["ProvtrackTracker"]

_PROJECT_KEY = "provtrack/accelerate/project"


class ProvtrackTracker(GeneralTracker):  # type: ignore[misc]
    """Records what is logged, on every rank, in the active run or else in one that it starts.

    Args:
        experiment: The experiment of a run that it starts. It defaults to the `project_name` of
            `init_trackers`.
        **options: Any other keywords of `start_run`.
    """

    name = "provtrack"
    requires_logging_directory = False
    main_process_only = False

    def __init__(self, experiment: str = "default", **options: Any) -> None:
        super().__init__()
        self._trials = Trials(experiment, options)
        self._has_experiment, self._has_started = experiment != "default", False
        _call_on_every_rank()

    @property
    def tracker(self) -> provtrack.Run:
        """The `Run`."""
        if not self._has_started:
            self.start()
        return self._trials.run

    @warns_on_error
    def start(self) -> None:
        """Find or start the run. After `finish`, that is the next trial's."""
        if self._trials.is_working:
            return
        if not self._has_experiment:
            with warn_on_error("The project's name"):
                self._trials.default_experiment = _project_name()
        self._trials.begin_loop(self, is_new_trial=self._has_started)
        self._has_started = True
        state = PartialState()
        self._trials.check_rank(state.process_index, state.num_processes)

    @warns_on_error
    def store_init_configuration(self, values: Any) -> None:
        """Record params.

        Args:
            values: Anything that `log_params` takes.
        """
        self.tracker.log_params(values)

    @warns_on_error
    def log(
        self,
        values: Mapping[str, Any],
        step: int | None = None,
        context: str | None = None,
        **more: Any,
    ) -> None:
        """Record this rank's values.

        Args:
            values, step, context: As for `Run.log`.
            **more: Ignored, with a warning.
        """
        warn_ignored("ProvtrackTracker.log", more)
        log_each(self.tracker, values, integer_step(step), context=context)

    @warns_on_error
    def finish(self) -> None:
        """End the run, if the tracker started it."""
        self._trials.end_trial(self)


def _project_name() -> str | None:
    """Return the name that `init_trackers` got. Ranks are one run only if they know the same one.

    A script may make that call on the main process alone, which therefore leaves the name in the
    process group's store. No rank waits for it.
    """
    name: str | None = callers_local("project_name", "accelerate", "provtrack")
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return name
    store = torch.distributed.distributed_c10d._get_default_store()
    if name is not None:
        store.set(_PROJECT_KEY, name)
        return name
    if not store.check([_PROJECT_KEY]):
        raise LookupError(
            "this rank came before any had called init_trackers, so it may get a run of its own. "
            "Call that on every rank, or give ProvtrackTracker an experiment."
        )
    return store.get(_PROJECT_KEY).decode()


@functools.cache
def _call_on_every_rank() -> None:
    """Wrap the methods on the class, since a tracker is never given its Accelerator."""
    _also_on_other_ranks("init_trackers", _init_trackers)
    _also_on_other_ranks("log", _log)
    _also_on_other_ranks("get_tracker", lambda *args, **kwargs: None)
    _also_on_other_ranks("end_training", lambda *args, **kwargs: None)


def _also_on_other_ranks(name: str, call: Callable[..., None]) -> None:
    method = getattr(Accelerator, name)

    @functools.wraps(method)
    def on_every_rank(accelerator: Any, *args: Any, **kwargs: Any) -> Any:
        for tracker in accelerator.log_with:
            if isinstance(tracker, ProvtrackTracker) and not accelerator.is_main_process:
                with warn_on_error(f"Accelerator.{name}"):
                    call(tracker, *args, **kwargs)
                    # A script may call `init_trackers` on the main process alone.
                    if tracker not in accelerator.trackers:
                        accelerator.trackers.append(tracker)
                        tracker.start()
        return method(accelerator, *args, **kwargs)

    setattr(Accelerator, name, on_every_rank)


def _init_trackers(
    tracker: ProvtrackTracker, project_name: str, config: Any = None, init_kwargs: Any = None
) -> None:
    tracker.start()
    if config is not None:
        tracker.store_init_configuration(config)


def _log(
    tracker: ProvtrackTracker, values: Any, step: int | None = None, log_kwargs: Any = None
) -> None:
    tracker.log(values, step, **(log_kwargs or {}).get(tracker.name, {}))
