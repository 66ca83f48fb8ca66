"""Follows a training loop by the calls that it makes to torch."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from provtrack._autolog import batches
from provtrack._autolog.libraries import clipping, deepspeed, save_times, seeds
from provtrack._autolog.libraries.cuda_graphs import Captured, CapturedLoss, CapturedStep, Graphs
from provtrack._autolog.libraries.torch_checkpoints import STATE_DICT_MODULE, CheckpointHooks
from provtrack._autolog.optimisers import OptimiserRecord
from provtrack._autolog.patching import Capture, after_import, warn_once, watch
from provtrack._autolog.script_settings import note_process_group

if TYPE_CHECKING:
    from provtrack._autolog.steps import StepLogger
    from provtrack._recorder.calls.phases import Timestamp

_BACK_TO_BACK_NS = 200_000  # batches fetched this close together are one wait, as with `zip`
_PHASES_OF_A_PASS = 3
_SEQUENCES = (list, tuple)
_FORWARD_HOOK = "provtrack"  # its key among torch's global hooks


def follow_training(torch: Any, capture: Capture) -> None:
    hooks = TorchHooks(torch, capture)
    hooks.install()
    hooks.checkpoints.install()
    save_times.follow(hooks)
    clipping.follow(torch.nn.utils, hooks)
    seeds.follow_determinism(torch, capture)
    after_import("deepspeed.runtime.engine", deepspeed.follow, hooks)
    if torch.distributed.is_available():
        c10d = torch.distributed.distributed_c10d
        watch(c10d, "init_process_group", before=lambda *_, **__: note_process_group())


class _Loop:
    """Where one thread is in its step. Threads may train for different runs at once."""

    def __init__(self) -> None:
        self.steps: StepLogger | None = None
        self.fetch_began = self.backward_depth = 0
        self.fetch: tuple[int, int] | None = None  # when the wait for the batch began and ended
        self.forward_began: Timestamp | None = None
        self.backward_began: Timestamp | None = None
        self.step_began: Timestamp | None = None
        self.model: Callable[[], Any] | None = None
        self.stepping: OptimiserRecord | None = None  # the optimiser that is taking its step
        self.scaled_step: OptimiserRecord | None = None  # one that a loss scaler may yet skip
        self.weights: tuple[Any, int] | None = None  # a parameter's version as a closure began
        # The scaler of the next loss, a weak reference to what it made, and what it was given.
        self.scaling: tuple[Any, Callable[[], Any], Any] | None = None
        self.given_loss: Any = None  # by an engine that goes on to scale it
        self.engine_rates: list[Any] = []  # of the step that such an engine is taking
        self.batches: batches.Batches | None = None  # of the loader that delivered last
        self.saves: list[int] = []  # when each of the saves began that this is inside
        self.n_ignoring = 0  # how many calls this is inside whose optimiser steps do not count


class _Threads(threading.local):
    def __init__(self) -> None:
        self.loop = _Loop()


class TorchHooks:
    """Times the phases of each step, and notes its losses. These hooks are on the hot path.

    Nothing is put on a model or an optimiser, so each pickles and compiles as it did. The forward
    pass runs from the first call of a module, with gradients on, to `backward`. That call is seen
    by a hook which is there only until it has fired.
    """

    def __init__(self, torch: Any, capture: Capture) -> None:
        self._torch, self._capture = torch, capture
        self._module_hooks = torch.nn.modules.module._global_forward_pre_hooks
        self._is_compiled = False
        self._tensor_type = torch.Tensor
        self._backward_task_id = torch._C._current_graph_task_id
        self._optimisers: weakref.WeakKeyDictionary[Any, OptimiserRecord]
        self._optimisers = weakref.WeakKeyDictionary()
        self._last_record: OptimiserRecord | None = None  # a weak dictionary is slow to ask
        self.threads = _Threads()
        self.checkpoints = CheckpointHooks(torch, capture, self.record_of)
        self._graphs = Graphs(self._before_replay, self._after_replay)

    def install(self) -> None:
        torch, optimisers = self._torch, sys.modules["torch.optim.optimizer"]
        loader, scaler = torch.utils.data.dataloader._BaseDataLoaderIter, torch.amp.GradScaler
        watch(loader, "__next__", before=self._before_fetch, after=self._after_fetch)
        watch(loader, "_next_index", after=batches.after_next_index)
        watch(loader, "_reset", before=batches.before_reset)
        watch(torch.autograd, "backward", before=self._before_backward, always=self._after_backward)
        watch(scaler, "scale", after=self._after_scale)
        watch(scaler, "step", before=self._before_scaler_step, after=self._after_scaler_step)
        watch(torch, "compile", before=self._before_compile)
        watch(torch.nn.Module, "eval", before=self._before_eval)
        watch(optimisers.Optimizer, "add_param_group", after=self._after_new_group)
        watch(optimisers.Optimizer, "zero_grad", before=self._before_zero_grad)
        optimisers.register_optimizer_step_pre_hook(self._before_step)
        optimisers.register_optimizer_step_post_hook(self._after_step)
        after_import(STATE_DICT_MODULE, self.ignore_steps_in, "_init_optim_state")
        self._graphs.install(torch.cuda.CUDAGraph)

    def record_of(self, optimiser: Any) -> OptimiserRecord:
        record = self._last_record
        if record is None or record.optimiser() is not optimiser:
            record = self._optimisers.get(optimiser)
            if record is None:
                record = self._optimisers[optimiser] = OptimiserRecord(optimiser)
            self._last_record = record
        return record

    def ignore_steps_in(self, owner: Any, name: str) -> None:
        """Count no optimiser step that is taken inside `owner.name`."""

        def before(*_: object, **__: object) -> None:
            self.threads.loop.n_ignoring += 1

        def always() -> None:
            self.threads.loop.n_ignoring -= 1

        watch(owner, name, before=before, always=always)

    def current_steps(self, loop: _Loop) -> StepLogger | None:
        """Return the logger of this thread's run. Times from before an earlier run are dropped."""
        current = self._capture.sole or self._capture.current_as_rank()
        steps = current.steps if current else None
        if steps is not loop.steps:
            if loop.steps is not None and steps is not None:
                if loop.fetch is not None and loop.fetch[0] < steps.began_ns:
                    loop.fetch = None
                if loop.forward_began is not None and loop.forward_began[0] < steps.began_ns:
                    loop.forward_began = loop.model = None
            loop.steps = steps
        return steps

    def _after_new_group(self, result: None, optimiser: Any, *_: object, **__: object) -> None:
        self.record_of(optimiser).note_new_group(optimiser.param_groups)
        if self._capture.current is not None:
            self._capture.current.steps.has_optimiser = True
        if len(optimiser.param_groups) == 1:
            self._await_forward(self.threads.loop)

    def _before_compile(self, model: object = None, *_: object, **__: object) -> None:
        """Compiled modules warn of a global hook, and would recompile as it came and went."""
        self._is_compiled = True
        self._module_hooks.pop(_FORWARD_HOOK, None)
        model = getattr(model, "__self__", model)
        if isinstance(model, self._torch.nn.Module):
            self.threads.loop.model = weakref.ref(model)
        from provtrack._recorder.calls.dynamo import register_dynamo_skips, untraced

        untraced(TorchHooks)
        register_dynamo_skips()

    def _await_forward(self, loop: _Loop) -> None:
        if not self._is_compiled:
            loop.forward_began = None
            self._module_hooks[_FORWARD_HOOK] = self._before_forward
        elif loop.steps is not None:
            loop.forward_began = loop.steps.now()

    def _before_forward(self, module: Any, arguments: object) -> None:
        if self._torch.compiler.is_compiling():
            return
        loop = self.threads.loop
        steps = loop.steps
        if steps is not None:
            steps.has_moved_on = True
        if not self._torch.is_grad_enabled():
            if steps is not None:
                steps.evaluation.note_call_without_gradients()
        elif loop.forward_began is None:
            self._module_hooks.pop(_FORWARD_HOOK, None)
            loop.model = weakref.ref(module)
            if steps is not None:
                steps.evaluation.is_over = True
            loop.forward_began = steps.now() if steps else (perf_counter_ns(), None)

    def _before_eval(self, module: object) -> None:
        if (steps := self.threads.loop.steps) is not None:
            steps.has_moved_on = True
            steps.evaluation.note_eval()

    def _before_fetch(self, iterator: object) -> None:
        self.threads.loop.fetch_began = perf_counter_ns()

    def _after_fetch(self, batch: object, iterator: object) -> None:
        loop = self.threads.loop
        began, last = loop.fetch_began, loop.fetch
        if last is not None and loop.forward_began is None and began - last[1] < _BACK_TO_BACK_NS:
            began = last[0]
        loop.fetch, loop.fetch_began = (began, perf_counter_ns()), 0
        loop.batches = delivered = iterator.__dict__.get(batches.ATTRIBUTE)
        if delivered is not None:
            delivered.n_delivered += 1
        if loop.steps is not None:
            loop.steps.fetched_ns = loop.fetch[1]
        if loop.forward_began is not None or self._last_record is not None:
            self._await_forward(loop)

    def note_clipping(self, norm: Any, norm_type: object) -> None:
        if self._torch.compiler.is_compiling() or self._graphs.capturing is not None:
            return
        if (steps := self.threads.loop.steps) is not None:
            steps.gradients.note_clipping(norm, norm_type)

    def _after_scale(self, scaled: object, scaler: Any, outputs: object) -> None:
        if scaler.is_enabled():
            self.note_scaling(scaler, scaled, outputs)

    def note_scaling(self, scaler: Any, scaled: Any, loss: Any) -> None:
        """Note that the next loss is scaled. `scaler` is a `GradScaler`, or else None."""
        if isinstance(loss, self._torch.Tensor):
            self.threads.loop.scaling = scaler, weakref.ref(scaled), loss.detach()
        else:
            self.threads.loop.scaling = scaler, lambda: None, None

    def _before_backward(self, tensors: Any = None, *_: object, **__: object) -> None:
        loop = self.threads.loop
        loop.backward_depth += 1
        # A checkpointed block runs a backward pass inside the real one, on a GPU in another thread.
        if self._backward_task_id() != -1:
            return
        losses = tensors if isinstance(tensors, _SEQUENCES) else (tensors,)
        if self._graphs.capturing is not None:
            copies = [self._copy_of_loss(loop, loss, may_read=False) for loss in losses]
            self._graphs.capturing += [CapturedLoss(copy) for copy in copies if copy is not None]
            loop.scaling = loop.given_loss = None
            return
        steps = self.current_steps(loop)
        if steps is None:
            return
        if steps.resume.is_open:
            steps.follow_loads()  # now, so that other ranks can learn of them before they step
        loop.backward_began, fetch, forward = steps.now(), loop.fetch, loop.forward_began
        if steps.evaluation.began_ns:
            times_ns = fetch[0] if fetch else 0, forward[0] if forward else 0
            span_ns = steps.evaluation.end(*times_ns, is_compiled=self._is_compiled)
            steps.log_pause("evaluation", span_ns)
        if fetch is not None:
            steps.phases.append(("data", (fetch[0], None), (fetch[1], None)))
        if forward is not None:
            steps.phases.append(("forward", forward, loop.backward_began))
        # LBFGS and SAM call their closure again at other weights, which gives no part of the loss.
        if loop.weights is None or loop.weights[0]._version == loop.weights[1]:
            for loss in losses:
                copy = self._copy_of_loss(loop, loss, may_read=True)
                if copy is not None:
                    steps.losses.append(copy)
        loop.fetch = loop.scaling = loop.given_loss = None
        if steps.wants_models and loop.model is not None:
            steps.log_model(loop.model())
            loop.backward_began = steps.now()

    def _copy_of_loss(self, loop: _Loop, loss: Any, *, may_read: bool) -> Any:
        """Return the unscaled loss as a number or a tensor on its device, if it is a scalar."""
        is_unscaled = loop.given_loss is None and loop.scaling is None
        if is_unscaled and may_read and type(loss) is self._tensor_type and loss.is_cpu:
            try:  # the usual case on a CPU, in the fewest calls to torch
                return float(loss.item())
            except RuntimeError:
                return None
        if not isinstance(loss, self._tensor_type) or loss.numel() != 1:
            return None
        scale = None
        if loop.given_loss is not None:
            loss = loop.given_loss
        elif loop.scaling is not None:
            scaler, scaled, unscaled = loop.scaling
            if scaled() is loss:
                loss = unscaled
            elif scaler is not None:  # the script went on to compute with the scaled loss
                scale = scaler._get_scale_async()
        if type(loss) is self._torch.Tensor and scale is None:
            if loss.is_cpu and may_read:
                return float(loss.item())
            if loss.dtype is self._torch.float32 and not loss.ndim:
                return loss.detach().clone()
        loss = loss.detach()  # a DTensor's own copy might start a collective
        loss = (loss.to_local() if hasattr(loss, "to_local") else loss).reshape(())
        # A sum in half precision would lose most of its digits.
        loss = loss.to(self._torch.promote_types(loss.dtype, self._torch.float32), copy=True)
        return loss if scale is None else loss / scale.reshape(()).to(loss.device)

    def _after_backward(self) -> None:
        loop = self.threads.loop
        loop.backward_depth -= 1
        began, steps = loop.backward_began, loop.steps
        if loop.backward_depth or began is None or steps is None:
            return
        # If this was in a closure, the optimiser's own work begins only now.
        loop.backward_began, loop.step_began = None, steps.now()
        steps.phases.append(("backward", began, loop.step_began))
        if not steps.has_optimiser and not self._optimisers:
            steps.log_pass_as_step()
        elif len(steps.phases) > _PHASES_OF_A_PASS:
            steps.bound_held_passes()
        self._await_forward(loop)

    def _before_zero_grad(self, optimiser: Any, *_: object, **__: object) -> None:
        loop = self.threads.loop
        steps = loop.steps
        # With several optimisers, the gradients that are cleared may not be those of these passes.
        has_passes = steps and steps.losses and loop.weights is None
        if steps and has_passes and len(self._optimisers) == 1 and self._graphs.capturing is None:
            steps.log_discarded_passes()

    def _before_scaler_step(self, scaler: Any, optimizer: Any, *_: object, **__: object) -> None:
        loop = self.threads.loop
        if scaler.is_enabled() and not loop.n_ignoring:
            loop.scaled_step = self.record_of(getattr(optimizer, "optimizer", optimizer))

    def _after_scaler_step(self, *_: object, **__: object) -> None:
        """Count a step that was skipped for its infinite gradients, as the script itself does."""
        loop = self.threads.loop
        record, loop.scaled_step = loop.scaled_step, None
        if record is not None and (steps := self.current_steps(loop)) is not None:
            self.log_step(loop, steps, record, rates_of(record.optimiser()), steps.now())

    def _before_step(self, optimiser: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Of an optimiser that wraps another, as ZeRO's does, only the inner one counts."""
        try:
            loop = self.threads.loop
            if loop.n_ignoring or (steps := self.current_steps(loop)) is None:
                return
            is_due = steps.n_steps >= steps.looks_again_at
            if is_due and self._graphs.capturing is None and loop.stepping is None:
                steps.before_optimiser_step(optimiser)
            loop.stepping, loop.step_began = self.record_of(optimiser), steps.now()
            loop.weights = None
            if len(args) > 1 or kwargs:  # it has a closure
                loop.weights = _version_of_weights(optimiser)
        except Exception as error:
            warn_once("an optimiser", error)

    def _after_step(self, optimiser: Any, *_: object) -> None:
        loop = self.threads.loop
        record, steps, began = loop.stepping, loop.steps, loop.step_began
        if record is None or steps is None or began is None or record.optimiser() is not optimiser:
            return
        try:
            self.log_step(loop, steps, record, rates_of(optimiser), began)
        except Exception as error:
            warn_once("an optimiser", error)

    def log_step(
        self,
        loop: _Loop,
        steps: StepLogger,
        optimiser: OptimiserRecord,
        rates: list[Any],
        began: Timestamp,
    ) -> None:
        loop.stepping = loop.scaled_step = loop.weights = None
        if self._graphs.capturing is not None:
            # A schedule in the same graph may change a tensor before it is read.
            rates = [
                rate.clone() if isinstance(rate, self._tensor_type) else rate for rate in rates
            ]
            self._graphs.capturing.append(CapturedStep(optimiser, rates))
            return
        n_passes = len(steps.losses) or 1
        step = steps.log_optimiser_step(optimiser, rates, began)
        if loop.batches is not None:
            is_exhausted = loop.fetch_began != 0  # the last fetch gave no batch
            steps.samples.log(loop.batches, n_passes, step, is_exhausted)
        if self._is_compiled:
            self._await_forward(loop)

    def _before_replay(self) -> None:
        loop = self.threads.loop
        steps = self.current_steps(loop)
        loop.step_began = steps.now() if steps else None

    def _after_replay(self, captured: Captured) -> None:
        """Count the graph's passes and steps. Only the time of the whole is known."""
        loop = self.threads.loop
        steps, began = loop.steps, loop.step_began
        if steps is None or began is None:
            return
        if loop.fetch is not None:
            steps.phases.append(("data", (loop.fetch[0], None), (loop.fetch[1], None)))
        steps.phases.append(("graph", began, steps.now()))
        loop.fetch = loop.forward_began = None
        is_whole_step = isinstance(captured[-1], CapturedStep)
        for item in captured:
            if isinstance(item, CapturedStep):
                steps.log_optimiser_step(item.optimiser, item.rates, None)
            else:  # one that is held past this call must outlast the next replay
                steps.losses.append(item.tensor if is_whole_step else item.tensor.clone())
        steps.bound_held_passes()


def rates_of(optimiser: Any) -> list[Any]:
    return [group.get("lr") for group in optimiser.param_groups]


def _version_of_weights(optimiser: Any) -> tuple[Any, int] | None:
    """Return a parameter that is trained, and the count of the changes that were made to it."""
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            if parameter.requires_grad:
                return parameter, parameter._version
    return None
