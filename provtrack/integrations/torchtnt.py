"""TorchTNT: `fit(..., callbacks=[ProvtrackCallback("digits")])`, and a `MetricLogger`.

The callback records the modules, data and settings, an `AutoUnit`'s loss as `step_loss`, the phases
`data` and `compute`, and the checkpoints of the savers beside it, an asynchronous one when it is
whole. The logger's values go to the same run, with no context. Either works alone; a logger that
is alone ends its run at `close`.

- A restore has no hook. The checkpoint is found by its epoch and step in a saver's directory. For
  one from elsewhere, or with `evaluate` or `predict` alone, pass `restored_from=path`.
- Rank 0 records a checkpoint, so it must see all of its files. `TorchSnapshotSaver` has not been
  tried.
- After a Ctrl-C that you catch, the run is marked `interrupted` only if another trial follows.
"""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torchtnt.framework.auto_unit import AutoUnit
from torchtnt.framework.callback import Callback
from torchtnt.framework.callbacks.base_checkpointer import BaseCheckpointer
from torchtnt.utils.distributed import get_global_rank, get_world_size

from provtrack.integrations import _inputs
from provtrack.integrations._adapter import (
    hooks_warn_on_error,
    log_each,
    warn_on_error,
    warn_unsupported,
    warns_on_error,
)
from provtrack.integrations._arrays import as_scalar
from provtrack.integrations._callers import callers_local, wrap
from provtrack.integrations._trials import Trials

__all__ = ["ProvtrackCallback", "ProvtrackLogger"]

_LIMITS = ("max_epochs", "max_steps", "max_steps_per_epoch")
_SETTINGS = ("gradient_accumulation_steps", "clip_grad_norm", "clip_grad_value", "step_lr_interval")


class ProvtrackLogger:
    """A `MetricLogger` for every rank. It logs to the active run, such as the callback's.

    Args:
        experiment: The experiment of the run that its first value starts, if none is active.
        **options: Any other keywords of `start_run`.
    """

    def __init__(self, experiment: str = "default", **options: Any) -> None:
        self._trials = Trials(experiment, options)

    @warns_on_error
    def log(self, name: str, data: Any, step: int) -> None:
        """Record one value.

        Args:
            name, data, step: The metric's name, its value and its step.
        """
        self.log_dict({name: data}, step)

    @warns_on_error
    def log_dict(self, payload: Mapping[str, Any], step: int) -> None:
        """Record several values.

        Args:
            payload, step: The values by name, and their step.
        """
        scalars = {name: as_scalar(data) for name, data in payload.items()}
        log_each(self._trials.open(may_share=True), scalars, step)

    @warns_on_error
    def close(self) -> None:
        """End the run, unless the user started it or a callback uses it."""
        self._trials.close()


class _Save(NamedTuple):
    """A checkpoint that has yet to be recorded."""

    path: str
    step: int
    writing: Any  # the future of an asynchronous save, else None


@hooks_warn_on_error
class ProvtrackCallback(Callback):  # type: ignore[misc]
    """Records phases, settings, models, data and the checkpoints of TorchTNT's savers.

    Args:
        experiment: The experiment of a run that it starts.
        restored_from: The checkpoint that the unit was restored from. It is needed unless the
            checkpoint is in the directory of a saver among the callbacks.
        copy_checkpoints: The `copy` of `log_artifact`. False keeps only paths and digests.
        keep_checkpoints: The `keep` of `log_artifact`: how many the store keeps, or `"on-disk"`.
        **options: Any other keywords of `start_run`.
    """

    _keep: int | Literal["on-disk"] | None = None  # one from an older checkpoint has none

    def __init__(
        self,
        experiment: str = "default",
        *,
        restored_from: str | os.PathLike[str] | None = None,
        copy_checkpoints: bool | None = None,
        keep_checkpoints: int | Literal["on-disk"] | None = None,
        **options: Any,
    ) -> None:
        self._trials = Trials(experiment, options)
        self._restored_from = restored_from
        self._copy, self._keep = copy_checkpoints, keep_checkpoints
        self._loaders = _inputs.DatasetRecorder()
        self._saves: list[_Save] = []
        self._trained_to: int | None = None  # the steps that were seen to be completed
        self._is_in_step = False

    def on_train_start(self, state: Any, unit: Any) -> None:
        """Find or start the run, and record what the training starts from."""
        step = unit.train_progress.num_steps_completed
        self._begin(state, unit, is_new_trial=self._trained_to is not None and step == 0)
        run = self._trials.run
        callbacks = callers_local("callbacks", "torchtnt") or ()
        savers = [callback for callback in callbacks if isinstance(callback, BaseCheckpointer)]
        for saver in savers:
            wrap(saver, "_checkpoint_impl", functools.partial(self._save, saver))
        if step and step != self._trained_to:
            _inputs.rewind_to_checkpoint(run, step)
            if self._restored_from is None:
                self._use_restored(savers, unit)
        self._trained_to = step
        self._loaders.log(run, state.train_state.dataloader, "train")
        settings = {name: getattr(state.train_state, name) for name in _LIMITS}
        if isinstance(unit, AutoUnit):
            settings |= {name: getattr(unit, name) for name in _SETTINGS}
            settings["precision"] = str(unit.precision) if unit.precision else None
        run.log_params({"unit": settings})
        tracked = unit.tracked_optimizers().values()
        optimizers = [getattr(item, "optimizer", item) for item in tracked]  # FSDP wraps them
        run.log_params({"unit": _inputs.optimizer_params(optimizers)})
        self._mark("setup", unit)

    def on_train_epoch_start(self, state: Any, unit: Any) -> None:
        """End the phase `log_and_save`."""
        self._mark("log_and_save", unit)

    def on_train_step_start(self, state: Any, unit: Any) -> None:
        """End the phase `data`."""
        self._mark("data", unit)
        self._is_in_step = True

    def on_train_step_end(self, state: Any, unit: Any) -> None:
        """End the phase `compute`, and record the loss and any checkpoint that is now whole."""
        self._end_step(unit)
        output = state.train_state.step_output
        if isinstance(unit, AutoUnit) and isinstance(output, tuple) and torch.is_tensor(output[0]):
            # An AutoUnit has divided its loss by the number of batches that it accumulates.
            loss = output[0].detach() * unit.gradient_accumulation_steps
            step = unit.train_progress.num_steps_completed - 1
            self._trials.run.log({"step_loss": loss}, step, context="train")
        if self._saves and self._log_finished_saves():
            self._mark("checkpoint", unit)

    def on_train_end(self, state: Any, unit: Any) -> None:
        """Wait for asynchronous checkpoints and record them. The run stays open."""
        for save in self._saves:
            with warn_on_error("A checkpoint"):
                _wait_for(save.writing)
        self._log_finished_saves()
        self._trials.finish_loop(state)

    def on_eval_start(self, state: Any, unit: Any) -> None:
        """Record the validation data."""
        if state.train_state is None:
            self._begin(state, unit)
        self._loaders.log(self._trials.run, state.eval_state.dataloader, "validation")
        self._mark("setup", unit, "validation")

    def on_eval_end(self, state: Any, unit: Any) -> None:
        """End the phase `validation`."""
        self._mark("validation", unit, "validation")
        if state.train_state is None:
            self._trials.finish_loop(state)

    def on_predict_start(self, state: Any, unit: Any) -> None:
        """Find or start the run, and record the data."""
        self._begin(state, unit)
        self._loaders.log(self._trials.run, state.predict_state.dataloader, "predict")
        self._mark("setup", unit, "predict")

    def on_predict_end(self, state: Any, unit: Any) -> None:
        """End the phase `predict`."""
        self._mark("predict", unit, "predict")
        self._trials.finish_loop(state)

    def on_exception(self, state: Any, unit: Any, exc: BaseException) -> None:
        """End the run as failed, unless the user started it."""
        self._log_finished_saves()
        self._trials.fail_loop(state)

    def _begin(self, state: Any, unit: Any, *, is_new_trial: bool = False) -> None:
        previous_run = self._trials.run
        run = self._trials.begin_loop(state, is_new_trial=is_new_trial)
        if run is previous_run:
            return
        self._trials.check_rank(get_global_rank(), get_world_size())
        if self._restored_from is not None and get_global_rank() == 0:
            _inputs.use_checkpoint(run, self._restored_from)
        for name, module in unit.tracked_modules().items():
            with warn_on_error(f"The module {name}"):
                run.log_model(module, name="model" if name == "module" else name)
                if get_global_rank() == 0:  # the rank that records checkpoints
                    _inputs.use_base_models(run, module)

    def _use_restored(self, savers: list[Any], unit: Any) -> None:
        """Record the restored checkpoint, which is found by the progress that its name gives."""
        if get_global_rank() != 0:
            return
        epoch = unit.train_progress.num_epochs_completed
        step = unit.train_progress.num_steps_completed
        name = re.compile(rf"epoch_{epoch}_(train_)?step_{step}(_.*)?")
        folders = {path for saver in savers for path in Path(saver.dirpath).glob("epoch_*")}
        matches = [path for path in folders if name.fullmatch(path.name)]
        if len(matches) > 1 and hasattr(unit, "eval_progress"):  # saved before and after eval
            evaluated = f"_eval_step_{unit.eval_progress.num_steps_completed}_"
            matches = [path for path in matches if evaluated in f"{path.name}_"]
        if len(matches) == 1:
            _inputs.use_checkpoint(self._trials.run, matches[0])
        else:
            warn_unsupported(
                f"The checkpoint that put this unit at step {step}",
                "Name it with ProvtrackCallback(restored_from=...).",
            )

    def _mark(self, name: str, unit: Any, context: str = "train") -> None:
        progress = getattr(unit, "train_progress", None)
        step = None if progress is None else progress.num_steps_completed
        self._trials.run.mark(name, step=step, context=context)

    def _end_step(self, unit: Any) -> None:
        if self._is_in_step:
            self._is_in_step, self._trained_to = False, unit.train_progress.num_steps_completed
            self._trials.run.mark("compute", step=self._trained_to - 1, context="train")

    def _save(
        self, saver: Any, save: Callable[..., bool], state: Any, unit: Any, **kwargs: Any
    ) -> bool:
        """Wrap a saver's own method, to record a checkpoint before the saver deletes older ones."""
        with warn_on_error("A phase"):
            self._end_step(unit)  # if the saver comes first among the callbacks
        is_saved = save(state, unit, **kwargs)
        with warn_on_error("A checkpoint"):
            if is_saved and get_global_rank() == 0:
                step = unit.train_progress.num_steps_completed
                writing = getattr(saver, "_prev_snapshot", None)
                self._saves.append(_Save(kwargs["checkpoint_path"], step, writing))
                self._log_finished_saves()
            self._mark("checkpoint", unit)
        return is_saved

    def _log_finished_saves(self) -> bool:
        finished = [save for save in self._saves if save.writing is None or save.writing.done()]
        for save in finished:
            self._saves.remove(save)
            with warn_on_error("A checkpoint"):
                _wait_for(save.writing)  # raises if it failed
                run = self._trials.run
                run.log_artifact(
                    save.path, kind="checkpoint", step=save.step, copy=self._copy, keep=self._keep
                )
        return bool(finished)


def _wait_for(writing: Any) -> None:
    if hasattr(writing, "result"):
        writing.result()
    elif writing is not None:
        writing.wait()
