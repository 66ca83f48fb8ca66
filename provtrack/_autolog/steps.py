"""Records a training loop's losses, learning rates, settings, models and times, step by step."""

import weakref
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from provtrack._autolog.batches import SampleLogger
from provtrack._autolog.checkpoints import SaveLogger
from provtrack._autolog.evaluations import Evaluation
from provtrack._autolog.files.access import FileAccess
from provtrack._autolog.files.resolver import AccessResolver
from provtrack._autolog.gradient_norms import GradientNorms
from provtrack._autolog.optimisers import OptimiserRecord
from provtrack._autolog.patching import warn_once
from provtrack._autolog.resume import ResumeFinder
from provtrack._autolog.script_settings import SettingsLogger
from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._format.weights import may_hold_weights
from provtrack._recorder.calls.phases import Timestamp, phase_layout
from provtrack._recorder.run import Run
from provtrack._recorder.writer import Writer

CONTEXT = AUTOLOG_CONTEXT
_MAX_MODELS = _MAX_OPTIMISERS = 8
_STEPS_TO_FIND_MODELS = 10
_MAX_HELD_PASSES = 1024
_NO_STEP_TAKEN = (
    "Over {count:,} backward passes were followed by no step of an optimiser, so their losses "
    "are not recorded."
)
_MANY_MODELS = f"Only the first {_MAX_MODELS} models of a process are described."


class StepLogger:
    """Holds losses and phases until an optimiser steps, which shows whose they are.

    Optimisers that take turns, as a GAN's do, share a step: the next begins when one comes again.
    """

    def __init__(self, run: Run, writer: Writer, resolver: AccessResolver) -> None:
        self.losses: list[Any] = []  # of the backward passes since the last step
        self.phases: list[tuple[str, Timestamp, Timestamp]] = []
        self.wants_models = True
        self.has_optimiser = False
        self.has_moved_on = False  # the script has begun to evaluate, or begun the next step
        self.n_steps = 0  # of this process
        self.resume = ResumeFinder(writer, run.attempt)
        self._run, self._resolver, self._channel = run, resolver, writer.channel
        self._points, self._phase_timer = writer.points, writer.phases
        self.now = self._phase_timer.moment
        self.began_ns = perf_counter_ns()
        self._saves = SaveLogger(writer.channel)
        self._script_settings = SettingsLogger(writer.channel)
        self._layouts: dict[str, bytes] = {}
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._n_models = 0
        self._suffixes: dict[OptimiserRecord, str] = {}
        self._logged_settings: dict[str, dict[str, Any]] = {}  # by suffix
        self._in_this_step: set[OptimiserRecord] = set()
        self._last_step_ns = 0
        self._passes_a_step = 1
        self._has_merged_passes = False
        self.evaluation, self.gradients = Evaluation(), GradientNorms()
        self.samples = SampleLogger(writer)
        self.fetched_ns, self.is_saving = 0, False
        self.looks_again_at: float = 0
        self._health = writer.health
        if self._health is not None:
            self._health.watchdog.signs.append(
                lambda: (self.fetched_ns, self.evaluation.last_call_ns, len(self.phases))
            )
            self._health.watchdog.inferred_phase = self._inferred_phase
        resolver.before_access = self._before_access

    def before_optimiser_step(self, optimiser: Any) -> None:
        """Look at the weights and the gradients. The caller waits for `looks_again_at` steps."""
        if self.n_steps >= self.gradients.due:
            self.gradients.measure(optimiser, self.n_steps)
        if self._health is not None:
            self._health.before_step(optimiser, None, self._resolver.step)
        if self._health is None or not self._health.wants_steps:
            self.looks_again_at = self.gradients.due

    def log_pause(self, name: str, span_ns: tuple[int, int] | None) -> None:
        """Log an evaluation or a save, unless the script times its own phases."""
        timer = self._phase_timer
        if span_ns is not None and not timer.layouts and not timer.has_ended:
            began, ended = (span_ns[0], None), (span_ns[1], None)
            timer.put_past(phase_layout(name, None, None), self._resolver.step, began, ended)

    def log_model(self, model: Any) -> None:
        if model is None or model in self._models:
            return
        self._models.add(model)
        if next(model.parameters(), None) is None:
            return
        self._n_models += 1
        if self._n_models <= _MAX_MODELS:
            self._run.log_model(model, name=f"model{_suffix(self._n_models)}")
        else:
            self._channel.gap("limit_reached", _MANY_MODELS, affects=["code"], quiet=True)

    def log_optimiser_step(
        self, optimiser: OptimiserRecord, rates: list[Any], began: Timestamp | None
    ) -> int:
        """Log a step, even one that a loss scaler skipped, and return its number.

        `began` is the start of the optimiser's own work.
        """
        ended = self.now() if began else (perf_counter_ns(), None)
        suffix = self._suffixes.get(optimiser)
        if suffix is None:
            suffix = self._add_optimiser(optimiser)
        if optimiser in self._in_this_step or not self._in_this_step or self.resume.is_open:
            self._begin_step()
        self._in_this_step.add(optimiser)
        self._last_step_ns = ended[0]
        if began:
            self.phases.append(("optimiser" + suffix, began, ended))
        step = self._resolver.step - 1
        self._log_phases(step)
        gradients = self.gradients
        norm, gradients.norm, gradients.n_clips = gradients.norm, None, 0
        if len(self.losses) == len(rates) == 1 and not suffix:  # the usual step is one record
            self._passes_a_step, self._has_merged_passes = 1, False
            values = {"loss": self.losses.pop(), "lr": rates[0]}
            if norm is not None:
                values["grad_norm"] = norm
            self._points.log(values, step, CONTEXT)
            return step
        if self.losses:
            self._passes_a_step = len(self.losses)
            self._log_loss(f"loss{suffix}", step)
        for number, rate in enumerate(rates):
            if rate is not None:
                name = f"lr{suffix}/group{number}" if number else f"lr{suffix}"
                self._points.log_one(name, rate, step, CONTEXT)
        if norm is not None:
            self._points.log_one(f"grad_norm{suffix}", norm, step, CONTEXT)
        return step

    def log_pass_as_step(self) -> None:
        """End a step of a loop that has no optimiser."""
        self._begin_step()
        self._log_phases(self._resolver.step - 1)
        if self.losses:
            self._log_loss("loss", self._resolver.step - 1)

    def log_discarded_passes(self) -> None:
        """Keep the passes whose gradients were thrown away out of the next step's loss."""
        self._log_loss("discarded_loss", self._resolver.step)

    def bound_held_passes(self) -> None:
        """Keep a step of very many passes from filling the memory."""
        if len(self.phases) > _MAX_HELD_PASSES:
            self._log_phases(self._resolver.step)
        if len(self.losses) > _MAX_HELD_PASSES:
            self.losses, self._has_merged_passes = [_total(self.losses)], True

    def log_step_without_optimiser(self) -> None:
        """Log what is left when the run ends, such as a step that a failure has cut short."""
        self._saves.finish()
        self._script_settings.log("ending")
        if self.n_steps:
            self.log_pause("evaluation", self.evaluation.end_with_run())
        if self._has_merged_passes:
            message = _NO_STEP_TAKEN.format(count=_MAX_HELD_PASSES)
            self._channel.gap("unknown_step", message, affects=["metrics"], quiet=True)
        elif len(self.losses) == self._passes_a_step:
            self.log_pass_as_step()
        else:  # their sum would be no step's loss
            for loss in self.losses:
                self._points.log_one("discarded_loss", loss, self._resolver.step, CONTEXT)
            self._log_phases(self._resolver.step)
        self.losses = []

    def step_of_value(self) -> int | None:
        """Return the step of a value that is logged now, or None if there is no training.

        Just after a step, a value is about that step, and has its loss's number. Once the script
        has moved on, it is about the weights as they are, and has the number that a save would.
        """
        if not self.has_optimiser:
            return None
        self.follow_loads()
        is_about_last_step = self._in_this_step and not (self.has_moved_on or self.losses)
        return self._resolver.step - bool(is_about_last_step)

    def follow_loads(self) -> None:
        """Take up the step of a checkpoint that has been loaded."""
        self._go_to(self.resume.new_step)

    def note_save(self, path: str) -> None:
        """Log the step and the settings of weights that are about to be written."""
        self.follow_loads()
        if self.has_optimiser or self._resolver.step:
            self._saves.begin(path, self._resolver.step)
        for optimiser, suffix in self._suffixes.copy().items():
            self._log_settings(optimiser, suffix)

    def _inferred_phase(self) -> str | None:
        if self.is_saving:
            return "checkpoint"
        return "evaluation" if self.evaluation.may_be_under_way(self.fetched_ns) else None

    def _before_access(self, access: FileAccess) -> None:
        try:
            holds_weights = access.kind == "model" or may_hold_weights(access.path)
            if access.action == "rename":
                self._saves.rename(access.source or "", access.path)
            elif access.action == "read" and holds_weights and access.kind in ("file", "model"):
                self.resume.note_read(access.path)
            elif access.action == "write" and not access.is_observed:  # else its step has passed
                self._script_settings.log("writing")
                if holds_weights:
                    self.note_save(access.path)
        except Exception as error:
            warn_once("the step of a checkpoint", error, ["params", "metrics"])

    def _go_to(self, find_step: Callable[[], int | None]) -> None:
        try:
            step = find_step()
        except Exception as error:  # the losses are still worth having
            warn_once("the step of a resume", error, ["metrics", "outputs"])
            return
        if step is not None:
            self._resolver.go_to_step(step)
            self._in_this_step.clear()

    def _begin_step(self) -> None:
        if self._saves.under_way:
            self._saves.finish()
        if self.resume.is_open:
            self._go_to(self.resume.settle)
            self._script_settings.log("training")
        self._in_this_step.clear()
        self._resolver.go_to_step(self._resolver.step + 1)
        self.n_steps += 1
        self.has_moved_on = False
        self.wants_models = self.n_steps < _STEPS_TO_FIND_MODELS

    def _add_optimiser(self, optimiser: OptimiserRecord) -> str:
        """Give an optimiser its names. If it was made since the last step, it replaces the rest."""
        if optimiser.made_ns > self._last_step_ns:
            self._suffixes, self._in_this_step = {}, set()
        self.has_optimiser = True
        suffix = self._suffixes[optimiser] = _suffix(min(len(self._suffixes) + 1, _MAX_OPTIMISERS))
        self._log_settings(optimiser, suffix)
        return suffix

    def _log_settings(self, optimiser: OptimiserRecord, suffix: str) -> None:
        settings, logged = optimiser.settings(), self._logged_settings.get(suffix, {})
        if settings and settings != logged:
            self._logged_settings[suffix] = settings
            # A setting that this optimiser does not have must not keep the last one's value.
            self._run.log_params({f"optimizer{suffix}": dict.fromkeys(logged) | settings})

    def _log_phases(self, step: int) -> None:
        phases, self.phases = self.phases, []
        if self._phase_timer.layouts:
            return  # the script times its own, and the step would count twice
        for name, began, ended in phases:
            if (layout := self._layouts.get(name)) is None:
                layout = self._layouts[name] = phase_layout(name, "train", None)
            self._phase_timer.put_past(layout, step, began, ended)

    def _log_loss(self, name: str, step: int) -> None:
        losses, self.losses, self._has_merged_passes = self.losses, [], False
        loss = losses[0] if len(losses) == 1 else _total(losses)
        self._points.log_one(name, loss, step, CONTEXT)


def _total(losses: list[Any]) -> Any:
    """Add numbers and tensors. Tensors are added on the first one's device, which needs no wait."""
    tensors = [loss for loss in losses if not isinstance(loss, float)]
    total = sum(loss for loss in losses if isinstance(loss, float))
    for tensor in tensors:
        total = total + tensor.to(tensors[0].device, non_blocking=True)
    return total


def _suffix(count: int) -> str:
    return str(count) if count > 1 else ""
