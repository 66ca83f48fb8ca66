"""Hugging Face: `Trainer(callbacks=[ProvtrackCallback("tuning")])`.

The callback records what the Trainer logs and what `predict` scores, under their own names; the
arguments, the model, its config and that of its PEFT adapters; the data and its raw files, also of
each `metric_key_prefix` and each key of `eval_dataset`; `resume_from_checkpoint`, and the best
checkpoint if that is loaded at the end; each checkpoint and `save_model`; and the phases of a step.
`run_name` names a run that it starts, unless you give `name=`.

- The Trainer averages its metrics over ranks before it logs them, so every rank has the same loss.
- Forward and backward are one phase. By default the Trainer counts tokens across ranks as it loads
  a batch, which can hide a slow loader from `stragglers`; `average_tokens_across_devices=False`
  shows it.
- `model.save_pretrained` is not seen. Call `provtrack.log_artifact(folder)` after it.
- With `add_callback`, an exception that you catch from the first `train` does not mark the run as
  failed.
"""

import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

import provtrack
from provtrack.integrations import _inputs
from provtrack.integrations._adapter import hooks_warn_on_error, log_each, warn_on_error
from provtrack.integrations._callers import caller_frames, callers_local, wrap
from provtrack.integrations._trials import Trials

__all__ = ["ProvtrackCallback"]

_RNG_STATE_FILE = re.compile(r"rng_state_(\d+)\.pth")
_USUAL_PREFIX = re.compile(r"^(eval|test|predict)(_|$)")


@hooks_warn_on_error
class ProvtrackCallback(TrainerCallback):
    """Records a Trainer's work, on every rank, in the active run or else in one that it starts.

    Args:
        experiment: The experiment of a run that it starts.
        copy_checkpoints: The `copy` of `log_artifact`. False keeps only paths and digests.
        keep_checkpoints: The `keep` of `log_artifact`: how many the store keeps, or `"on-disk"`.
        **options: Any other keywords of `start_run`.
    """

    _keep: int | Literal["on-disk"] | None = None  # one from an older checkpoint has none

    def __init__(
        self,
        experiment: str = "default",
        *,
        copy_checkpoints: bool | None = None,
        keep_checkpoints: int | Literal["on-disk"] | None = None,
        **options: Any,
    ) -> None:
        self._trials = Trials(experiment, options)
        self._copy, self._keep = copy_checkpoints, keep_checkpoints
        self._loaders = _inputs.DatasetRecorder()
        self._has_trained = self._has_new_trainer = False

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Start to follow a new Trainer, whose work will be a new trial."""
        self._has_new_trainer = self._has_trained
        self._name_run(args)
        self._wrap_trainer(_calling_trainer())

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Find or start the run, and record what the training starts from."""
        trainer = _calling_trainer()
        self._wrap_trainer(trainer)  # `add_callback` comes too late for `on_init_end`
        # Training that neither resumes nor retries with a smaller batch is another trial.
        is_retry = self._trials.is_working and args.auto_find_batch_size
        starts_over = self._has_trained and state.global_step == 0 and not is_retry
        run = self._begin(trainer, args, kwargs["model"], starts_over=starts_over)
        self._has_trained = True
        if state.trial_params:
            run.log_params({"trial": state.trial_params})
        checkpoint = callers_local("resume_from_checkpoint", "transformers")
        if checkpoint:
            if args.should_save:
                _inputs.use_checkpoint(run, checkpoint)
            _inputs.rewind_to_checkpoint(run, state.global_step)
        self._loaders.log(run, kwargs["train_dataloader"], "train")
        if args.metric_for_best_model:
            name = "eval_" + args.metric_for_best_model.removeprefix("eval_")
            best: Any = "max" if args.greater_is_better else "min"
            run.define_metric(name, best=best, context="validation")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Record the best checkpoint as an input, if it was loaded. The run stays open."""
        if args.load_best_model_at_end and state.best_model_checkpoint and args.should_save:
            _inputs.use_checkpoint(self._trials.run, state.best_model_checkpoint)
        self._trials.finish_loop(_calling_trainer())

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Record what the Trainer logs."""
        self._log(args, state, kwargs["logs"], kwargs)

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        """Record the scores of `predict`."""
        self._log(args, state, metrics, kwargs)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Record a checkpoint."""
        trainer, run, step = _calling_trainer(), self._trials.open(), state.global_step
        is_search = state.is_hyper_param_search
        root = trainer._get_output_dir(trainer._trial) if is_search else args.output_dir
        folder = Path(root, f"{PREFIX_CHECKPOINT_DIR}-{step}")
        log_checkpoint(run, args, folder, step, self._copy, self._keep)
        self._mark("checkpoint", step)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """End the phase `log_and_save`."""
        self._mark("log_and_save", state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """End the phase `data`."""
        self._mark("data", state.global_step + 1)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """End the phase `forward_backward`."""
        self._mark("forward_backward", state.global_step + 1)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """End the phase `optimizer`."""
        self._mark("optimizer", state.global_step)

    def _mark(self, name: str, step: int, context: str = "train") -> None:
        self._trials.run.mark(name, step=step, context=context)

    def _log(self, args: Any, state: Any, logs: Mapping[str, Any], kwargs: Any) -> None:
        run, context = self._trials.run, _context(logs)
        if not self._trials.is_working:
            run = self._begin(self, args, kwargs["model"])
            self._trials.finish_loop(self)
        if context != "train":
            loader = kwargs["eval_dataloader"]
            dataset_name = _USUAL_PREFIX.sub("", _metric_prefix(logs))
            self._loaders.log(run, {dataset_name: loader} if dataset_name else loader, context)
        self._mark("log" if context == "train" else context, state.global_step, context)
        log_values(run, logs, state.global_step)

    def _begin(
        self, trainer: object, args: Any, model: Any, *, starts_over: bool = False
    ) -> provtrack.Run:
        previous_run = self._trials.run
        is_new_trial = starts_over or self._has_new_trainer
        if is_new_trial:
            self._has_trained = self._has_new_trainer = False
        self._name_run(args)
        run = self._trials.begin_loop(trainer, is_new_trial=is_new_trial)
        if run is not previous_run or is_new_trial:
            self._log_setup(run, args, model)
        return run

    def _name_run(self, args: Any) -> None:
        # Before transformers 5, a run_name that is not given is the output_dir.
        self._trials.default_name = None if args.run_name == args.output_dir else args.run_name

    def _log_setup(self, run: provtrack.Run, args: Any, model: Any) -> None:
        self._trials.check_rank(args.process_index, args.world_size)
        if args.should_save:  # a checkpoint derives from the inputs of the rank that saves it
            _inputs.use_base_models(run, model)
        with warn_on_error("The model and its settings"):
            log_settings(run, args, model)
            run.log_model(model)

    def _wrap_trainer(self, trainer: Trainer) -> None:
        """Wrap two methods, since a callback hears neither of an exception nor of `save_model`."""
        wrap(trainer, "train", functools.partial(self._train, trainer))
        wrap(trainer, "save_model", functools.partial(self._save_model, trainer))

    def _train(self, trainer: Trainer, train: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return train(*args, **kwargs)
        except BaseException:
            self._trials.fail_loop(trainer)
            raise

    def _save_model(
        self, trainer: Any, save: Callable[..., None], *args: Any, **kwargs: Any
    ) -> None:
        save(*args, **kwargs)
        if kwargs.get("_internal_call") or self not in trainer.callback_handler.callbacks:
            return
        with warn_on_error("save_model"):
            run, step = self._trials.open(), trainer.state.global_step
            if not trainer.args.should_save or _saves_no_model(trainer):
                return
            output_dir = args[0] if args else kwargs.get("output_dir")
            folder = Path(output_dir or trainer.args.output_dir).absolute()
            checkpoints = set(folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*"))
            options = {"kind": "model", "step": step, "copy": self._copy, "keep": self._keep}
            if not checkpoints:
                run.log_artifact(folder, **options)
                return
            for path in sorted(set(folder.iterdir()) - checkpoints):
                run.log_artifact(path, name=folder.name, shard=True, **options)


def log_settings(run: provtrack.Run, args: Any, model: Any) -> None:
    """Record the `TrainingArguments` and the model's config as params."""
    run.log_params({name: value for name, value in args.to_dict().items() if name != "local_rank"})
    if hasattr(getattr(model, "config", None), "to_diff_dict"):
        run.log_params({"model": model.config.to_diff_dict()})


def log_values(run: provtrack.Run, logs: Mapping[str, Any], step: int) -> None:
    """Record one row of the Trainer's log, in the context that its names show."""
    log_each(run, logs, step, context=_context(logs))


def log_checkpoint(
    run: provtrack.Run,
    args: Any,
    folder: str | Path,
    step: int,
    copy: bool | None,
    keep: int | Literal["on-disk"] | None = None,
) -> None:
    """Record a checkpoint. No barrier follows a save, so each rank records only its files."""
    options: dict[str, Any] = {"kind": "checkpoint", "step": step, "copy": copy, "keep": keep}
    if args.world_size == 1:
        run.log_artifact(folder, **options)
        return
    for path in sorted(Path(folder).glob("*")):
        if _is_written_by_this_rank(path, args):
            run.log_artifact(path, name=Path(folder).name, shard=True, **options)


def _saves_no_model(trainer: Any) -> bool:
    """Return whether `save_model` writes nothing, as under FSDP with a sharded state dict."""
    if not trainer.is_fsdp_enabled:
        return False
    return "FULL_STATE_DICT" not in str(trainer.accelerator.state.fsdp_plugin.state_dict_type)


def _is_written_by_this_rank(path: Path, args: Any) -> bool:
    rng_state = _RNG_STATE_FILE.fullmatch(path.name)
    if rng_state:
        return int(rng_state[1]) == int(args.process_index)
    return bool(args.should_save)


def _calling_trainer() -> Trainer:
    owners = (frame.f_locals.get("self") for frame in caller_frames())
    return next(owner for owner in owners if isinstance(owner, Trainer))


def _metric_prefix(logs: Mapping[str, Any]) -> str:
    """Return the `metric_key_prefix`, which every evaluation shows in its `<prefix>_runtime`."""
    runtime = next((name for name in logs if name.endswith("_runtime")), "train_runtime")
    return runtime.removesuffix("_runtime")


def _context(logs: Mapping[str, Any]) -> str:
    prefix = _metric_prefix(logs)
    if prefix == "train":
        return "validation" if any(name.startswith("eval_") for name in logs) else "train"
    return "test" if prefix.startswith(("test", "predict")) else "validation"
