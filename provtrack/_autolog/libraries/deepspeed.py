"""Follows DeepSpeed's engine, which scales the loss, skips steps and takes each step in parts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import watch

if TYPE_CHECKING:
    from provtrack._autolog.libraries.torch import TorchHooks


def follow(module: Any, hooks: TorchHooks) -> None:
    engine_class = module.DeepSpeedEngine

    def before_backward(
        engine: Any, loss: Any, *options: Any, scale_wrt_gas: bool = True, **_: object
    ) -> None:
        is_divided = options[-1] if len(options) > 1 else scale_wrt_gas
        n_passes = engine.gradient_accumulation_steps() if is_divided else 1
        hooks.threads.loop.given_loss = loss.detach().float() / n_passes

    def after_scale(scaled: Any, engine: Any, loss: Any) -> None:
        # The script calls `backward` itself, and the engine divides the gradients instead.
        hooks.note_scaling(
            None, scaled, loss.detach().float() / engine.gradient_accumulation_steps()
        )

    def before_step(engine: Any, *_: object, **__: object) -> None:
        loop = hooks.threads.loop
        steps = hooks.current_steps(loop)
        # The rates are read now, since the engine's step ends with that of its scheduler.
        loop.engine_rates = [group.get("lr") for group in _optimiser(engine).param_groups]
        loop.step_began = steps.now() if steps else None

    def after_step(result: object, engine: Any, *_: object, **__: object) -> None:
        loop = hooks.threads.loop
        if loop.steps is not None and loop.step_began is not None:
            record = hooks.record_of(_optimiser(engine))
            hooks.log_step(loop, loop.steps, record, loop.engine_rates, loop.step_began)

    def after_load(result: Any, engine: Any, *_: object, **options: object) -> None:
        is_resume = options.get("load_optimizer_states", True) and not options.get(
            "load_module_only"
        )
        if result[0] is not None and is_resume:
            hooks.checkpoints.note_optimiser_load(engine.global_steps, is_exact=True)

    hooks.ignore_steps_in(engine_class, "_configure_optimizer")
    hooks.ignore_steps_in(engine_class, "_take_model_step")
    watch(engine_class, "_take_model_step", before=before_step, after=after_step)
    watch(engine_class, "backward", before=before_backward)
    watch(engine_class, "load_checkpoint", after=after_load)
    if hasattr(engine_class, "scale"):
        watch(engine_class, "scale", after=after_scale)


def _optimiser(engine: Any) -> Any:
    """Return the optimiser that was configured, without the wrappers for ZeRO or half precision."""
    return getattr(engine, "basic_optimizer", None) or engine.optimizer
