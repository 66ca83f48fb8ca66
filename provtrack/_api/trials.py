"""Leads from the run of a command to its trials, and back."""

from provtrack._analysis.query.run_row import RunRow
from provtrack._api.run_view import RunView
from provtrack._format.events import Trial
from provtrack._storage.catalog.lookup import children_of
from provtrack._storage.run import RunRecord

__all__ = ["Trial", "command_of", "trial_of", "trials_of"]


def trial_of(record: RunRecord) -> Trial | None:
    """Return which trial of its parent the run is. A later event replaces an earlier one."""
    return next(reversed(record.of(Trial)), None)


def trials_of(view: RunView) -> list[RunRow]:
    """List a run's trials in the order in which they began. Its forks are not among them."""
    store = view._paths.store
    children = children_of(view._paths)
    return [
        RunRow(store, run) for run in reversed(children) if trial_of(RunRecord(store.run(run.id)))
    ]


def command_of(view: RunView) -> RunView:
    """Return the run that this one is a trial of, if that is in the store, and else this one."""
    if view.parent is None or trial_of(RunRecord(view._paths)) is None:
        return view
    parent = view._paths.store.run(view.parent)
    return RunView(parent) if parent.writers() else view
