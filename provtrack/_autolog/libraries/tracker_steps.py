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
