"""Gives the training step to a tracker's values, where the script names no step for them."""

import functools
import weakref
from typing import Any

from provtrack._autolog.patching import Capture, warn_once


def follow_wandb_adapter(module: Any, capture: Capture) -> None:
    """Put `wandb.log`'s values on the axis of losses and saves, not on a count of its calls."""
    log = module.Run.log
    has_own_steps: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.wraps(log)
    def log_at_step(run: Any, data: Any, step: Any = None, commit: Any = None, **rest: Any) -> Any:
        try:
            current = capture.current
            if step is not None:
                has_own_steps.add(run)
            elif current is not None and run not in has_own_steps:
                step = current.steps.step_of_value()
                commit = True if commit is None else commit
        except Exception as error:
            warn_once("the step of a value", error)
        return log(run, data, step, commit, **rest)

    module.Run.log = log_at_step


def follow_mlflow_adapter(module: Any, capture: Capture) -> None:
    """Put a metric that has no step on the axis of losses and saves, where MLflow has step 0."""
    log = module.Record.log_metrics

    @functools.wraps(log)
    def log_at_step(record: Any, metrics: Any, step: Any, time_ms: Any) -> None:
        try:
            current = capture.current
            if step is None and current is not None and current.run.id == record.id:
                step = current.steps.step_of_value()
        except Exception as error:
            warn_once("the step of a value", error)
        log(record, metrics, step, time_ms)

    module.Record.log_metrics = log_at_step
