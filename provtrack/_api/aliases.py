"""Reading, setting and removing the aliases of a store."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from provtrack._api.maintenance import check_changeable
from provtrack._api.run_view import RunView
from provtrack._api.saves import Save, entry_of, save_of
from provtrack._api.store import Store
from provtrack._errors import BadTypeError, BadValueError, StoreError, short_repr, warn
from provtrack._format.events import AliasMoved
from provtrack._format.paths import StorePaths
from provtrack._format.text import map_text, unescape
from provtrack._storage import aliases
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.retention import files_of, take_back

__all__ = ["Alias", "AliasMove"]


@dataclass(frozen=True)
class AliasMove:
    """One change of an alias.

    Attributes:
        time: When it was made.
        user: Who made it, if that is known.
        host: The machine on which it was made.
        by_run: The id of the run whose script made it, or None.
        save: What the alias named from then on, or None if it was removed.
        previous: What it named until then, or None.
    """

    time: datetime
    user: str | None
    host: str | None
    by_run: str | None
    save: Save | None
    previous: Save | None


@dataclass(frozen=True)
class Alias:
    """A store-wide name for one save. Write it as `@name` wherever a file or a run is meant.

    Attributes:
        name: The name, without `@`.
        save: What it names now, or None if it has been removed.
        history: Its moves, oldest first.
        rivals: Moves that were made elsewhere at the same time, and lost only by the clocks.
            Setting the alias again clears them.
    """

    name: str
    save: Save | None
    history: list[AliasMove]
    rivals: list[AliasMove]


def read(store: StorePaths, name: str) -> Alias:
    log = aliases.find_alias(store, aliases.checked_name(name))
    if log.damaged:
        raise StoreError(log.damage)
    return _as_alias(store, log)


def read_all(store: StorePaths) -> list[Alias]:
    logs = aliases.read_aliases(store)
    for log in logs:
        if log.damaged:
            warn(log.damage)
    return [_as_alias(store, log) for log in logs if log.target and not log.damaged]


def of_run(view: RunView) -> list[Alias]:
    """Return the aliases that now name a save of this run."""
    return [a for a in read_all(view._paths.store) if a.save and a.save.run_id == view.id]


def save_named(store: Store, name: str) -> Save:
    """Return what `@name` stands for, or raise with the reason why nothing does."""
    return save_of(store._paths, aliases.resolve(store._paths, name))


def set_alias(store: StorePaths, name: str, save: Save | str) -> Alias:
    check_changeable(store)
    name = aliases.checked_name(name)
    if isinstance(save, str) and save.startswith("@"):
        save = save_of(store, aliases.resolve(store, save))
    if not isinstance(save, Save):
        raise BadTypeError(
            f"{short_repr(save)} is not a save. Pass one from RunView.find_save or best_save, or "
            'another alias, as "@staging".'
        )
    target = save._target
    record, entry = entry_of(save_of(store, target))
    if entry.content is None and record.status != "running":
        raise BadValueError(f"{save} has no digest, so no alias can name it. Choose another save.")
    _check_has_bytes(store, save, entry)
    written = aliases.write_move(store, name, target, by_run=_open_run_id(save.run_id))
    try:
        _check_has_bytes(store, save, entry_of(save_of(store, target))[1])
    except StoreError:  # It was pruned and purged while the move was being written.
        if written is not None:
            written.unlink()
        raise
    return read(store, name)


def remove_alias(store: StorePaths, name: str) -> Alias:
    check_changeable(store)
    name = aliases.checked_name(name)
    aliases.find_alias(store, name)
    aliases.write_move(store, name, None)
    return read(store, name)


def _open_run_id(preferred: str) -> str | None:
    """Return the run that this process has open, if it has one."""
    from provtrack._recorder.lifecycle.active import ACTIVE  # reading must not load the recorder

    ids = [run.id for run in ACTIVE.open.copy()]
    return preferred if preferred in ids else next(iter(ids), None)


def _check_has_bytes(store: StorePaths, save: Save, entry: ArtifactEntry) -> None:
    """Take back a pruned save's objects from the trash, and raise if any has gone for good."""
    digests: Collection[str] = files_of(store, entry.content) if entry.pruned else ()
    take_back(store, digests)
    if not all(any(path.exists() for path in store.places_of(digest)) for digest in digests):
        raise StoreError(f"{save} has been pruned, and its bytes are gone. Choose another save.")


def _as_alias(store: StorePaths, log: aliases.AliasLog) -> Alias:
    by_writer = {move.writer: move for move in log.moves}

    def as_move(move: AliasMoved) -> AliasMove:
        replaced = [by_writer[writer] for writer in move.replaces if writer in by_writer]
        save, previous = (
            save_of(store, each.target) if each and each.target else None
            for each in (move, replaced[-1] if replaced else None)
        )
        user, host = map_text([move.user, move.host], unescape)
        return AliasMove(move.time, user, host, move.by_run, save, previous)

    history = list(map(as_move, log.moves))
    return Alias(unescape(log.name), history[-1].save, history, list(map(as_move, log.rivals)))
