"""Follows a training loop by the calls that it makes to torch."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import Capture, warn_once, watch
from provtrack._probes.launcher.variables import RankInfo

if TYPE_CHECKING:
    from provtrack._autolog.steps import StepLogger
    from provtrack._recorder.calls.phases import Timestamp

_BACK_TO_BACK_NS = 200_000  # batches fetched this close together are one wait, as with `zip`
_MAX_HELD_PHASES = 4096  # past this, the optimiser is not what steps the model


def follow_training(torch: Any, capture: Capture) -> None:
    TorchHooks(torch, capture).install()


def follow_process_group(c10d: Any, capture: Capture) -> None:
    def after_init(*_: object, **__: object) -> None:
        capture.correct_rank(RankInfo(c10d.get_rank(), c10d.get_world_size()))

    watch(c10d, "init_process_group", after=after_init)


class TorchHooks:
    """Times the phases of each step, and notes its losses. These hooks are on the hot path.

    Nothing is put on a model or an optimiser, so each pickles and compiles as it did. The forward
    pass runs from the first call of a module, with gradients on, to `backward`. That call is seen
    by a hook which is there only until it has fired.
    """

    def __init__(self, torch: Any, capture: Capture) -> None:
        self._torch, self._capture = torch, capture
        self._module_hooks = torch.nn.modules.module._global_forward_pre_hooks
        self._is_compiled = self._has_optimiser = False
        self._fetch_began = self._backward_depth = 0
        self._fetch: tuple[int, int] | None = None  # when the wait for the batch began and ended
        self._forward_began: Timestamp | None = None
        self._backward_began: Timestamp | None = None
        self._step_began: Timestamp | None = None
        self._stepping: int | None = None  # the id of the optimiser that is taking its step
        self._model: Callable[[], Any] | None = None
        self._unscaled: tuple[object, object] | None = None  # a scaled loss's id, and the loss
        self._loaded_step: int | None = None
        self._new_optimisers: set[int] = set()  # the ids of those made since the last step
        self._steps: StepLogger | None = None

    def install(self) -> None:
        torch, optimisers = self._torch, sys.modules["torch.optim.optimizer"]
        loader = torch.utils.data.dataloader._BaseDataLoaderIter
        watch(loader, "__next__", before=self._before_fetch, after=self._after_fetch)
        watch(torch.autograd, "backward", before=self._before_backward, always=self._after_backward)
        watch(torch.amp.GradScaler, "scale", after=self._after_scale)
        watch(torch, "compile", before=self._before_compile)
        watch(optimisers.Optimizer, "__init__", after=self._after_optimiser_init)
        watch(optimisers.Optimizer, "load_state_dict", after=self._after_load_state)
        optimisers.register_optimizer_step_pre_hook(self._before_step)
        optimisers.register_optimizer_step_post_hook(self._after_step)

    def _after_optimiser_init(
        self, result: None, optimiser: object, *_: object, **__: object
    ) -> None:
        self._has_optimiser = True
        self._new_optimisers.add(id(optimiser))
        self._await_forward()

    def _after_load_state(self, result: object, optimiser: Any, *_: object, **__: object) -> None:
        """A resumed run's steps go on from the optimiser's own count, where it keeps one."""
        for state in optimiser.state.values():
            if isinstance(state, dict) and "step" in state:
                self._loaded_step = int(state["step"])
            break

    def _before_compile(self, model: object = None, *_: object, **__: object) -> None:
        """Compiled modules warn of a global hook, and would recompile as it came and went."""
        self._is_compiled = True
        self._module_hooks.pop(id(self), None)
        model = getattr(model, "__self__", model)
        if isinstance(model, self._torch.nn.Module):
            self._model = weakref.ref(model)
        from provtrack._recorder.calls.dynamo import register_dynamo_skips, untraced

        untraced(TorchHooks)
        register_dynamo_skips()

    def _await_forward(self) -> None:
        if not self._is_compiled:
            self._forward_began = None
            self._module_hooks[id(self)] = self._before_forward
        elif self._steps is not None:
            self._forward_began = self._steps.now()

    def _before_forward(self, module: Any, arguments: object) -> None:
        if self._torch.is_grad_enabled() and not self._torch.compiler.is_compiling():
            self._module_hooks.pop(id(self), None)
            self._model = weakref.ref(module)
            self._forward_began = self._steps.now() if self._steps else (perf_counter_ns(), None)

    def _before_fetch(self, iterator: object) -> None:
        self._fetch_began = perf_counter_ns()

    def _after_fetch(self, batch: object, iterator: object) -> None:
        began, last = self._fetch_began, self._fetch
        if last is not None and self._forward_began is None and began - last[1] < _BACK_TO_BACK_NS:
            began = last[0]
        self._fetch = began, perf_counter_ns()
        if self._has_optimiser:
            self._await_forward()

    def _after_scale(self, scaled: object, scaler: object, outputs: object) -> None:
        if isinstance(outputs, self._torch.Tensor):
            self._unscaled = id(scaled), outputs.detach()

    def _before_backward(self, tensors: Any = None, *_: object, **__: object) -> None:
        self._backward_depth += 1
        if self._backward_depth > 1 or (steps := self._current_steps()) is None:
            return  # a checkpointed block runs a backward pass inside the real one
        self._backward_began, fetch, forward = steps.now(), self._fetch, self._forward_began
        if fetch is not None:
            steps.phases.append(("data", (fetch[0], None), (fetch[1], None)))
        if forward is not None:
            steps.phases.append(("forward", forward, self._backward_began))
        loss = tensors[0] if isinstance(tensors, list | tuple) and tensors else tensors
        if self._unscaled is not None and self._unscaled[0] == id(loss):
            loss = self._unscaled[1]
        self._fetch = self._unscaled = None
        if type(loss) is self._torch.Tensor and loss.is_cpu and not loss.ndim:
            steps.losses.append(loss.item())
        elif isinstance(loss, self._torch.Tensor) and loss.numel() == 1:
            local = loss.detach()  # a DTensor's own clone might start a collective
            local = local.to_local() if hasattr(local, "to_local") else local
            steps.losses.append(local.reshape(()).clone())
        if steps.wants_models and self._model is not None:
            steps.log_model(self._model())
            self._backward_began = steps.now()

    def _after_backward(self) -> None:
        self._backward_depth -= 1
        began, steps = self._backward_began, self._steps
        if self._backward_depth or began is None or steps is None:
            return
        try:
            # If this was in a closure, the optimiser's own work begins only now.
            self._backward_began, self._step_began = None, steps.now()
            steps.phases.append(("backward", began, self._step_began))
            if not self._has_optimiser or len(steps.phases) > _MAX_HELD_PHASES:
                steps.log_step_without_optimiser()
            self._await_forward()
        except Exception as error:
            warn_once("backward", error)

    def _before_step(self, optimiser: Any, *_: object) -> None:
        """Of an optimiser that wraps another, as ZeRO's does, only the inner one counts."""
        self._has_optimiser = True
        try:
            if (steps := self._current_steps()) is not None:
                self._stepping, self._step_began = id(optimiser), steps.now()
        except Exception as error:
            warn_once("an optimiser", error)

    def _after_step(self, optimiser: Any, *_: object) -> None:
        if self._stepping != id(optimiser) or self._steps is None or self._step_began is None:
            return
        self._stepping = None
        try:
            is_new = id(optimiser) in self._new_optimisers
            self._steps.log_optimiser_step(optimiser, self._step_began, is_new=is_new)
            self._new_optimisers.clear()
            if self._is_compiled:
                self._await_forward()
        except Exception as error:
            warn_once("an optimiser", error)

    def _current_steps(self) -> StepLogger | None:
        current = self._capture.current_as_rank()
        self._steps = steps = current.steps if current else None
        if steps is not None and self._loaded_step is not None:
            steps.resume_at(self._loaded_step)
            self._loaded_step = None
        return steps
