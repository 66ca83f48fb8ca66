"""Records each trial of Optuna as a run, from `ask` to `tell`. `optimize` makes those calls too."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from provtrack._autolog.patching import Capture, after_import, watch
from provtrack._autolog.trials import replay

if TYPE_CHECKING:
    from provtrack._autolog.trials.scopes import OpenTrial


def follow(optuna: Any, capture: Capture) -> None:
    hooks = _OptunaHooks(capture)
    watch(optuna.Study, "ask", after=hooks.after_ask)
    watch(optuna.Trial, "_suggest", after=hooks.after_suggest)
    watch(optuna.Trial, "report", after=hooks.after_report)
    watch(sys.modules["optuna.study._tell"], "_tell_with_warning", after=hooks.after_tell)
    after_import("optuna_integration.pytorch_distributed.pytorch_distributed", hooks.watch_ranks)
    hooks.join_running_trial()
    wanted = replay.wanted("optuna")
    if wanted is not None:
        from provtrack._autolog.libraries.optuna_replay import replay_one_trial

        replay_one_trial(optuna, hooks.position_of, wanted)


class _OptunaHooks:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._open: dict[tuple[str, int], OpenTrial] = {}  # by the study's name and the number
        self._followed: OpenTrial | None = None  # on a rank that has no study

    def position_of(self, study: Any) -> int:
        return self._capture.trials.sweep_number("optuna", study.study_name)

    def join_running_trial(self) -> None:
        """`autolog` may be called inside the first trial, which then began before these hooks."""
        from provtrack._autolog.trials.script_stack import find_frame

        frame = find_frame("optuna.study._optimize", "_run_trial")
        if frame is not None:
            self.after_ask(frame.f_locals["trial"], frame.f_locals["study"])

    def after_ask(self, asked: Any, study: Any, *_: object, **__: object) -> None:
        from provtrack._autolog.trials.script_stack import frames
        from provtrack._format.events import Trial

        callers = (frame.f_globals.get("__name__") for frame in frames())
        caller = next(name for name in callers if not str(name).startswith("provtrack."))
        if str(caller).startswith("hydra_plugins."):
            return  # Hydra's sweeper makes a job of the trial, and that job is the run
        event = Trial(source="optuna", number=asked.number, sweep=self.position_of(study))
        trial = self._open[study.study_name, asked.number] = self._capture.trials.begin(event)
        _log_suggested(trial, asked.params)

    def after_suggest(self, value: object, asked: Any, name: str, *_: object, **__: object) -> None:
        trial = self._trial_of(asked)
        if trial is not None:
            _log_suggested(trial, {name: value})

    def after_report(self, result: None, asked: Any, value: Any, step: int) -> None:
        trial = self._trial_of(asked)
        if trial is not None:
            trial.log_intermediate_value(float(value), int(step))

    def after_tell(self, result: object, study: Any, trial: Any, *_: object, **__: object) -> None:
        from provtrack._autolog.trials.script_stack import find_frame

        number = getattr(trial, "number", trial)
        told = self._open.pop((study.study_name, number), None)
        if told is None or not told.run.is_open:
            return
        frozen = sys.modules["optuna.study._tell"]._get_frozen_trial(study, trial)
        if frozen.state.name == "PRUNED":
            told.describe(pruned_at=frozen.last_step)
            told.prune()
        elif frozen.state.name == "COMPLETE":
            directions = [direction.name[:3].lower() for direction in study.directions]
            told.log_values(frozen.values, study.metric_names, directions)
            told.end()
        else:
            frame = find_frame("optuna.study._optimize", "_run_trial")
            error = frame.f_locals.get("func_err") if frame else sys.exception()
            if frame and error is None:
                error = ValueError("The objective returned NaN, or no number for each direction.")
            told.end(error, has_failed=True)

    def watch_ranks(self, module: Any) -> None:
        watch(module.TorchDistributedTrial, "__init__", after=self._after_distributed_trial)

    def _after_distributed_trial(self, result: None, shared: Any, *_: object, **__: object) -> None:
        """A rank with no study joins rank 0's trial, and stays in it until the next."""
        from provtrack._format.events import Trial

        if shared._delegate is None:
            if self._followed is not None:
                self._followed.end()
            # Only the number is broadcast. Where it starts again, rank 0 has another study.
            last = self._followed.event if self._followed else None
            sweep = last.sweep + (shared.number <= last.number) if last else 0
            event = Trial(source="optuna", number=shared.number, sweep=sweep)
            self._followed = self._capture.trials.begin(event)

    def _trial_of(self, asked: Any) -> OpenTrial | None:
        trial = self._open.get((asked.study.study_name, asked.number))
        if trial is None or not trial.run.is_open:
            return None
        self._capture.trials.move_to_this_thread(trial)
        return trial


def _log_suggested(trial: OpenTrial, values: dict[str, Any]) -> None:
    from provtrack._recorder.calls.params import plain_metadata

    plain = plain_metadata(values, trial.capture.writer.channel.redactor)
    if not plain.items() <= trial.event.values.items():
        trial.log_params(values)
        trial.describe(values=trial.event.values | plain)
