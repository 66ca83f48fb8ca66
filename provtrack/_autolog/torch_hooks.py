"""Follows a training loop by the calls that it makes to torch."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import failed, watch

if TYPE_CHECKING:
    from provtrack._autolog.steps import Steps
    from provtrack._recorder.calls.phases import Timestamp

_BACK_TO_BACK_NS = 200_000
_MAX_HELD_PHASES = 4096  # past this, the optimiser is not what steps the model


class TorchHooks:
    """Nothing is put on a model or an optimiser, so each pickles and compiles as it did.

    The forward pass runs from the first call of a module, with gradients on, to `backward`. That
    call is seen by a hook which is there only until it has fired.
    """

    def __init__(self, torch: Any, steps: Callable[[], Steps | None]) -> None:
        self._torch, self._steps = torch, steps
        self._module_hooks = torch.nn.modules.module._global_forward_pre_hooks
        self._is_compiled = self._has_optimiser = False
        self._fetch_began = self._depth = 0
        self._fetch: tuple[int, int] | None = None
        self._forward: Timestamp | None = None
        self._backward: Timestamp | None = None
        self._update: Timestamp | None = None
        self._stepping: int | None = None
        self._model: Callable[[], Any] | None = None
        self._unscaled: tuple[object, object] | None = None
        self._loaded_step: int | None = None
        self._fresh: set[int] = set()  # the optimisers that were made since the last step
        self._last: Steps | None = None

    def install(self) -> None:
        torch, optimisers = self._torch, sys.modules["torch.optim.optimizer"]
        loader = torch.utils.data.dataloader._BaseDataLoaderIter
        watch(loader, "__next__", before=self._fetching, after=self._fetched)
        watch(torch.autograd, "backward", before=self._backing, always=self._backed)
        watch(torch.amp.GradScaler, "scale", after=self._scaled)
        watch(torch, "compile", before=self._compiling)
        watch(optimisers.Optimizer, "__init__", after=self._made_optimiser)
        watch(optimisers.Optimizer, "load_state_dict", after=self._loaded)
        optimisers.register_optimizer_step_pre_hook(self._updating)
        optimisers.register_optimizer_step_post_hook(self._updated)

    def _made_optimiser(self, result: None, optimiser: object, *_: object, **__: object) -> None:
        self._has_optimiser = True
        self._fresh.add(id(optimiser))
        self._await_forward()

    def _loaded(self, result: object, optimiser: Any, *_: object, **__: object) -> None:
        """A resumed run's steps go on from the optimiser's own count, where it keeps one."""
        for state in optimiser.state.values():
            if isinstance(state, dict) and "step" in state:
                self._loaded_step = int(state["step"])
            break

    def _compiling(self, model: object = None, *_: object, **__: object) -> None:
        """Compiled modules warn of a global hook, and would recompile as it came and went."""
        self._is_compiled = True
        self._module_hooks.pop(id(self), None)
        if isinstance(model := getattr(model, "__self__", model), self._torch.nn.Module):
            self._model = weakref.ref(model)
        from provtrack._recorder.calls.dynamo import register_dynamo_skips, untraced

        untraced(TorchHooks)
        register_dynamo_skips()

    def _await_forward(self) -> None:
        if not self._is_compiled:
            self._forward = None
            self._module_hooks[id(self)] = self._called
        elif self._last is not None:
            self._forward = self._last.moment()

    def _called(self, module: Any, arguments: object) -> None:
        if self._torch.is_grad_enabled() and not self._torch.compiler.is_compiling():
            self._module_hooks.pop(id(self), None)
            self._model = weakref.ref(module)
            self._forward = self._last.moment() if self._last else (perf_counter_ns(), None)

    def _fetching(self, iterator: object) -> None:
        self._fetch_began = perf_counter_ns()

    def _fetched(self, batch: object, iterator: object) -> None:
        began, last = self._fetch_began, self._fetch
        if last is not None and self._forward is None and began - last[1] < _BACK_TO_BACK_NS:
            began = last[0]  # loaders that are zipped
        self._fetch = began, perf_counter_ns()
        if self._has_optimiser:
            self._await_forward()

    def _scaled(self, scaled: object, scaler: object, outputs: object) -> None:
        if isinstance(outputs, self._torch.Tensor):
            self._unscaled = id(scaled), outputs.detach()

    def _backing(self, tensors: Any = None, *_: object, **__: object) -> None:
        self._depth += 1
        if self._depth > 1 or (steps := self._current()) is None:
            return  # a checkpointed block runs a backward pass inside the real one
        self._backward, fetch, forward = steps.moment(), self._fetch, self._forward
        if fetch is not None:
            steps.phases.append(("data", (fetch[0], None), (fetch[1], None)))
        if forward is not None:
            steps.phases.append(("forward", forward, self._backward))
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
            steps.model(self._model())
            self._backward = steps.moment()

    def _backed(self) -> None:
        self._depth -= 1
        began, steps = self._backward, self._last
        if self._depth or began is None or steps is None:
            return
        try:
            # If this was in a closure, the optimiser's own work begins only now.
            self._backward, self._update = None, steps.moment()
            steps.phases.append(("backward", began, self._update))
            if not self._has_optimiser or len(steps.phases) > _MAX_HELD_PHASES:
                steps.stepped_by_hand()
            self._await_forward()
        except Exception as error:
            failed("backward", error)

    def _updating(self, optimiser: Any, *_: object) -> None:
        """Of an optimiser that wraps another, as ZeRO's does, only the inner one counts."""
        self._has_optimiser = True
        try:
            if (steps := self._current()) is not None:
                self._stepping, self._update = id(optimiser), steps.moment()
        except Exception as error:
            failed("an optimiser", error)

    def _updated(self, optimiser: Any, *_: object) -> None:
        if self._stepping != id(optimiser) or self._last is None or self._update is None:
            return
        self._stepping = None
        try:
            self._last.stepped(optimiser, self._update, is_fresh=id(optimiser) in self._fresh)
            self._fresh.clear()
            if self._is_compiled:
                self._await_forward()
        except Exception as error:
            failed("an optimiser", error)

    def _current(self) -> Steps | None:
        self._last = steps = self._steps()
        if steps is not None and self._loaded_step is not None:
            steps.resume_at(self._loaded_step)
            self._loaded_step = None
        return steps
