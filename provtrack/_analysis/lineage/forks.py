"""Finds the checkpoint of another run that a run started from.

`docs/reference/analyses.md` gives the rules. Where they leave several checkpoints, none is chosen.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from provtrack._analysis.lineage.digest_index import MIN_DIGITS
from provtrack._analysis.lineage.first_points import FirstPoints, Series, counts_optimiser_steps
from provtrack._analysis.lineage.folding import group_by
from provtrack._analysis.lineage.record import LineageRecord, Occurrence, record_cells
from provtrack._analysis.lineage.runs import ContentIndex
from provtrack._errors import NotFoundError, short_repr
from provtrack._format.events import Fingerprint, Model, Rewind
from provtrack._format.paths import StorePaths
from provtrack._format.text import escape
from provtrack._storage.run import Attempt, RunRecord

T = TypeVar("T")
_CHECKPOINT_KINDS = frozenset({"checkpoint", "model", "weights"})
_CHECKPOINT_NAME = re.compile(
    r"\.(pth|ckpt|safetensors|distcp)$"
    r"|(ckpt|checkpoint|weights|model)[^/.]*(\.(pt|bin|pkl|pickle|npz|h5|tar|pth\.tar))?$",
    re.IGNORECASE,
)
_TENSORS_NAME = re.compile(r"\.(pt|bin|pth\.tar)$")  # Data has such names too.
_TEXT_NAME = re.compile(r"\.(txt|csv|tsv|json|jsonl|yaml|yml|toml|ini|cfg|py|sh|md)$")
_EVALUATION = re.compile(r"(?<![a-z])(val|valid|validation|eval|evaluation|test)(?![a-z])", re.I)
_MAX_LISTED = 5
_MIN_SIZE_RATIO = 0.8


@dataclass(frozen=True)
class Origin:
    """An input of a run, and the save of another run that it came from."""

    use: Occurrence
    save: Occurrence

    def __str__(self) -> str:
        step = "" if self.save.step is None else f" at step {self.save.step}"
        return f"{self.use.name} (saved by {self.save.run.id}{step})"


@dataclass(frozen=True)
class Search:
    """What was found: the origin, or the checkpoints that it may be, or why there is none."""

    origin: Origin | None = None
    candidates: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # checkpoints that no run in the store saved
    why_not: str = ""


class ForkFinder:
    """Looks at the store's index only once a run proves to have an input worth looking up."""

    def __init__(self, store: StorePaths) -> None:
        self._store = store

    @functools.cached_property
    def _index(self) -> ContentIndex:
        return ContentIndex(self._store)

    def search(self, record: RunRecord, choice: str | None = None) -> Search:
        """Find a run's origin. `choice` names an input, a save or a parent, and is trusted."""
        run = LineageRecord(self._store, record.paths.id, record_cells(record))
        if choice is not None:
            return self._chosen(run, choice)
        uses = list(filter(_may_be_checkpoint, run.uses))
        if not uses:
            return Search(why_not="it has no checkpoint among its inputs")
        points = FirstPoints(record)
        attempt = _starting_attempt(record, points)
        uses = [u for u in uses if u.attempt == attempt.number and _is_before_training(u, points)]
        origins = self._origins(run, uses, self._is_checkpoint)
        traced = {origin.use.identity for origin in origins}
        untraced = [u for u in uses if u.identity not in traced and not _is_own_save(run, u)]
        # What the parent read too is its data or its base model.
        shared = {use.identity for origin in origins for use in origin.save.run.uses}
        lost = _distinct(u.name for u in untraced if _says_weights(u) and u.identity not in shared)
        if not (origins or lost):
            names = _distinct(use.name for use in untraced if _TENSORS_NAME.search(use.name))
            if names:
                return Search(why_not=f"no run here saved {listed(names)} as a checkpoint")
            return Search(why_not="it loaded no checkpoint of another run before it trained")
        if not self._trains(run, attempt, points, origins):
            return Search(why_not="nothing shows that it trained, and did not only evaluate")
        if not origins:
            return Search(lost=lost, why_not=f"no run in this store saved {listed(lost)}")

        curves = points.of_attempt(attempt).values()
        declared = [origin for origin in origins if origin.save.run.id == run.parent]
        continued = [
            origin
            for origin in declared or origins
            if origin.save.step and any(curve.goes_on_from(origin.save.step) for curve in curves)
        ]
        if continued or declared:
            return _one_of(continued or declared, [])
        if not any(self._may_be_same_model(attempt, origin.save) for origin in origins):
            return Search(candidates=[f"{origin}, a model of another size" for origin in origins])
        return _one_of(origins, lost)

    def _may_be_same_model(self, attempt: Attempt, save: Occurrence) -> bool:
        """Tell a fine-tune, whose new head changes little, from a student beside its teacher."""
        own = [model.parameters for model in attempt.of(Model) if model.trainable_parameters]
        saved = [m.parameters for m in RunRecord(self._store.run(save.run.id)).of(Model)]
        pairs = list(itertools.product(own, saved))
        return not pairs or any(min(pair) >= _MIN_SIZE_RATIO * max(pair) for pair in pairs)

    def _chosen(self, run: LineageRecord, choice: str) -> Search:
        def is_chosen(use: Occurrence, save: Occurrence) -> bool:
            if _is_named(use, choice) or _is_named(save, choice):
                return True
            is_of_run = escape(choice) in (save.run.id, save.run.name)
            return is_of_run and self._is_checkpoint(use, save)

        origins = self._origins(run, run.uses, is_chosen)
        if origins:
            return _one_of(origins, [])
        if any(_is_named(use, choice) for use in run.uses):
            raise NotFoundError(
                f"No other run in {self._store} saved the input {short_repr(choice)} of run "
                f"{run.id}. If that run is in another store, sync it into this one."
            )
        inputs = listed(_distinct(use.name for use in run.uses)) or "none"
        raise NotFoundError(
            f"{short_repr(choice)} is no input of run {run.id}, nor a run whose checkpoint it "
            f"used. Its inputs: {inputs}."
        )

    def _origins(
        self,
        run: LineageRecord,
        uses: list[Occurrence],
        is_wanted: Callable[[Occurrence, Occurrence], bool],
    ) -> list[Origin]:
        """List each input's possible saves, with one for each run that made its bytes."""
        saves_of: dict[Occurrence, list[Occurrence]] = {}
        for use, *_ in group_by(uses, lambda use: use.identity):
            if use.content and not _is_own_save(run, use):
                saves = (s for s in self._index.producers(use.content) if s.run.id != run.id)
                saves_of[use] = [save for save in saves if is_wanted(use, save)]
        moments = {use: set(map(_moment, saves)) for use, saves in saves_of.items() if saves}
        origins = []
        for use, own in moments.items():
            # A file that is the same in many checkpoints says less than one that is in few of them.
            if any(other < own for other in moments.values()):
                continue
            for rivals in group_by(saves_of[use], functools.partial(_shared_files, use)):
                origins += [Origin(use, save) for save in _makers(use, rivals)]
        return origins

    def _is_checkpoint(self, use: Occurrence, save: Occurrence) -> bool:
        if "dataset" in (use.kind, save.kind):
            return False
        has_tensors = bool(_TENSORS_NAME.search(use.name))
        if save.n_files is not None and use.n_files is None:  # It may be the folder's tokenizer.
            return (_says_weights(use) or has_tensors) and (
                _says_weights(save) or save.step is not None
            )
        if _says_weights(use) or _says_weights(save):
            return True
        has_tensors = has_tensors or bool(_TENSORS_NAME.search(save.name))
        return has_tensors and (save.step is not None or bool(self._series_before(save)))

    def _series_before(self, save: Occurrence) -> set[Series]:
        record = RunRecord(self._store.run(save.run.id))
        attempts = record.attempts[save.attempt - 1 : save.attempt]  # none, if it was just removed
        return {series for each in attempts for series in FirstPoints(record).of_attempt(each)}

    def _trains(
        self, run: LineageRecord, attempt: Attempt, points: FirstPoints, origins: list[Origin]
    ) -> bool:
        curves = points.of_attempt(attempt)
        used = {use.identity for use in run.uses}
        if (
            any(origin.save.run.id == run.parent and not run.is_trial for origin in origins)
            or attempt.of(Fingerprint)
            or any(map(counts_optimiser_steps, curves))
            or any(_says_weights(save) and save.identity not in used for save in run.saves)
        ):
            return True
        training = {each for each in curves if not _EVALUATION.search(f"{each[0]} {each[1]}")}
        if not origins:
            return any("loss" in name.lower() for name, _ in training)
        return any(training & self._series_before(origin.save) for origin in origins)


def listed(names: list[str]) -> str:
    more = f", and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def _starting_attempt(record: RunRecord, points: FirstPoints) -> Attempt:
    """Return the attempt in which the run's current history begins."""
    first = 0
    for index, attempt in enumerate(record.attempts):
        if any(event.step <= 0 or event.resumed_at == 0 for event in attempt.of(Rewind)):
            first = index
    return next(filter(points.of_attempt, record.attempts[first:]), record.attempts[-1])


def _is_before_training(use: Occurrence, points: FirstPoints) -> bool:
    writer, seq = use.calls[0]
    return all(seq < curve.second_seq for curve in points.of_writer(writer).values())


def _is_own_save(run: LineageRecord, use: Occurrence) -> bool:
    content = use.content
    return content is not None and any(
        save.content
        and (save.identity == use.identity or save.content.holds(content))
        and run.may_have_made(save, use)
        for save in run.saves
    )


def _may_be_checkpoint(use: Occurrence) -> bool:
    return use.kind in _CHECKPOINT_KINDS or (use.kind == "file" and not _TEXT_NAME.search(use.name))


def _says_weights(item: Occurrence) -> bool:
    return item.kind in _CHECKPOINT_KINDS or bool(_CHECKPOINT_NAME.search(item.name))


def _is_named(item: Occurrence, choice: str) -> bool:
    is_digest = len(choice) >= MIN_DIGITS and (item.sha256 or "").startswith(choice)
    return is_digest or item.name == escape(choice) or item.path == escape(os.path.abspath(choice))


def _moment(save: Occurrence) -> tuple[str, int, int | None]:
    """Files with one moment are one checkpoint, such as a model and its optimiser, or shards."""
    return save.run.id, save.attempt, save.step


def _shared_files(use: Occurrence, save: Occurrence) -> frozenset[str]:
    return use.content.files & save.content.files if use.content and save.content else frozenset()


def _makers(use: Occurrence, saves: list[Occurrence]) -> list[Occurrence]:
    """Of saves of the same bytes, keep the first of each run that may be their source."""

    def is_passed_on(save: Occurrence) -> bool:
        return any(read.identity == save.identity and read.precedes(save) for read in save.run.uses)

    saves = _preferring(saves, lambda save: not is_passed_on(save))
    saves = _preferring(saves, lambda save: save.run.id == use.run.parent)
    at_path = _preferring(saves, lambda save: save.path == use.path)
    makers = []
    for own in group_by(saves, lambda save: save.run.id):
        if any(save in at_path for save in own):
            own = _preferring(own, lambda save: save.step is not None)
            own = _preferring(own, lambda save: save.path == use.path)
            makers.append(_preferring(own, lambda save: not save.is_rewound)[0])
    return makers


def _one_of(origins: list[Origin], lost: list[str]) -> Search:
    """Take the origins for one checkpoint, if they are of one moment and nothing else may be it."""

    def key(origin: Origin) -> object:
        # Saves with no step are told apart by when they were logged, unless ranks made one each.
        save = origin.save
        is_apart = save.step is None and any(
            other.save is not save and other.save.run is save.run and other.save.ranks == save.ranks
            for other in origins
        )
        return save if is_apart else _moment(save)

    distinct = [group[0] for group in group_by(origins, key)]
    if len(distinct) == 1 and not lost:
        return Search(distinct[0])
    unsaved = [f"{name} (saved by no run here)" for name in lost]
    return Search(candidates=[*map(str, distinct), *unsaved])


def _preferring(items: list[T], is_better: Callable[[T], bool]) -> list[T]:
    return list(filter(is_better, items)) or items


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
