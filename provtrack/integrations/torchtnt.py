"""TorchTNT: `fit(..., callbacks=[ProvtrackCallback()])`, and a `MetricLogger`."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torchtnt.framework.auto_unit import AutoUnit
from torchtnt.framework.callback import Callback
from torchtnt.framework.callbacks.base_checkpointer import BaseCheckpointer
from torchtnt.utils.distributed import get_global_rank, get_world_size

from provtrack.integrations import _inputs
from provtrack.integrations._adapter import log_each, unsupported, warn_on_error, warns_on_error
from provtrack.integrations._arrays import scalar
from provtrack.integrations._callers import callers_local, wrap
from provtrack.integrations._trials import Trials

__all__ = ["ProvtrackCallback", "ProvtrackLogger"]

_LIMITS = ("max_epochs", "max_steps", "max_steps_per_epoch")
_SETTINGS = ("gradient_accumulation_steps", "clip_grad_norm", "clip_grad_value", "step_lr_interval")


class ProvtrackLogger:
    """A `MetricLogger` for every rank. It logs to the active run, such as the callback's.

    With no run active, its first value starts one, with these arguments of `start_run`.
    """

    def __init__(self, experiment: str = "default", **options: Any) -> None:
        self._trials = Trials(experiment, options)

    @warns_on_error
    def log(self, name: str, data: Any, step: int) -> None:
        self.log_dict({name: data}, step)

    @warns_on_error
    def log_dict(self, payload: Mapping[str, Any], step: int) -> None:
        scalars = {name: scalar(data) for name, data in payload.items()}
        log_each(self._trials.open(joins=True), scalars, step)

    @warns_on_error
    def close(self) -> None:
        """Ends the run, unless the user or a callback has it."""
        self._trials.close()


class _Save(NamedTuple):
    path: str
    step: int
    writing: Any  # the future of an asynchronous save, else None


class ProvtrackCallback(Callback):  # type: ignore[misc]
    """Records phases, settings, models, data and the checkpoints of TorchTNT's savers.

    Args:
        experiment: As for `start_run`.
        restored_from: The checkpoint that the unit was restored from. Needed unless it is in the
            directory of a saver among the callbacks.
        copy_checkpoints: The `copy` of `log_artifact`. False keeps only paths and digests.
        options: Any other arguments of `start_run`.
    """

    def __init__(
        self,
        experiment: str = "default",
        *,
        restored_from: str | os.PathLike[str] | None = None,
        copy_checkpoints: bool | None = None,
        **options: Any,
    ) -> None:
        self._trials = Trials(experiment, options)
        self._restored_from = restored_from
        self._copy = copy_checkpoints
        self._loaders = _inputs.Loaders()
        self._saves: list[_Save] = []
        self._trained_to: int | None = None  # the steps that were seen to be completed
        self._is_in_step = False

    @warns_on_error
    def on_train_start(self, state: Any, unit: Any) -> None:
        step = unit.train_progress.num_steps_completed
        self._begin(state, unit, is_new_trial=self._trained_to is not None and step == 0)
        run = self._trials.run
        callbacks = callers_local("callbacks", "torchtnt") or ()
        savers = [each for each in callbacks if isinstance(each, BaseCheckpointer)]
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
            settings["precision"] = unit.precision and str(unit.precision)
        run.log_params({"unit": settings})
        tracked = unit.tracked_optimizers().values()
        optimizers = [getattr(each, "optimizer", each) for each in tracked]  # FSDP's are wrapped
        run.log_params({"unit": _inputs.optimizer_params(optimizers)})
        self._mark("setup", unit)

    @warns_on_error
    def on_train_epoch_start(self, state: Any, unit: Any) -> None:
        self._mark("log_and_save", unit)

    @warns_on_error
    def on_train_step_start(self, state: Any, unit: Any) -> None:
        self._mark("data", unit)
        self._is_in_step = True

    @warns_on_error
    def on_train_step_end(self, state: Any, unit: Any) -> None:
        self._end_step(unit)
        output = state.train_state.step_output
        if isinstance(unit, AutoUnit) and isinstance(output, tuple) and torch.is_tensor(output[0]):
            # An AutoUnit has divided its loss by the number of batches that it accumulates.
            loss = output[0].detach() * unit.gradient_accumulation_steps
            step = unit.train_progress.num_steps_completed - 1
            self._trials.run.log({"step_loss": loss}, step, context="train")
        if self._saves and self._log_finished_saves():
            self._mark("checkpoint", unit)

    @warns_on_error
    def on_train_end(self, state: Any, unit: Any) -> None:
        for save in self._saves:
            with warn_on_error("A checkpoint"):
                _wait_for(save.writing)
        self._log_finished_saves()
        self._trials.rest(state)

    @warns_on_error
    def on_eval_start(self, state: Any, unit: Any) -> None:
        if state.train_state is None:
            self._begin(state, unit)
        self._loaders.log(self._trials.run, state.eval_state.dataloader, "validation")
        self._mark("setup", unit, "validation")

    @warns_on_error
    def on_eval_end(self, state: Any, unit: Any) -> None:
        self._mark("validation", unit, "validation")
        if state.train_state is None:
            self._trials.rest(state)

    @warns_on_error
    def on_predict_start(self, state: Any, unit: Any) -> None:
        self._begin(state, unit)
        self._loaders.log(self._trials.run, state.predict_state.dataloader, "predict")
        self._mark("setup", unit, "predict")

    @warns_on_error
    def on_predict_end(self, state: Any, unit: Any) -> None:
        self._mark("predict", unit, "predict")
        self._trials.rest(state)

    @warns_on_error
    def on_exception(self, state: Any, unit: Any, exc: BaseException) -> None:
        self._log_finished_saves()
        self._trials.fail(state)

    def _begin(self, state: Any, unit: Any, *, is_new_trial: bool = False) -> None:
        before = self._trials.run
        if (run := self._trials.begin(state, is_new_trial=is_new_trial)) is before:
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
        """A restore has no hook. But a checkpoint is named for the progress that it holds."""
        if get_global_rank() != 0:
            return
        epoch, step = (
            unit.train_progress.num_epochs_completed,
            unit.train_progress.num_steps_completed,
        )
        name = re.compile(rf"epoch_{epoch}_(train_)?step_{step}(_.*)?")
        folders = {path for saver in savers for path in Path(saver.dirpath).glob("epoch_*")}
        found = [path for path in folders if name.fullmatch(path.name)]
        if len(found) > 1 and hasattr(unit, "eval_progress"):  # from before and after evaluating
            evaluated = f"_eval_step_{unit.eval_progress.num_steps_completed}_"
            found = [path for path in found if evaluated in f"{path.name}_"]
        if len(found) == 1:
            _inputs.use_checkpoint(self._trials.run, found[0])
        else:
            unsupported(
                f"The checkpoint that put this unit at step {step}",
                "Name it with ProvtrackCallback(restored_from=...).",
            )

    def _mark(self, name: str, unit: Any, context: str = "train") -> None:
        progress = getattr(unit, "train_progress", None)
        self._trials.run.mark(name, step=progress and progress.num_steps_completed, context=context)

    def _end_step(self, unit: Any) -> None:
        if self._is_in_step:
            self._is_in_step, self._trained_to = False, unit.train_progress.num_steps_completed
            self._trials.run.mark("compute", step=self._trained_to - 1, context="train")

    def _save(
        self, saver: Any, save: Callable[..., bool], state: Any, unit: Any, **kwargs: Any
    ) -> bool:
        """Around a saver's own method, so before it deletes an older checkpoint."""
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
                run.log_artifact(save.path, kind="checkpoint", step=save.step, copy=self._copy)
        return bool(finished)


def _wait_for(writing: Any) -> None:
    if writing is not None:
        (writing.result if hasattr(writing, "result") else writing.wait)()
