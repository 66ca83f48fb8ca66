"""Finds a trial's command and a run's trials, and names them so that two sweeps can be paired."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from provtrack._errors import RunStateError
from provtrack._format.events import Trial
from provtrack._format.paths import RUN_ID, StorePaths
from provtrack._storage.catalog.lookup import listings
from provtrack._storage.run import RunRecord

# A trial of these can run alone. For any other, the command runs all the trials beside it too.
_RUN_ALONE = ("hydra", "optuna")


class TrialKey(NamedTuple):
    """What tells a trial from the others of its parent, in any launch of the command."""

    source: str
    sweep: int
    number: int

    @classmethod
    def of(cls, trial: Trial) -> "TrialKey":
        return cls(trial.source, trial.sweep, trial.number)

    def __str__(self) -> str:
        study = f" of study {self.sweep + 1}" if self.sweep else ""
        return f"{self.source} trial {self.number}{study}"


TrialPath = tuple[TrialKey, ...]  # This leads from a run down to a trial. Its own is empty.


def label(path: TrialPath) -> str | None:
    return ", ".join(map(str, path)) or None


def runs_alone(trial: Trial | TrialKey) -> bool:
    return trial.source in _RUN_ALONE


def trial_of(record: RunRecord) -> Trial | None:
    """Return what marks the run as a trial: the last such event of its lowest rank."""
    writers = (writer for attempt in record.attempts for writer in attempt.writers)
    return next((writer.of(Trial)[-1] for writer in writers if writer.of(Trial)), None)


def enclosing_runs(record: RunRecord) -> list[RunRecord]:
    """List the command's run, the trials that lie between it and this run, and then this run."""
    runs, store = [record], record.paths.store
    while trial_of(runs[0]) is not None:
        parent = runs[0].first("parent") or ""
        is_known = RUN_ID.fullmatch(parent) and store.run(parent).writers()
        if not is_known or any(run.paths.id == parent for run in runs):
            raise RunStateError(
                f"Run {runs[0].paths.id} is a trial of run {parent}, which has its command and is "
                f"not in {store}. Bring that run here with `provtrack sync`."
            )
        runs.insert(0, RunRecord(store.run(parent)))
    return runs


class TrialFinder:
    """Finds trials among the runs that a store has when it is first asked."""

    def __init__(self, store: StorePaths) -> None:
        self._store = store

    @cached_property
    def _children(self) -> dict[str | None, list[str]]:
        children = defaultdict(list)
        for run in reversed(listings(self._store)):
            children[run.parent].append(run.id)
        return children

    def children(self, parent: RunRecord) -> dict[TrialKey, RunRecord]:
        """Return a run's own trials, oldest first. Of two with one key, the later counts."""
        found = {}
        for run_id in self._children.get(parent.paths.id, ()):
            record = RunRecord(self._store.run(run_id))
            trial = trial_of(record)
            if trial is not None:
                found[TrialKey.of(trial)] = record
        return found

    def tree(self, root: RunRecord, path: TrialPath = ()) -> dict[TrialPath, RunRecord]:
        """Return a run and all the trials within it."""
        runs = {path: root}
        for key, child in self.children(root).items():
            runs |= self.tree(child, (*path, key))
        return runs

    def find(self, root: RunRecord, trials: Sequence[Trial]) -> RunRecord | None:
        """Return the run at the end of these trials, each within the one before, if it exists."""
        for trial in trials:
            child = self.children(root).get(TrialKey.of(trial))
            if child is None:
                return None
            root = child
        return root
