"""Releases the bytes of the saves that are not worth keeping."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from provtrack._analysis.save_scores import Direction, Scorer
from provtrack._api import arguments
from provtrack._api.maintenance import check_changeable, check_undamaged, find_runs
from provtrack._api.progress import current_listener
from provtrack._api.saves import scorer_of
from provtrack._api.store_upkeep import StoreUpkeep
from provtrack._errors import BadTypeError, BadValueError, NotFoundError, short_repr
from provtrack._format.events import Pruned
from provtrack._format.paths import StorePaths
from provtrack._format.text import unescape
from provtrack._format.weights import is_checkpoint
from provtrack._maintenance.edit import record_edit
from provtrack._recorder.calls import checks
from provtrack._storage import retention
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.editor import check_writable, user_name
from provtrack._storage.run import RunRecord
from provtrack._storage.save_series import series_name, shared_name

__all__ = ["PruneResult", "SaveFate", "carry_out", "shared_name"]

_AGE = re.compile(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhdwy])")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


@dataclass(frozen=True)
class SaveFate:
    """What `Store.prune` decided for one save.

    Attributes:
        run_id: The run that saved it.
        name: The artifact's name.
        series: What it shares with the saves that it replaces, or is replaced by.
        step: Its step, or None.
        sha256: Its digest.
        size_bytes: Its size.
        kept_as: Why it stays, such as `last`, `best`, `@production` or `used by RUN`. It is empty
            for a save that is released.
    """

    run_id: str
    name: str
    series: str
    step: int | None
    sha256: str
    size_bytes: int
    kept_as: str


@dataclass(frozen=True)
class PruneResult:
    """What `Store.prune` did or, in a dry run, would do.

    Attributes:
        released: The saves whose bytes are released.
        kept: The other saves that the store holds.
        freed_bytes: The space that `gc` can then free. Bytes that something else shares stay.
        skipped: Why some saves were left as they are, by the id of their run.
    """

    released: list[SaveFate]
    kept: list[SaveFate]
    freed_bytes: int
    skipped: dict[str, str]
    _saves: dict[str, list[ArtifactEntry]] = field(repr=False, compare=False)  # those released


@dataclass(frozen=True)
class PruneRule:
    """The arguments of `Store.prune` that say what to keep."""

    keep_last: int | None
    keep_best: int | None
    older_than: timedelta | str | None
    only: str | None
    metric: str | None
    direction: Direction | None


def plan(store: StorePaths, runs: Sequence[str], rule: PruneRule) -> PruneResult:
    """Decide the fate of every save that these runs, or all, hold in the store."""
    cutoff = _check(rule)
    check_changeable(store)
    chosen = find_runs(store, runs)
    check_undamaged(store, "Restore or remove those runs first.")
    by_run: dict[str, list[ArtifactEntry]] = {}
    reasons: dict[int, str] = {}  # by the id of the save
    skipped: dict[str, str] = {}
    for paths in current_listener().through(chosen):
        record = RunRecord(paths)
        all_series = list(retention.stored_series(record).values())
        by_run[paths.id] = [save for series in all_series for save in series]
        try:
            needs_scores = rule.keep_best and all_series
            scorer = scorer_of(record, rule.metric, rule.direction) if needs_scores else None
        except NotFoundError as error:
            if runs:
                raise
            skipped[paths.id] = str(error)
            reasons |= dict.fromkeys(map(id, by_run[paths.id]), "no metric")
            continue
        for series in all_series:
            reasons |= _reasons(series, rule, cutoff, scorer, is_live=record.status == "running")
    _protect(store, by_run, reasons)
    released = {run: [s for s in saves if id(s) not in reasons] for run, saves in by_run.items()}
    fates = [_fate(run, s, reasons.get(id(s), "")) for run, saves in by_run.items() for s in saves]
    return PruneResult(
        released=[fate for fate in fates if not fate.kept_as],
        kept=[fate for fate in fates if fate.kept_as],
        freed_bytes=_freed_bytes(store, released),
        skipped=skipped,
        _saves={run: saves for run, saves in released.items() if saves},
    )


def carry_out(opened: StoreUpkeep, result: PruneResult) -> None:
    """Record a plan. What an alias or a run has come to need since then, `gc` still keeps."""
    store = opened._paths
    for run_id in result._saves:
        check_writable(store, store.run(run_id).events)
    for run_id, saves in result._saves.items():
        record_edit(store.run(run_id), Pruned(saves=_call_ids(saves), user=user_name()))


def _check(rule: PruneRule) -> datetime | None:
    """Check the rule, and return the time after which every save is kept."""
    if rule.keep_last is None and rule.keep_best is None:
        raise BadValueError(
            "Say what to keep, with --keep-last N, --keep-best N or both (in Python, keep_last= "
            "and keep_best=). With `--keep-last 0`, only what an alias or another run needs stays."
        )
    for what, count in (("keep_last", rule.keep_last), ("keep_best", rule.keep_best)):
        checks.integer(0 if count is None else count, what, range(2**63))
    arguments.label("only", rule.only)
    arguments.choice("direction", rule.direction, [None, "min", "max"])
    age = rule.older_than
    if isinstance(age, str):
        match = _AGE.fullmatch(age.strip())
        if match is None:
            raise BadValueError(
                f"{short_repr(age)} is not an age. Give a number and one of the units s, m "
                "(minutes), h, d, w and y, as in 30d."
            )
        age = timedelta(seconds=min(float(match[1]) * _UNIT_S[match[2]], 1000 * _UNIT_S["y"]))
    if age is not None and not isinstance(age, timedelta):
        raise BadTypeError(f'older_than={short_repr(age)} has no unit. Pass "30d" or a timedelta.')
    return None if age is None else datetime.now(UTC) - age


def _reasons(
    series: retention.Series,
    rule: PruneRule,
    cutoff: datetime | None,
    scorer: Scorer | None,
    *,
    is_live: bool,
) -> dict[int, str]:
    """Say why the rule keeps those saves of a series that it does, by the id of each."""
    kept: dict[str, list[ArtifactEntry]] = {}
    # A live run may have to resume from its newest save.
    kept["last"] = retention.newest(series, max(rule.keep_last or 0, is_live))
    if scorer is not None:
        for reason, ranked in zip(("best", "maybe best"), scorer.rankings(series), strict=False):
            steps = list(dict.fromkeys(score.step for _, score in ranked))[: rule.keep_best]
            kept[reason] = [save for save, score in ranked if score.step in steps]
        if not kept["best"]:
            kept[f"no {scorer.metric}"] = series
    if cutoff is not None:
        kept["recent"] = [save for save in series if save.event.time > cutoff]
    if rule.only is None:
        # Numbered samples or data files need not replace one another, as checkpoints do.
        others = {save.event.name: save for save in series if not is_checkpoint(save.event)}
        kept["no checkpoint"] = list(others.values())
    else:
        names = [(save, unescape(save.event.name)) for save in series]
        kept["other name"] = [s for s, name in names if not fnmatch.fnmatchcase(name, rule.only)]
    return {id(save): reason for reason, saves in reversed(kept.items()) for save in saves}


def _protect(
    store: StorePaths, by_run: dict[str, list[ArtifactEntry]], reasons: dict[int, str]
) -> None:
    """Add a reason for each remaining save that an alias names, or that another run has used."""
    doomed = [(run, s) for run, saves in by_run.items() for s in saves if id(s) not in reasons]
    protection = retention.Protection(store, [save for _, save in doomed])
    for run_id, save in doomed:
        reason = protection.reason(run_id, save, by_run[run_id])
        if reason:
            reasons[id(save)] = unescape(reason)


def _fate(run_id: str, save: ArtifactEntry, kept_as: str) -> SaveFate:
    assert save.content is not None  # it is stored
    event, content = save.event, save.content
    names = unescape(event.name), unescape(series_name(event))
    return SaveFate(run_id, *names, event.step, content.sha256, content.size_bytes, kept_as)


def _freed_bytes(store: StorePaths, released: dict[str, list[ArtifactEntry]]) -> int:
    saves = [save for of_run in released.values() for save in of_run]
    sizes = {d: size for s in saves for d, size in retention.files_of(store, s.content).items()}
    ids = {run: _call_ids(of_run) for run, of_run in released.items()}
    needed = retention.needed_by_store(store, ids) if saves else set()
    return sum(size for digest, size in sizes.items() if digest not in needed)


def _call_ids(saves: list[ArtifactEntry]) -> list[str]:
    return [call for save in saves for call in save.call_ids]
