"""Hugging Face: `Trainer(callbacks=[ProvtrackCallback()])`."""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

import provtrack
from provtrack.integrations import _inputs
from provtrack.integrations._adapter import log_each, warn_on_error, warns_on_error
from provtrack.integrations._callers import callers, callers_local, wrap
from provtrack.integrations._trials import Trials

__all__ = ["ProvtrackCallback"]

_A_RANKS_OWN = re.compile(r"rng_state_(\d+)\.pth")
_USUAL_PREFIX = re.compile(r"^(eval|test|predict)(_|$)")


class ProvtrackCallback(TrainerCallback):
    """Records a Trainer's work, on every rank, in the active run or else in one that it starts.

    Args:
        experiment: As for `start_run`.
        copy_checkpoints: The `copy` of `log_artifact`. False keeps only paths and digests.
        options: Any other arguments of `start_run`.
    """

    def __init__(
        self, experiment: str = "default", *, copy_checkpoints: bool | None = None, **options: Any
    ) -> None:
        self._trials = Trials(experiment, options)
        self._copy = copy_checkpoints
        self._loaders = _inputs.Loaders()
        self._has_trained = self._has_new_trainer = False

    @warns_on_error
    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._has_new_trainer = self._has_trained
        self._name_run(args)
        self._follow(_trainer())

    @warns_on_error
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._follow(trainer := _trainer())  # for a callback that was added later
        # Training that neither resumes nor retries with a smaller batch is another trial.
        is_retry = self._trials.is_working and args.auto_find_batch_size
        starts_over = self._has_trained and state.global_step == 0 and not is_retry
        run = self._begin(trainer, args, kwargs["model"], starts_over=starts_over)
        self._has_trained = True
        if state.trial_params:
            run.log_params({"trial": state.trial_params})
        if checkpoint := callers_local("resume_from_checkpoint", "transformers"):
            if args.should_save:
                _inputs.use_checkpoint(run, checkpoint)
            _inputs.rewind_to_checkpoint(run, state.global_step)
        self._loaders.log(run, kwargs["train_dataloader"], "train")
        if name := args.metric_for_best_model:
            name = name if name.startswith("eval_") else f"eval_{name}"
            best: Any = "max" if args.greater_is_better else "min"
            run.define_metric(name, best=best, context="validation")

    @warns_on_error
    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if args.load_best_model_at_end and state.best_model_checkpoint and args.should_save:
            _inputs.use_checkpoint(self._trials.run, state.best_model_checkpoint)
        self._trials.rest(_trainer())

    @warns_on_error
    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._log(args, state, kwargs["logs"], kwargs)

    @warns_on_error
    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self._log(args, state, metrics, kwargs)

    @warns_on_error
    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """No barrier follows a save, so each rank records the file that only it knows is whole."""
        trainer, run, step = _trainer(), self._trials.open(), state.global_step
        is_search = state.is_hyper_param_search
        root = trainer._get_output_dir(trainer._trial) if is_search else args.output_dir
        folder = Path(root, f"{PREFIX_CHECKPOINT_DIR}-{step}")
        if args.world_size == 1:
            run.log_artifact(folder, kind="checkpoint", step=step, copy=self._copy)
        else:
            for path in sorted(folder.glob("*")):
                own = _A_RANKS_OWN.fullmatch(path.name)
                if int(own[1]) == args.process_index if own else args.should_save:
                    self._log_part(path, folder.name, "checkpoint", step)
        self._mark("checkpoint", step)

    @warns_on_error
    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._mark("log_and_save", state.global_step)

    @warns_on_error
    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._mark("data", state.global_step + 1)

    @warns_on_error
    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._mark("forward_backward", state.global_step + 1)

    @warns_on_error
    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._mark("optimizer", state.global_step)

    def _mark(self, name: str, step: int, context: str = "train") -> None:
        self._trials.run.mark(name, step=step, context=context)

    def _log(self, args: Any, state: Any, logs: Mapping[str, Any], kwargs: Any) -> None:
        run, context = self._trials.run, _context(logs)
        if not self._trials.is_working:
            run = self._begin(self, args, kwargs["model"])
            self._trials.rest(self)
        if context != "train":
            loader, own = kwargs["eval_dataloader"], _USUAL_PREFIX.sub("", _prefix(logs))
            self._loaders.log(run, {own: loader} if own else loader, context)
        self._mark("log" if context == "train" else context, state.global_step, context)
        log_each(run, logs, state.global_step, context=context)

    def _begin(
        self, driver: object, args: Any, model: Any, *, starts_over: bool = False
    ) -> provtrack.Run:
        before, is_new_trial = self._trials.run, starts_over or self._has_new_trainer
        if is_new_trial:
            self._has_trained = self._has_new_trainer = False
        self._name_run(args)
        run = self._trials.begin(driver, is_new_trial=is_new_trial)
        if run is not before or is_new_trial:
            self._describe(run, args, model)
        return run

    def _name_run(self, args: Any) -> None:
        # Before transformers 5, a run_name that is not given is the output_dir.
        self._trials.default_name = None if args.run_name == args.output_dir else args.run_name

    def _describe(self, run: provtrack.Run, args: Any, model: Any) -> None:
        self._trials.check_rank(args.process_index, args.world_size)
        if args.should_save:  # a save comes from the inputs of the rank that made it
            _inputs.use_base_models(run, model)
        with warn_on_error("The model and its settings"):
            run.log_params({k: v for k, v in args.to_dict().items() if k != "local_rank"})
            run.log_model(model)
            if hasattr(getattr(model, "config", None), "to_diff_dict"):
                run.log_params({"model": model.config.to_diff_dict()})

    def _follow(self, trainer: Trainer) -> None:
        """A callback is told neither of an exception nor of `save_model`."""
        wrap(trainer, "train", functools.partial(self._train, trainer))
        wrap(trainer, "save_model", functools.partial(self._save_model, trainer))

    def _train(self, trainer: Trainer, train: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return train(*args, **kwargs)
        except BaseException:
            self._trials.fail(trainer)
            raise

    def _save_model(
        self, trainer: Any, save: Callable[..., None], *args: Any, **kwargs: Any
    ) -> None:
        save(*args, **kwargs)
        if kwargs.get("_internal_call") or self not in trainer.callback_handler.callbacks:
            return
        with warn_on_error("save_model"):
            run, step = self._trials.open(), trainer.state.global_step
            if not trainer.args.should_save:
                return
            given = args[0] if args else kwargs.get("output_dir")
            folder = Path(given or trainer.args.output_dir).absolute()
            if not (checkpoints := set(folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*"))):
                run.log_artifact(folder, kind="model", step=step, copy=self._copy)
                return
            for path in sorted(set(folder.iterdir()) - checkpoints):
                self._log_part(path, folder.name, "model", step)

    def _log_part(self, path: Path, name: str, kind: str, step: int) -> None:
        self._trials.run.log_artifact(
            path, name=name, kind=kind, step=step, copy=self._copy, shard=True
        )


def _trainer() -> Trainer:
    owners = (frame.f_locals.get("self") for frame in callers())
    return next(owner for owner in owners if isinstance(owner, Trainer))


def _prefix(logs: Mapping[str, Any]) -> str:
    """An evaluation logs its `<metric_key_prefix>_runtime`, whatever that prefix is."""
    timed = next((name for name in logs if name.endswith("_runtime")), "train_runtime")
    return timed.removesuffix("_runtime")


def _context(logs: Mapping[str, Any]) -> str:
    if (prefix := _prefix(logs)) == "train":
        return "validation" if any(name.startswith("eval_") for name in logs) else "train"
    return "test" if prefix.startswith(("test", "predict")) else "validation"
