"""Picks one save of a run: by its name and step, or as the best by a metric."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from provtrack._analysis.save_scores import Direction, Score, Scorer
from provtrack._api import arguments
from provtrack._api.formatting import abbreviated_list
from provtrack._api.summary import series_summaries
from provtrack._errors import NotFoundError, short_repr, warn
from provtrack._format.events import AliasTarget
from provtrack._format.paths import StorePaths
from provtrack._format.text import unescape
from provtrack._format.weights import is_checkpoint
from provtrack._storage import artifact_lookup
from provtrack._storage.artifacts import ArtifactEntry, missing_ranks, read_artifacts
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.redacted import artifact_path
from provtrack._storage.retention import save_named_by
from provtrack._storage.run import RunRecord

__all__ = ["Direction", "Save", "Score"]


@dataclass(frozen=True)
class Save:
    """One save of an artifact. Get one from `RunView.find_save` or `best_save`, or from an `Alias`.

    Attributes:
        run_id: The run that saved it.
        name: The artifact's name.
        step: Its step, or None.
        sha256: Its digest, or None if it had not been hashed yet.
        score: Its `metric` and `value`, if it was chosen as the best.
    """

    run_id: str
    name: str
    step: int | None
    sha256: str | None
    score: Score | None = field(compare=False)
    _store: StorePaths = field(repr=False, compare=False)
    _target: AliasTarget = field(repr=False, compare=False)

    def path(self, *, redacted: bool = False) -> Path:
        """Find the save's file or directory on this machine, and check its digest.

        Args:
            redacted: As for `RunView.artifact_path`.

        Returns:
            A path that may lie inside the store, so copy it before you change it.

        Raises:
            NotFoundError: The run is no longer in the store.
            StoreError: The bytes have been pruned, or have changed or gone.
        """
        return artifact_path(*entry_of(self), in_store=False, redacted=redacted)

    def __str__(self) -> str:
        step = "" if self.step is None else f" at step {self.step}"
        return f"{self.name}{step} of run {self.run_id}"


def save_of(store: StorePaths, target: AliasTarget, score: Score | None = None) -> Save:
    name = unescape(target.artifact)
    return Save(target.run_id, name, target.step, target.sha256, score, store, target)


def entry_of(save: Save) -> tuple[RunRecord, ArtifactEntry]:
    record = RunRecord(save._store.run(save.run_id))
    entry = save_named_by(save._target, read_artifacts(record))
    if entry is None:
        raise NotFoundError(f"{save} is not in {save._store}. Sync that run here.")
    return record, entry


def find_save(
    record: RunRecord, name: str, step: int | Literal["last"] | None, sha256: str | None
) -> Save:
    name, digits = arguments.names([name])[0], (arguments.label("sha256", sha256) or "").lower()
    number = None if step == "last" else arguments.number("step", step)
    newest = artifact_lookup.find(record, name, number)
    if newest.event.role != "output":
        raise NotFoundError(
            f"Run {record.paths.id} only used {name!r}, and did not save it. Name the run that "
            "did, which `provtrack why` finds."
        )
    if step == "last" and not digits:
        return _as_save(record, newest)
    fitting = [
        save
        for save in _saves(record)
        if save.event.name == name
        and number in (None, save.event.step)
        and (save.content.sha256 if save.content else "").startswith(digits)
    ]
    if not fitting:
        raise NotFoundError(
            f"Run {record.paths.id} has no {name!r} whose digest starts with {short_repr(sha256)}. "
            f"`provtrack show {record.paths.id} --json` lists its saves."
        )
    fitting = [save for save in fitting if save.current] or fitting
    if _differ(fitting):
        raise _ambiguous(record, name, fitting)
    return _as_save(record, ([save for save in fitting if save.stored] or fitting)[-1])


def best_save(
    record: RunRecord, name: str | None, metric: str | None, direction: Direction | None
) -> Save:
    saves = _saves(record)
    if name is None:
        saves = [save for save in saves if is_checkpoint(save.event)] or saves
    else:
        wanted = arguments.names([name])[0]
        artifact_lookup.find(record, wanted, None)  # It raises, with the names that there are.
        saves = [save for save in saves if save.event.name == wanted]
    scorer = scorer_of(record, metric, direction)
    lacking = missing_ranks(record, saves)
    ranked, *other_readings = scorer.rankings(
        [s for s, ranks in zip(saves, lacking, strict=True) if not ranks]
    )
    if not ranked:
        raise NotFoundError(
            f"Run {record.paths.id} has no save with a value of {scorer.metric!r}. Log a "
            "checkpoint with the step of that metric."
        )
    best, score = ranked[0]
    for rival, _ in (reading[0] for reading in other_readings if reading):
        if rival.content != best.content:
            warn(
                f"In run {record.paths.id}, each save lies between two values of {scorer.metric}. "
                f"The one before it was used. If the script saves first and evaluates afterwards, "
                f"the best is {rival.event.name!r} at step {rival.event.step}."
            )
    equals = [save for save, other in ranked if other == score and save.attempt == best.attempt]
    if _differ(equals):
        names = abbreviated_list((repr(save.event.name) for save in equals), 5)
        raise NotFoundError(
            f"Run {record.paths.id} has {len(equals)} different saves for its best "
            f"{scorer.metric}, at step {score.step}: {names}. Name the artifact, or one save."
        )
    return _as_save(record, ([save for save in equals if save.stored] or equals)[0], score)


def scorer_of(record: RunRecord, metric: str | None, direction: Direction | None) -> Scorer:
    arguments.choice("direction", direction, [None, "min", "max"])
    summaries = series_summaries(record, cached_summary(record.paths))
    return Scorer(record, summaries, arguments.label("metric", metric), direction)


def _saves(record: RunRecord) -> list[ArtifactEntry]:
    return [entry for entry in read_artifacts(record) if entry.event.role == "output"]


def _differ(saves: list[ArtifactEntry]) -> bool:
    return len({save.content.sha256 if save.content else id(save) for save in saves}) > 1


def _ambiguous(record: RunRecord, name: str, saves: list[ArtifactEntry]) -> NotFoundError:
    steps = [str(save.event.step) for save in reversed(saves)]
    if len(set(steps)) > 1 and "None" not in steps:
        remedy = f"--step (in Python, step=), as one of {abbreviated_list(steps, 5)}"
    else:
        digests = (save.content.sha256[:12] for save in reversed(saves) if save.content)
        remedy = f"--sha256 (in Python, sha256=), as one of {abbreviated_list(digests, 5)}"
    return NotFoundError(
        f"Run {record.paths.id} has {len(saves):,} saves of {name!r}. Choose one with {remedy}; "
        "or take the newest with `--step last`, or the best with --best."
    )


def _as_save(record: RunRecord, entry: ArtifactEntry, score: Score | None = None) -> Save:
    target = AliasTarget(
        run_id=record.paths.id,
        save=entry.call_ids[0],
        artifact=entry.event.name,
        step=entry.event.step,
        sha256=entry.content.sha256 if entry.content else None,
    )
    return save_of(record.paths.store, target, score)
