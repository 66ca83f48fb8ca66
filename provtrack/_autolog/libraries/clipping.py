"""Learns the norm of the gradients from the script's own clipping, in either of torch's ways."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import watch

if TYPE_CHECKING:
    from provtrack._autolog.libraries.torch import TorchHooks


def follow(utils: Any, hooks: TorchHooks) -> None:
    last_norm_type: object = None

    def after_both(
        norm: Any, parameters: Any, max_norm: Any, norm_type: Any = 2, *_: Any, **__: Any
    ) -> None:
        hooks.note_clipping(norm, norm_type)

    def before_measuring(tensors: Any, norm_type: Any = 2, *_: Any, **__: Any) -> None:
        nonlocal last_norm_type
        last_norm_type = norm_type

    def before_scaling(parameters: Any, max_norm: Any, total_norm: Any, *_: Any, **__: Any) -> None:
        hooks.note_clipping(total_norm, last_norm_type)

    watch(utils.clip_grad, "clip_grad_norm_", after=after_both)
    if hasattr(utils, "get_total_norm"):  # from torch 2.6; Accelerate calls these two
        watch(utils, "get_total_norm", before=before_measuring)
        watch(utils, "clip_grads_with_norm_", before=before_scaling)
