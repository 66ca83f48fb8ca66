"""Aliases: store-wide names for saves. Each move of one is a file, and the files are its history.

A move lists the moves that it replaces. So the files of two stores merge by being put together,
and a reader can tell when two moves were made without knowledge of each other.
"""

import difflib
import graphlib
import re
import socket
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from provtrack._errors import (
    BadTypeError,
    BadValueError,
    NotFoundError,
    StoreError,
    short_repr,
    warn,
)
from provtrack._format.atomic import write_atomically
from provtrack._format.events import AliasMoved, AliasTarget
from provtrack._format.lines import encode_event, scan_events
from provtrack._format.paths import RUN_ID, StorePaths, WriterId, names_in, stable_hex
from provtrack._format.sharing import make_folder
from provtrack._format.text import escape
from provtrack._storage.editor import LATER_LAUNCH, changing, user_name

_NAME = re.compile(r"[^\s@\x00-\x1f\x7f][^\x00-\x1f\x7f]{0,399}(?<!\s)")


@dataclass(frozen=True)
class AliasLog:
    """The moves of one alias, oldest first, and its files that could not be read."""

    folder: Path
    moves: list[AliasMoved]
    damaged: list[str]  # the writers of those that no later move has replaced

    @property
    def name(self) -> str:
        return self.moves[-1].name if self.moves else self.folder.name

    @cached_property
    def heads(self) -> list[AliasMoved]:
        """The moves that none has replaced. The last of them is in force."""
        replaced = {writer for move in self.moves for writer in move.replaces}
        return [move for move in self.moves if move.writer not in replaced]

    @property
    def target(self) -> AliasTarget | None:
        return self.moves[-1].target if self.moves else None

    @property
    def rivals(self) -> list[AliasMoved]:
        """The moves that the one in force did not know of, and that name other content."""
        return [move for move in self.heads if _content_of(move.target) != _content_of(self.target)]

    @property
    def damage(self) -> str:
        path = self.folder / f"{self.damaged[0]}.jsonl"
        return (
            f"{path} is damaged, so it is not known what @{self.name} names. Restore that file, or "
            "set the alias again."
        )


def _content_of(target: AliasTarget | None) -> str | None:
    return None if target is None else target.sha256 or target.save


def checked_name(name: object) -> str:
    """Return an alias's name, which may be given with its `@`."""
    if not isinstance(name, str):
        raise BadTypeError(f"An alias is named by a string, not {short_repr(name)}.")
    if not _NAME.fullmatch(name.removeprefix("@")):
        raise BadValueError(
            f"{short_repr(name)} cannot be an alias. Use 1 to 400 characters on one line, such as "
            "`production`, with no space at either end."
        )
    return name.removeprefix("@")


def read_alias(store: StorePaths, name: str) -> AliasLog:
    store.refresh_aliases()
    return _read(store, store.aliases / stable_hex(16, escape(name)))


def read_aliases(store: StorePaths) -> list[AliasLog]:
    """Read every alias, with those that have been removed, in the order of their names."""
    store.refresh_aliases()
    logs = (_read(store, store.aliases / folder) for folder in names_in(store.aliases))
    return sorted((log for log in logs if log.moves or log.damaged), key=lambda log: log.name)


def live_targets(store: StorePaths) -> list[tuple[str, AliasTarget]]:
    """List what each alias names or, where two moves compete, may be meant to name."""
    logs = read_aliases(store)
    for log in logs:
        if log.damaged:
            raise StoreError(log.damage)
    return [(move.name, move.target) for log in logs for move in log.heads if move.target]


def find_alias(store: StorePaths, name: str) -> AliasLog:
    """Read an alias that exists, or did once."""
    log = read_alias(store, name)
    if log.moves or log.damaged:
        return log
    known = [other.name for other in read_aliases(store) if other.target]
    closest = difflib.get_close_matches(name, known, n=1)
    hint = f"Closest: @{closest[0]}. List them with `provtrack alias`." if closest else ""
    raise NotFoundError(
        f"There is no alias {short_repr('@' + name)} in {store}. "
        + (
            hint
            or "List them with `provtrack alias`, or set one: provtrack alias NAME RUN ARTIFACT"
        )
    )


def resolve(store: StorePaths, name: str) -> AliasTarget:
    """Return what an alias names now. Its run is in the store."""
    log = find_alias(store, checked_name(name))
    if log.damaged:
        raise StoreError(log.damage)
    if log.rivals:
        warn(
            f"@{log.name} was moved in two places at once, and the later move by the clocks is "
            f"used. `provtrack alias {log.name}` shows both. Set it again to settle that."
        )
    if log.target is None:
        raise NotFoundError(
            f"The alias @{log.name} has been removed. `provtrack alias {log.name}` shows what it "
            "used to name."
        )
    if not store.run(log.target.run_id).writers():
        raise NotFoundError(
            f"@{log.name} names a save of run {log.target.run_id}, which is not in {store}. Sync "
            "that run here, or set the alias again."
        )
    return log.target


def write_move(
    store: StorePaths, name: str, target: AliasTarget | None, *, by_run: str | None = None
) -> Path | None:
    """Move an alias, or remove it. Return the move's file, or None if nothing had to change."""
    log = read_alias(store, name)
    if log.moves and not (log.damaged or log.rivals) and _is_same_save(log.target, target):
        return None
    replaces = [*(move.writer for move in log.heads), *log.damaged]
    move = AliasMoved(
        name=name,
        target=target,
        replaces=replaces,
        user=user_name(),
        host=socket.gethostname(),
        by_run=by_run,
    )
    writer = WriterId.new(0, LATER_LAUNCH, "e", 0)
    path = log.folder / f"{writer}.jsonl"
    with changing(store):
        make_folder(log.folder, parents=True)
        write_atomically(path, encode_event(move, writer, 0, str))
    return path


def _is_same_save(a: AliasTarget | None, b: AliasTarget | None) -> bool:
    return (a and (a.run_id, a.save, a.sha256)) == (b and (b.run_id, b.save, b.sha256))


def _read(store: StorePaths, folder: Path) -> AliasLog:
    moves, unread = {}, []
    for name in names_in(folder):
        writer = WriterId.of(name)
        if writer is None:
            continue
        try:
            data = store.fetch(folder / name).read_bytes()
        except FileNotFoundError:
            continue
        move = next(iter(scan_events(data, source=folder / name).events), None)
        if isinstance(move, AliasMoved) and _is_plausible(move, writer):
            moves[move.writer] = move
        else:
            unread.append(str(writer))
    replaced = {writer for move in moves.values() for writer in move.replaces}
    return AliasLog(folder, _in_order(moves), sorted(set(unread) - replaced))


def _is_plausible(move: AliasMoved, writer: WriterId) -> bool:
    has_run_id = move.target is None or RUN_ID.fullmatch(move.target.run_id) is not None
    return has_run_id and move.writer == str(writer)


def _in_order(moves: dict[str, AliasMoved]) -> list[AliasMoved]:
    """Put each move after those that it replaces. Clocks order only what that leaves open."""
    earlier = {writer: moves.keys() & move.replaces for writer, move in moves.items()}
    keys: dict[str, tuple[float, int, str]] = {}
    for writer in graphlib.TopologicalSorter(earlier).static_order():
        before = [keys[other] for other in earlier[writer]]
        time_s = max([moves[writer].time.timestamp(), *(key[0] for key in before)])
        keys[writer] = time_s, 1 + max((key[1] for key in before), default=0), writer
    return sorted(moves.values(), key=lambda move: keys[move.writer])
