"""A training loop's loss, learning rate, model and times, from the calls that it makes to torch."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from provtrack._auto.patching import failed, watch

if TYPE_CHECKING:
    from provtrack._auto.files.ledger import Ledger
    from provtrack._write.phases import Moment
    from provtrack._write.run import Run

# A context of its own keeps these series apart from any of the same name that the script logs.
CONTEXT = "autolog"
_PHASES = ("data", "forward", "backward", "optimiser")
_MOST_MODELS = _MOST_OPTIMISERS = 8
_STEPS_TO_FIND_MODELS = 10
_BACK_TO_BACK_NS = 200_000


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
        self._forward: Moment | None = None
        self._backward: Moment | None = None
        self._update: Moment | None = None
        self._stepping: int | None = None
        self._model: Callable[[], Any] | None = None
        self._unscaled: tuple[object, object] | None = None
        self._loaded_step: int | None = None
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

    def _made_optimiser(self, *_: object, **__: object) -> None:
        self._has_optimiser = True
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
        from provtrack._write.untraced import tell_torch, untraced

        untraced(TorchHooks)
        tell_torch()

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
        ended_ns, fetch, forward = perf_counter_ns(), self._fetch, self._forward
        if fetch is not None:
            steps.phase("data", (fetch[0], None), fetch[1])
        if forward is not None:
            steps.phase("forward", forward, ended_ns)
        loss = tensors[0] if isinstance(tensors, list | tuple) and tensors else tensors
        if self._unscaled is not None and self._unscaled[0] == id(loss):
            loss = self._unscaled[1]
        self._fetch = self._unscaled = None
        if type(loss) is self._torch.Tensor and loss.is_cpu and not loss.ndim:
            steps.loss(loss.item())
        elif isinstance(loss, self._torch.Tensor) and loss.numel() == 1:
            steps.loss(loss.detach().reshape(()))
        if steps.wants_models and self._model is not None:
            steps.model(self._model())
        self._backward = steps.moment()

    def _backed(self) -> None:
        self._depth -= 1
        began, steps = self._backward, self._last
        if self._depth or began is None or steps is None:
            return
        try:
            self._backward = None
            steps.phase("backward", began, perf_counter_ns())
            if self._stepping is not None:  # in a closure, which is no part of the update
                self._update = steps.moment()
            if not self._has_optimiser:
                steps.advance()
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
            self._last.phase("optimiser", self._update, perf_counter_ns())
            self._last.stepped(optimiser)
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


class Steps:
    """What the hooks find, recorded in one run."""

    def __init__(self, run: Run, ledger: Ledger) -> None:
        assert run._writer is not None
        self._run, self._ledger = run, ledger
        self._points, self._phases = run._writer.points, run._writer.phases
        self._layouts = {name: self._phases.layout(name, "train", None) for name in _PHASES}
        self._phases.layouts.clear()  # from here on it holds the script's own phases
        self.moment = self._phases.moment
        self.wants_models = True
        # An attempt that does not know where it resumed leaves its points to follow the last's.
        self._step: int | None = 0 if run.attempt == 1 else None
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._optimisers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._n_models = self._n_optimisers = self._n_steps = 0
        self._leader: int | None = None
        self._followers: set[int] = set()

    def resume_at(self, step: int) -> None:
        self._step = self._ledger.step = step

    def phase(self, name: str, began: Moment, ended_ns: int) -> None:
        if not self._phases.layouts:  # or the step would be counted twice
            self._phases.put_past(self._layouts[name], self._step, began, ended_ns)

    def loss(self, value: object) -> None:
        self._points.log_one("loss", value, self._step, CONTEXT)

    def model(self, model: Any) -> None:
        if model is None or model in self._models or self._n_models >= _MOST_MODELS:
            return
        self._models.add(model)
        if next(model.parameters(), None) is not None:
            self._n_models += 1
            self._run.log_model(model, name=f"model{_number(self._n_models)}")

    def _settings(self, optimiser: Any) -> None:
        """The learning rates of this step and, the first time, all the settings."""
        if (suffix := self._optimisers.get(optimiser)) is None:
            self._n_optimisers += 1
            suffix = self._optimisers[optimiser] = _number(
                min(self._n_optimisers, _MOST_OPTIMISERS)
            )
            described = {"name": type(optimiser).__name__, **getattr(optimiser, "defaults", {})}
            known = {name: value for name, value in described.items() if value is not None}
            if self._n_optimisers <= _MOST_OPTIMISERS:
                self._run.log_params({f"optimizer{suffix}": known})
        for number, group in enumerate(optimiser.param_groups):
            if (rate := group.get("lr")) is not None:
                name = f"lr{suffix}/group{number}" if number else f"lr{suffix}"
                self._points.log_one(name, rate, self._step, CONTEXT)

    def stepped(self, optimiser: Any) -> None:
        """A step ends with the first optimiser, or with another once that has been given up."""
        self._settings(optimiser)
        key = id(optimiser)
        if self._leader in (None, key) or key in self._followers:
            self._leader, self._followers = key, set()
            self.advance()
        else:
            self._followers.add(key)

    def advance(self) -> None:
        self._n_steps += 1
        self._ledger.step += 1
        self.wants_models = self._n_steps < _STEPS_TO_FIND_MODELS
        if self._step is not None:
            self._step += 1


def _number(count: int) -> str:
    return str(count) if count > 1 else ""
