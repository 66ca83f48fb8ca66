"""Lightning: `Trainer(logger=ProvtrackLogger("digits"))`, in `lightning` or `pytorch_lightning`.

The logger records `self.log` from every rank, with the stage as context; the hyperparameters, and
the main settings of the Trainer and the optimiser; the model, the loaders' data and `ckpt_path`;
each `save_checkpoint`, an asynchronous one when it is whole; the best value of what is monitored;
and the phases of a step. `self.logger.experiment` is the `Run`. It also has `add_histogram`,
`add_image` and the other calls of a `SummaryWriter`, as that of Lightning's default logger does.

- `load_from_checkpoint` is not seen. Call `self.logger.experiment.use_artifact(path)` in a hook.
- When Lightning starts the ranks itself, a run that is opened before `fit` (by `start_run`,
  `log_metrics` or `.experiment`) cannot hold them as ranks, and warns. `log_hyperparams` is safe:
  it waits.
- Under `ddp_spawn`, `fit` and `test` are two attempts of one run, and a `save_checkpoint` after
  them is not recorded.
- With Fabric, only metrics and hyperparameters are recorded.
"""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Literal

import torch

import provtrack
from provtrack.integrations import _inputs
from provtrack.integrations._adapter import log_each, warn_on_error, warns_on_error
from provtrack.integrations._callers import callers_local, wrap
from provtrack.integrations._early_params import ParamsBetweenFits
from provtrack.integrations._trials import Trials, is_in_users_run
from provtrack.integrations.tensorboard._experiment import add_writer
from provtrack.integrations.tensorboard._sink import make_folder

# Lightning has two import names. Prefer the one that the script has imported.
if TYPE_CHECKING or (
    "lightning" in sys.modules
    or ("pytorch_lightning" not in sys.modules and importlib.util.find_spec("lightning"))
):
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger
else:
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger

__all__ = ["ProvtrackLogger"]

_CONTEXTS = {"train": "train", "validate": "validation", "test": "test", "predict": "predict"}
_SETTINGS = ("max_epochs", "max_steps", "precision", "accumulate_grad_batches", "gradient_clip_val")


class ProvtrackLogger(Logger):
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
        super().__init__()
        self._trials = Trials(experiment, options)
        self._copy, self._keep = copy_checkpoints, keep_checkpoints
        self._trainer: Any = None  # while one of its loops runs
        self._root = os.getcwd()
        self._fitted = ""  # the stamp of the Trainer that fitted last; another one is a new trial
        self._early_params: list[object] = []  # hyperparameters that came before the run
        self._best: dict[str, Any] = {}  # "min" or "max", for each monitored metric yet to come
        self._loaders = _inputs.DatasetRecorder()
        self._saving: Future[None] | None = None  # records the last asynchronous checkpoint
        self._shared = _SharedTrial()

    @functools.cached_property
    def _between_fits(self) -> ParamsBetweenFits:
        """It is made late, since a logger out of an older checkpoint has none."""
        return ParamsBetweenFits()

    @property
    def name(self) -> str:
        """The folder between `save_dir` and `version`, in Lightning's default checkpoint path."""
        return "lightning_logs"

    @property
    def save_dir(self) -> str:
        """The Trainer's `default_root_dir`, or the working directory until a Trainer runs."""
        return self._root

    @property
    def version(self) -> str | None:
        """The run's id, once it has started."""
        return self._trials.run.id or self._shared.get()[1] or None

    @property
    def log_dir(self) -> str:
        """The run's folder under `save_dir`, where a module may save files. Asking makes it."""
        make_folder(self._folder())
        return self._folder()

    @property
    def experiment(self) -> provtrack.Run:
        """The `Run`. Under DDP, first ask for it in a hook: before that, the ranks do not exist."""
        run = self._open_run()
        add_writer(run, self._folder(), self._context)
        return run

    def _folder(self) -> str:
        return os.path.join(self.save_dir, self.name, self.version or "version_None")

    def _context(self) -> str | None:
        return _CONTEXTS.get(self._trainer.state.stage) if self._trainer else None

    def _open_run(self) -> provtrack.Run:
        # Lightning asks for `experiment` on every rank, once they have met and before any hook.
        if self._trainer is None:
            with warn_on_error("The Trainer"):
                if not self._trials.run.id:
                    self._fitted, run_id = self._shared.get()
                    self._trials.run_id = run_id or None
                trainer = callers_local("trainer", "lightning", "pytorch_lightning")
                if self in getattr(trainer, "loggers", ()) and trainer.state.status == "running":
                    self._begin(trainer)
        run = self._trials.open()
        # Those that came after a fit wait for the next loop, which may be another trial's.
        while self._early_params and (self._trainer or not self._fitted):
            with warn_on_error("log_hyperparams"):
                run.log_params(self._early_params.pop(0))
        return run

    @warns_on_error
    def log_hyperparams(self, params: Any, metrics: Any = None, *args: Any, **kwargs: Any) -> None:
        """Record params. Those that prepare a fit wait for the run that the Trainer starts."""
        has_fitted = bool(self._fitted or self._shared.get()[0])
        if self._trainer:
            self._open_run().log_params(params)
        elif has_fitted and self._between_fits.prepares_a_fit() and not is_in_users_run():
            self._early_params.append(params)
        elif has_fitted:
            self._open_run().log_params(params)
            if not is_in_users_run():
                self._between_fits.note_after_fit(params, self._trials.run)
        else:
            self._between_fits.note_before_first_fit(params)
            if self.version or is_in_users_run():
                self._open_run().log_params(params)
            else:
                self._early_params.append(params)
        if isinstance(metrics, Mapping):  # as TensorBoardLogger takes them
            self.log_metrics(metrics, kwargs.get("step"))

    @warns_on_error
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Record metrics, with the Trainer's stage as their context."""
        run, context = self._open_run(), self._context()
        for name in self._best.keys() & metrics.keys():
            run.define_metric(name, best=self._best.pop(name), context=context)
        log_each(run, metrics, step, context=context)

    @warns_on_error
    def finalize(self, status: str) -> None:
        """End the run if the loop failed. Otherwise it stays open, since a `test` may follow."""
        trainer = self._trainer
        if trainer is None:
            if status != "failed" and (self._early_params or self._trials.run.id):
                self._open_run().flush()
            return
        if status == "finished":  # Slurm is about to requeue the job, which goes on until then
            self._trials.run.flush()
            return
        if self._saving is not None:
            wait([self._saving])
        self._trainer = self._saving = None
        trainer.callbacks = [hook for hook in trainer.callbacks if not isinstance(hook, _Hooks)]
        self._shared.set(self._fitted, self._trials.run_id or "")
        if status == "failed":
            is_terminated = type(sys.exception()).__name__ == "SIGTERMException"
            self._trials.fail_loop(trainer, "interrupted" if is_terminated else None)
        else:
            self._trials.finish_loop(trainer)

    def _begin(self, trainer: Any) -> None:
        is_new_trial = False
        if trainer.state.fn == "fit":
            stamp = vars(trainer).setdefault("_provtrack_stamp", os.urandom(8).hex())
            is_new_trial = self._fitted not in ("", stamp)
            self._fitted = stamp
        if is_new_trial:
            self._early_params.insert(0, self._between_fits.begin_trial())
        self._trials.begin_loop(trainer, is_new_trial=is_new_trial)
        self._trials.check_rank(trainer.global_rank, trainer.world_size)
        self._trainer, self._root = trainer, trainer.default_root_dir
        monitors = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
        self._best = {c.monitor: c.mode for c in monitors if getattr(c, "monitor", None)}
        run = self._trials.run
        trainer.callbacks = [_First(run, self._loaders), *trainer.callbacks, _Last(run)]
        wrap(trainer, "save_checkpoint", functools.partial(self._save, trainer))

    def _save(
        self, trainer: Any, save: Callable[..., None], filepath: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Wrap `Trainer.save_checkpoint`. That ends in a barrier, so every shard is there."""
        save(filepath, *args, **kwargs)
        with warn_on_error("A checkpoint"):
            is_from_tuner = os.path.basename(filepath).startswith((".lr_find", ".scale_batch"))
            if is_from_tuner or not trainer.is_global_zero or self not in trainer.loggers:
                return
            record = functools.partial(
                self._log_checkpoint, self._open_run(), filepath, trainer.global_step
            )
            # AsyncCheckpointIO writes on one thread, in order, so this comes after the write.
            checkpoint_io = getattr(trainer.strategy, "_checkpoint_io", None)
            writer = getattr(checkpoint_io, "_executor", None)
            if writer is None:
                record()
            else:
                self._saving = writer.submit(record)

    def _log_checkpoint(self, run: provtrack.Run, path: Any, step: int) -> None:
        with warn_on_error("A checkpoint"):
            # Lightning has counted the step by the time that it saves, but not when it logs.
            options: dict[str, Any] = {"copy": self._copy, "keep": self._keep}
            metadata = {"metrics_step": step - 1}
            run.log_artifact(path, kind="checkpoint", step=step, metadata=metadata, **options)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_trainer": None, "_saving": None}
        state.pop("_between_fits", None)  # a checkpoint has no use for it
        return state


class _SharedTrial:
    """Shared memory that carries a trial's stamp and run id out of `ddp_spawn` and `ddp_fork`."""

    def __init__(self) -> None:
        self._bytes = torch.zeros(256, dtype=torch.uint8, device="cpu")
        with contextlib.suppress(RuntimeError):  # without it, those strategies fail anyway
            self._bytes.share_memory_()  # type: ignore[no-untyped-call]

    def get(self) -> tuple[str, str]:
        stamp, _, run_id = bytes(self._bytes.tolist()).rstrip(b"\0").decode().partition(" ")
        return stamp, run_id

    def set(self, stamp: str, run_id: str) -> None:
        padded = f"{stamp} {run_id}".encode().ljust(len(self._bytes), b"\0")
        self._bytes.copy_(self._bytes.new_tensor(list(padded)))


class _Hooks(Callback):
    """A callback that is added to the Trainer for one loop, since a logger has no hooks."""

    _step = 0  # the step of the current batch

    def __init__(self, run: provtrack.Run) -> None:
        self._run = run

    @warns_on_error
    def _mark(self, name: str, step: int, context: str | None = "train") -> None:
        self._run.mark(name, step=step, context=context)


class _First(_Hooks):
    """Runs before the other callbacks, so that their time does not count as training."""

    def __init__(self, run: provtrack.Run, loaders: _inputs.DatasetRecorder) -> None:
        super().__init__(run)
        self._loaders = loaders
        self._has_started = False

    @warns_on_error
    def _log_inputs(self, trainer: Any, model: Any) -> None:
        if self._has_started:
            return
        self._has_started = True
        if trainer.is_global_zero:  # the rank that records checkpoints
            _inputs.use_base_models(self._run, model)
            if trainer.ckpt_path:
                _inputs.use_checkpoint(self._run, trainer.ckpt_path)
        self._run.log_model(model)

    @warns_on_error
    def on_train_start(self, trainer: Any, model: Any) -> None:
        self._log_inputs(trainer, model)
        if trainer.ckpt_path:
            _inputs.rewind_to_checkpoint(self._run, trainer.global_step)
        self._loaders.log(self._run, trainer.train_dataloader, "train")
        settings = {name: getattr(trainer, name) for name in _SETTINGS}
        settings["strategy"] = type(trainer.strategy).__name__
        self._run.log_params({"trainer": settings})
        self._run.log_params({"trainer": _inputs.optimizer_params(trainer.optimizers)})

    @warns_on_error
    def on_validation_start(self, trainer: Any, model: Any) -> None:
        self._start_evaluation(trainer, model, trainer.val_dataloaders, "validation")

    @warns_on_error
    def on_test_start(self, trainer: Any, model: Any) -> None:
        self._start_evaluation(trainer, model, trainer.test_dataloaders, "test")

    @warns_on_error
    def on_predict_start(self, trainer: Any, model: Any) -> None:
        self._start_evaluation(trainer, model, trainer.predict_dataloaders, "predict")

    def _start_evaluation(self, trainer: Any, model: Any, loaders: object, context: str) -> None:
        self._log_inputs(trainer, model)
        self._loaders.log(self._run, loaders, context)
        self._mark("setup", trainer.global_step, context)

    def on_train_batch_start(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        self._step = trainer.global_step
        self._mark("data", self._step)

    def on_before_backward(self, *args: Any, **kwargs: Any) -> None:
        self._mark("forward", self._step)

    def on_after_backward(self, *args: Any, **kwargs: Any) -> None:
        self._mark("backward", self._step)

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if trainer.global_step != self._step:
            self._mark("optimizer", self._step)


class _Last(_Hooks):
    """Runs after the other callbacks, so that their time does not count as loading data."""

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        self._mark("log_and_save", trainer.global_step)

    def on_train_batch_start(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._mark("log", self._step)

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        self._mark("validation", trainer.global_step, "validation")

    def on_test_end(self, trainer: Any, model: Any) -> None:
        self._mark("test", trainer.global_step, "test")


_Shared = _SharedTrial  # as saved checkpoints name it
