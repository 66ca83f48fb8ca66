"""Times the saves that hold up a training loop, as the phase `checkpoint`."""

from __future__ import annotations

import os
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import after_import, watch

if TYPE_CHECKING:
    from provtrack._autolog.libraries.torch import TorchHooks

# A module, a class in it or None, and the function that saves. One within another counts once.
_SAVERS = (
    ("torch.serialization", None, "save"),
    ("torch.distributed.checkpoint.state_dict_saver", None, "save"),
    ("torch.distributed.checkpoint.state_dict_saver", None, "async_save"),
    ("safetensors.torch", None, "save_file"),
    ("transformers.trainer", "Trainer", "_save_checkpoint"),
    ("lightning.pytorch.trainer.trainer", "Trainer", "save_checkpoint"),
    ("pytorch_lightning.trainer.trainer", "Trainer", "save_checkpoint"),
    ("deepspeed.runtime.engine", "DeepSpeedEngine", "save_checkpoint"),
)


def follow(hooks: TorchHooks) -> None:
    for module, owner, name in _SAVERS:
        after_import(module, _time, hooks, owner, name)


def _time(module: Any, hooks: TorchHooks, owner_name: str | None, name: str) -> None:
    is_torch_save = module.__name__ == "torch.serialization"

    def before(obj: object = None, f: object = None, *_: object, **__: object) -> None:
        # torch also saves to a stream whenever a tensor is pickled.
        is_file = isinstance(f, str | os.PathLike) or hasattr(f, "name") or hasattr(f, "path")
        loop = hooks.threads.loop
        loop.saves.append(perf_counter_ns() if is_file or not is_torch_save else 0)
        if loop.steps is not None:
            loop.steps.is_saving = any(loop.saves)

    def always() -> None:
        loop = hooks.threads.loop
        began_ns = loop.saves.pop()
        # A thread that has not trained has no logger, and its saves hold up nothing.
        if began_ns and not any(loop.saves) and loop.steps is not None:
            loop.steps.is_saving = False
            loop.steps.log_pause("checkpoint", (began_ns, perf_counter_ns()))

    owner = getattr(module, owner_name) if owner_name else module
    if hasattr(owner, name):
        watch(owner, name, before=before, always=always)
