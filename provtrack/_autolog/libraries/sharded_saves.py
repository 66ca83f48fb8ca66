"""Records a sharded checkpoint of Lightning or of the Trainer as one output, as their adapters do.

Each rank writes some of its files, which would otherwise be so many outputs of their own.
"""

import math
import os
from collections.abc import Callable
from typing import Any

from provtrack._autolog.libraries.adapters import call_quietly, load_adapter
from provtrack._autolog.patching import Capture, after_import, watch
from provtrack._autolog.trials.script_stack import find_frame

_LIGHTNING_TRAINERS = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
# A module, its function that saves, and that function's variable for the folder.
_SAVERS = (
    ("transformers.trainer", "_save_checkpoint", "output_dir"),
    *((module, "save_checkpoint", "filepath") for module in _LIGHTNING_TRAINERS),
)


def follow(distributed: Any, capture: Capture) -> None:
    folders: list[str] = []  # that of the save in progress

    def cover(folder: str, until_s: float | None) -> None:
        """Keep the files that are written in the folder until then from being recorded singly."""
        from provtrack._format.events import Artifact

        if capture.current is not None:
            event = Artifact(role="output", name="checkpoint", kind="checkpoint", path=folder)
            capture.current.writer.artifacts.note(event, at_s=until_s)

    def before_shards(*_: object, **__: object) -> None:
        for module, function, variable in _SAVERS:
            frame = find_frame(module, function)
            if frame is not None:
                folders[:] = [os.path.abspath(frame.f_locals[variable])]
                cover(folders[0], math.inf)

    def record(log: Callable[[Any, str, bool | None], None]) -> None:
        current = capture.current
        if folders and current is not None:
            folder = folders.pop()
            cover(folder, None)
            call_quietly(capture, log, current.run, folder, None if current.context.copy else False)

    def after_lightning(result: None, trainer: Any, *_: object, **__: object) -> None:
        def log(run: Any, folder: str, copy: bool | None) -> None:
            if trainer.is_global_zero and not _has_class(trainer.loggers, "ProvtrackLogger"):
                run.log_artifact(folder, kind="checkpoint", step=trainer.global_step, copy=copy)

        record(log)

    def after_trainer(result: None, trainer: Any, *_: object, **__: object) -> None:
        def log(run: Any, folder: str, copy: bool | None) -> None:
            if not _has_class(trainer.callback_handler.callbacks, "ProvtrackCallback"):
                step = trainer.state.global_step
                load_adapter("transformers").log_checkpoint(run, trainer.args, folder, step, copy)

        record(log)

    def before_model(trainer: Any, *_: object, **__: object) -> None:
        if trainer.is_fsdp_enabled:  # even beside whole weights, each rank has a file
            before_shards()

    def watch_trainer(module: Any) -> None:
        watch(module.Trainer, "save_model", before=before_model, affects=["outputs"])
        watch(module.Trainer, "_save_checkpoint", after=after_trainer, affects=["outputs"])

    def watch_lightning(module: Any) -> None:
        watch(module.Trainer, "save_checkpoint", after=after_lightning, affects=["outputs"])

    def watch_saver(module: Any) -> None:
        watch(module, "save", before=before_shards, affects=["outputs"])

    after_import("torch.distributed.checkpoint.state_dict_saver", watch_saver)
    after_import("transformers.trainer", watch_trainer)
    for name in _LIGHTNING_TRAINERS:
        after_import(name, watch_lightning)


def _has_class(objects: list[Any], name: str) -> bool:
    return any(kind.__name__ == name for each in objects for kind in type(each).__mro__)
