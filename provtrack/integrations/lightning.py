"""Lightning: `Trainer(logger=ProvtrackLogger())`, from `lightning` or `pytorch_lightning`."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any

import torch

import provtrack
from provtrack.integrations import _inputs
from provtrack.integrations._adapter import log_each, warn_on_error, warns_on_error
from provtrack.integrations._callers import callers_local, wrap
from provtrack.integrations._trials import Trials, is_in_users_run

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
        experiment: As for `start_run`.
        copy_checkpoints: The `copy` of `log_artifact`. False keeps only paths and digests.
        options: Any other arguments of `start_run`.
    """

    def __init__(
        self, experiment: str = "default", *, copy_checkpoints: bool | None = None, **options: Any
    ) -> None:
        super().__init__()
        self._trials = Trials(experiment, options)
        self._copy = copy_checkpoints
        self._trainer: Any = None  # while it works
        self._root = os.getcwd()
        self._fitted = ""  # the stamp on the Trainer whose trial this is
        self._early_params: list[object] = []
        self._best: dict[str, Any] = {}
        self._loaders = _inputs.Loaders()
        self._saving: Future[None] | None = None
        self._shared = _Shared()

    @property
    def name(self) -> str:
        """With `save_dir` and `version`, where Lightning puts checkpoints by default."""
        return "lightning_logs"

    @property
    def save_dir(self) -> str:
        return self._root

    @property
    def version(self) -> str | None:
        """The run's id, once it has started."""
        return self._trials.run.id or self._shared.get()[1] or None

    @property
    def experiment(self) -> provtrack.Run:
        """The Run. Under DDP, first ask for it in a hook: earlier, the ranks do not exist."""
        # Lightning asks for this on every rank, once they have met and before any hook.
        if self._trainer is None:
            with warn_on_error("The Trainer"):
                if not self._trials.run.id:
                    self._fitted, run_id = self._shared.get()
                    self._trials.run_id = run_id or None
                trainer = callers_local("trainer", "lightning", "pytorch_lightning")
                if self in getattr(trainer, "loggers", ()) and trainer.state.status == "running":
                    self._begin(trainer)
        run = self._trials.open()
        while self._early_params:
            with warn_on_error("log_hyperparams"):
                run.log_params(self._early_params.pop(0))
        return run

    @warns_on_error
    def log_hyperparams(self, params: Any, metrics: Any = None, *args: Any, **kwargs: Any) -> None:
        if self.version or self._trainer or is_in_users_run():
            self.experiment.log_params(params)
        else:
            self._early_params.append(params)
        if isinstance(metrics, Mapping):  # as TensorBoardLogger takes them
            self.log_metrics(metrics, kwargs.get("step"))

    @warns_on_error
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        run = self.experiment
        context = _CONTEXTS.get(self._trainer.state.stage) if self._trainer else None
        for name in self._best.keys() & metrics.keys():
            run.define_metric(name, best=self._best.pop(name), context=context)
        log_each(run, metrics, step, context=context)

    @warns_on_error
    def finalize(self, status: str) -> None:
        """A run that went well stays open for `test`, until the next trial or the script's end."""
        if (trainer := self._trainer) is None:
            if status != "failed" and (self._early_params or self._trials.run.id):
                self.experiment.flush()
            return
        if status == "finished":  # Slurm is about to requeue the job, which goes on until then
            self._trials.run.flush()
            return
        if self._saving is not None:
            wait([self._saving])
        self._trainer = self._saving = None
        trainer.callbacks = [each for each in trainer.callbacks if not isinstance(each, _Hooks)]
        self._shared.set(self._fitted, self._trials.run_id or "")
        if status == "failed":
            is_terminated = type(sys.exception()).__name__ == "SIGTERMException"
            self._trials.fail(trainer, "interrupted" if is_terminated else None)
        else:
            self._trials.rest(trainer)

    def _begin(self, trainer: Any) -> None:
        is_new_trial = False
        if trainer.state.fn == "fit":
            stamp = vars(trainer).setdefault("_provtrack_stamp", os.urandom(8).hex())
            is_new_trial = self._fitted not in ("", stamp)
            self._fitted = stamp
        self._trials.begin(trainer, is_new_trial=is_new_trial)
        self._trials.check_rank(trainer.global_rank, trainer.world_size)
        self._trainer, self._root = trainer, trainer.default_root_dir
        monitors = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
        self._best = {c.monitor: c.mode for c in monitors if getattr(c, "monitor", None)}
        run = self._trials.run
        trainer.callbacks = [_First(run, self._loaders), *trainer.callbacks, _Last(run)]
        wrap(trainer, "save_checkpoint", functools.partial(self._save, trainer))

    def _save(
        self, trainer: Any, save: Callable[..., None], filepath: Any, *a: Any, **k: Any
    ) -> None:
        """Around `Trainer.save_checkpoint`, which ends in a barrier: so all shards are there."""
        save(filepath, *a, **k)
        with warn_on_error("A checkpoint"):
            is_the_tuners = os.path.basename(filepath).startswith((".lr_find", ".scale_batch"))
            if is_the_tuners or not trainer.is_global_zero or self not in trainer.loggers:
                return
            record = functools.partial(self._record, self.experiment, filepath, trainer.global_step)
            # AsyncCheckpointIO writes on one thread, in order, so this comes after the write.
            writer = getattr(getattr(trainer.strategy, "_checkpoint_io", None), "_executor", None)
            if writer is None:
                record()
            else:
                self._saving = writer.submit(record)

    def _record(self, run: provtrack.Run, path: Any, step: int) -> None:
        with warn_on_error("A checkpoint"):
            run.log_artifact(path, kind="checkpoint", step=step, copy=self._copy)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trainer": None, "_saving": None}


class _Shared:
    """Carries the trial out of the processes of `ddp_spawn` and `ddp_fork`, and into the next."""

    def __init__(self) -> None:
        self._bytes = torch.zeros(256, dtype=torch.uint8, device="cpu")
        with contextlib.suppress(RuntimeError):  # with no shared memory, they do not work either
            self._bytes.share_memory_()  # type: ignore[no-untyped-call]

    def get(self) -> tuple[str, str]:
        stamp, _, run_id = bytes(self._bytes.tolist()).rstrip(b"\0").decode().partition(" ")
        return stamp, run_id

    def set(self, stamp: str, run_id: str) -> None:
        padded = f"{stamp} {run_id}".encode().ljust(len(self._bytes), b"\0")
        self._bytes.copy_(self._bytes.new_tensor(list(padded)))


class _Hooks(Callback):
    """Added to the Trainer for one fit or test, since a logger is told too little."""

    def __init__(self, run: provtrack.Run) -> None:
        self._run = run

    @warns_on_error
    def _mark(self, name: str, step: int, context: str | None = "train") -> None:
        self._run.mark(name, step=step, context=context)


class _First(_Hooks):
    """Comes before the other callbacks, so that their time is not taken for training's."""

    def __init__(self, run: provtrack.Run, loaders: _inputs.Loaders) -> None:
        super().__init__(run)
        self._loaders = loaders
        self._has_started = False
        self._step = 0

    @warns_on_error
    def _start(self, trainer: Any, model: Any) -> None:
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
        self._start(trainer, model)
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
        self._start(trainer, model)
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
    """Comes after the other callbacks, so that their time is not taken for the loader's."""

    _step = 0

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
