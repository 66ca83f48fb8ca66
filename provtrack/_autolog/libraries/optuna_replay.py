"""Has an Optuna script run one recorded trial again, for `provtrack reproduce`."""

from collections.abc import Callable
from typing import Any

from provtrack._autolog.patching import replace, watch
from provtrack._format.text import from_json_value


def replay_one_trial(
    optuna: Any, position_of: Callable[[Any], int], wanted: dict[str, Any]
) -> None:
    """Have the script run the wanted trial and then exit. Studies before its own run whole."""
    values = from_json_value(wanted["values"])
    create_study, ask, optimize = optuna.create_study, optuna.Study.ask, optuna.Study.optimize
    should_prune, load_study = optuna.Trial.should_prune, optuna.load_study

    def is_wanted(study: Any) -> bool:
        return bool(position_of(study) == wanted["sweep"])

    def create_in_memory(*, storage: object = None, **options: Any) -> Any:
        return create_study(**options)  # the user's storage must not gain a trial

    def load_into_memory(**options: Any) -> Any:
        directions = load_study(**options).directions
        return create_in_memory(**options, directions=directions)

    def ask_for_wanted(study: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_wanted(study):
            return ask(study, *args, **kwargs)
        # A study with nothing in it, not even queued trials, up to the wanted trial's number.
        empty = create_study(study_name=study.study_name, directions=study.directions)
        study._storage, study._study_id = empty._storage, empty._study_id
        skipped = optuna.trial.create_trial(state=optuna.trial.TrialState.FAIL)
        study.add_trials([skipped] * wanted["number"])
        study.enqueue_trial(values)
        optuna.Study.ask = ask
        return ask(study, *args, **kwargs)

    def optimize_once(study: Any, func: Any, *args: Any, **kwargs: Any) -> None:
        if is_wanted(study):
            optimize(study, func, n_trials=1)
            raise SystemExit(0)
        optimize(study, func, *args, **kwargs)

    def prune_as_before(trial: Any) -> bool:
        if not is_wanted(trial.study):
            return bool(should_prune(trial))
        last_step = trial.storage.get_trial(trial._trial_id).last_step
        return wanted["pruned_at"] is not None and last_step == wanted["pruned_at"]

    def exit_after_wanted(result: object, study: Any, trial: Any, *_: object, **__: object) -> None:
        if is_wanted(study) and getattr(trial, "number", trial) == wanted["number"]:
            raise SystemExit(0)

    replace(optuna, "create_study", create_in_memory)
    replace(optuna, "load_study", load_into_memory)
    optuna.Study.ask, optuna.Study.optimize = ask_for_wanted, optimize_once
    optuna.Trial.should_prune = prune_as_before
    watch(optuna.Study, "tell", after=exit_after_wanted)
