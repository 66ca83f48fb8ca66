"""A training loop's losses, learning rates, models and times, recorded step by step."""

import weakref
from typing import Any

from provtrack._autolog.files.ledger import Ledger
from provtrack._recorder.calls.phases import Timestamp, phase_layout
from provtrack._recorder.run import Run

# A context of its own keeps these series apart from any of the same name that the script logs.
CONTEXT = "autolog"
_MAX_MODELS = _MAX_OPTIMISERS = 8
_STEPS_TO_FIND_MODELS = 10


class Steps:
    """Losses and phases wait for the optimiser that they lead to, which says whose they are.

    Optimisers that take turns, as a GAN's do, share a step: the next begins when one comes again.
    """

    def __init__(self, run: Run, ledger: Ledger) -> None:
        assert run._writer is not None
        self.losses: list[object] = []
        self.phases: list[tuple[str, Timestamp, Timestamp]] = []
        self.wants_models = True
        self._run, self._ledger = run, ledger
        self._points, self._timer = run._writer.points, run._writer.phases
        self.moment = self._timer.moment
        self._layouts: dict[str, bytes] = {}
        # An attempt that does not know where it resumed leaves its points to follow the last's.
        self._knows_its_step = run.attempt == 1
        self._n_steps = 0
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._n_models = 0
        self._suffixes: dict[int, str] = {}  # by the id of the optimiser
        self._described: set[str] = set()
        self._in_this_step: set[int] = set()

    def resume_at(self, step: int) -> None:
        self._ledger.step, self._knows_its_step, self._in_this_step = step, True, set()

    def model(self, model: Any) -> None:
        if model is None or model in self._models or self._n_models >= _MAX_MODELS:
            return
        self._models.add(model)
        if next(model.parameters(), None) is not None:
            self._n_models += 1
            self._run.log_model(model, name=f"model{_suffix(self._n_models)}")

    def stepped(self, optimiser: Any, began: Timestamp, *, is_fresh: bool) -> None:
        """One that `is_fresh` was made since the last step, and takes over from those before it."""
        ended, key = self.moment(), id(optimiser)
        if is_fresh:
            self._suffixes, self._in_this_step = {}, set()
        if key in self._in_this_step or not self._in_this_step:
            self._begin_step()
        self._in_this_step.add(key)
        if (suffix := self._suffixes.get(key)) is None:
            suffix = self._introduce(optimiser)
        self.phases.append((f"optimiser{suffix}", began, ended))
        step = self._record(suffix)
        for number, group in enumerate(optimiser.param_groups):
            if (rate := group.get("lr")) is not None:
                name = f"lr{suffix}/group{number}" if number else f"lr{suffix}"
                self._points.log_one(name, rate, step, CONTEXT)

    def stepped_by_hand(self) -> None:
        """For a loop with no optimiser, and for the step that a failure cut short."""
        if self.losses or self.phases:
            self._begin_step()
            self._record("")

    def _begin_step(self) -> None:
        self._in_this_step.clear()
        self._ledger.step += 1
        self._n_steps += 1
        self.wants_models = self._n_steps < _STEPS_TO_FIND_MODELS

    def _introduce(self, optimiser: Any) -> str:
        suffix = _suffix(min(len(self._suffixes) + 1, _MAX_OPTIMISERS))
        self._suffixes[id(optimiser)] = suffix
        if suffix not in self._described:
            self._described.add(suffix)
            settings = {"name": type(optimiser).__name__, **getattr(optimiser, "defaults", {})}
            known = {name: value for name, value in settings.items() if value is not None}
            self._run.log_params({f"optimizer{suffix}": known})
        return suffix

    def _record(self, suffix: str) -> int | None:
        step = self._ledger.step - 1 if self._knows_its_step else None
        losses, phases, self.losses, self.phases = self.losses, self.phases, [], []
        if not self._timer.layouts:  # the script times its own, and the step would count twice
            for name, began, ended in phases:
                if (layout := self._layouts.get(name)) is None:
                    layout = self._layouts[name] = phase_layout(name, "train", None)
                self._timer.put_past(layout, step, began, ended)
        for loss in losses:
            self._points.log_one(f"loss{suffix}", loss, step, CONTEXT)
        return step


def _suffix(count: int) -> str:
    return str(count) if count > 1 else ""
