"""Records a training loop's losses, learning rates, models and times, step by step."""

import weakref
from typing import Any

from provtrack._autolog.files.resolver import AccessResolver
from provtrack._recorder.calls.phases import Timestamp, phase_layout
from provtrack._recorder.run import Run
from provtrack._recorder.writer import Writer

# A context of its own keeps these series apart from any of the same name that the script logs.
CONTEXT = "autolog"
_MAX_MODELS = _MAX_OPTIMISERS = 8
_STEPS_TO_FIND_MODELS = 10


class StepLogger:
    """Holds losses and phases until an optimiser steps, which shows whose they are.

    Optimisers that take turns, as a GAN's do, share a step: the next begins when one comes again.
    """

    def __init__(self, run: Run, writer: Writer, resolver: AccessResolver) -> None:
        self.losses: list[object] = []
        self.phases: list[tuple[str, Timestamp, Timestamp]] = []
        self.wants_models = True
        self._run, self._resolver = run, resolver
        self._points, self._phase_timer = writer.points, writer.phases
        self.now = self._phase_timer.moment
        self._layouts: dict[str, bytes] = {}
        # An attempt that does not know where it resumed lets its points follow the earlier ones.
        self._knows_its_step = run.attempt == 1
        self._n_steps = 0
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._n_models = 0
        self._suffixes: dict[int, str] = {}  # by the id of the optimiser
        self._described: set[str] = set()
        self._in_this_step: set[int] = set()

    def resume_at(self, step: int) -> None:
        self._resolver.step, self._knows_its_step, self._in_this_step = step, True, set()

    def log_model(self, model: Any) -> None:
        if model is None or model in self._models or self._n_models >= _MAX_MODELS:
            return
        self._models.add(model)
        if next(model.parameters(), None) is not None:
            self._n_models += 1
            self._run.log_model(model, name=f"model{_suffix(self._n_models)}")

    def log_optimiser_step(self, optimiser: Any, began: Timestamp, *, is_new: bool) -> None:
        """An optimiser that `is_new` was made since the last step, and replaces those before it."""
        ended, key = self.now(), id(optimiser)
        if is_new:
            self._suffixes, self._in_this_step = {}, set()
        if key in self._in_this_step or not self._in_this_step:
            self._begin_step()
        self._in_this_step.add(key)
        suffix = self._suffixes.get(key)
        if suffix is None:
            suffix = self._add_optimiser(optimiser)
        self.phases.append((f"optimiser{suffix}", began, ended))
        step = self._log_pending(suffix)
        for number, group in enumerate(optimiser.param_groups):
            if (rate := group.get("lr")) is not None:
                name = f"lr{suffix}/group{number}" if number else f"lr{suffix}"
                self._points.log_one(name, rate, step, CONTEXT)

    def log_step_without_optimiser(self) -> None:
        """End a step of a loop that has no optimiser, or a step that a failure cut short."""
        if self.losses or self.phases:
            self._begin_step()
            self._log_pending("")

    def _begin_step(self) -> None:
        self._in_this_step.clear()
        self._resolver.step += 1
        self._n_steps += 1
        self.wants_models = self._n_steps < _STEPS_TO_FIND_MODELS

    def _add_optimiser(self, optimiser: Any) -> str:
        suffix = _suffix(min(len(self._suffixes) + 1, _MAX_OPTIMISERS))
        self._suffixes[id(optimiser)] = suffix
        if suffix not in self._described:
            self._described.add(suffix)
            settings = {"name": type(optimiser).__name__, **getattr(optimiser, "defaults", {})}
            known = {name: value for name, value in settings.items() if value is not None}
            self._run.log_params({f"optimizer{suffix}": known})
        return suffix

    def _log_pending(self, suffix: str) -> int | None:
        step = self._resolver.step - 1 if self._knows_its_step else None
        losses, phases, self.losses, self.phases = self.losses, self.phases, [], []
        if (
            not self._phase_timer.layouts
        ):  # the script times its own, and the step would count twice
            for name, began, ended in phases:
                if (layout := self._layouts.get(name)) is None:
                    layout = self._layouts[name] = phase_layout(name, "train", None)
                self._phase_timer.put_past(layout, step, began, ended)
        for loss in losses:
            self._points.log_one(f"loss{suffix}", loss, step, CONTEXT)
        return step


def _suffix(count: int) -> str:
    return str(count) if count > 1 else ""
