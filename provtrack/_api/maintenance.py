"""Syncing, compacting, labelling and removing runs, and freeing the space that they took."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from provtrack._api import arguments
from provtrack._api.formatting import abbreviated_list
from provtrack._api.progress import current_listener
from provtrack._api.run_view import RunView
from provtrack._api.store import Store
from provtrack._errors import (
    BadTypeError,
    BadValueError,
    NotFoundError,
    RunStateError,
    StoreError,
    short_repr,
    warn,
)
from provtrack._format.events import AliasMoved
from provtrack._format.paths import RunPaths, StorePaths, s3_url
from provtrack._format.text import unescape
from provtrack._maintenance import edit
from provtrack._maintenance.destination import Destination, FolderDestination
from provtrack._maintenance.gc import GcResult, collect_garbage, damaged_runs
from provtrack._maintenance.sync import Sync
from provtrack._recorder.calls import checks
from provtrack._storage import aliases
from provtrack._storage.catalog.lookup import find_run
from provtrack._storage.editor import changing

__all__ = ["CompactResult", "GcResult", "SyncResult"]

_MAX_NOTE_CHARACTERS = 100_000


@dataclass(frozen=True)
class SyncResult:
    """What `Store.sync` copied.

    Attributes:
        destination: The absolute path or the URL of the store that was copied to, without keys.
        runs: How many runs were synced, including those that had nothing new.
        files: How many files were copied.
        size_bytes: The total size of those files.
        damaged: How many files were not copied because they are damaged, or too large for S3.
            Each one is named in a warning.
        references: How many outputs were logged by reference, so that no store has their bytes.
        upstream: With `lineage=True`, the ids of the runs that came along, the nearest first.
            They count among `runs`.
        untraced_inputs: With `lineage=True`, the names of the inputs at which the lineage ends,
            since no run in the store made them: raw data, or the files of a run that is elsewhere.
        missing_parents: With `lineage=True`, the ids of the parents that are not in the store.
    """

    destination: str
    runs: int
    files: int
    size_bytes: int
    damaged: int
    references: int
    upstream: tuple[str, ...] = ()
    untraced_inputs: tuple[str, ...] = ()
    missing_parents: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every file that was new could be copied."""
        return self.damaged == 0

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class CompactResult:
    """What `Store.compact` did.

    Attributes:
        runs: How many runs were looked at.
        compacted: How many journal segments were turned into Parquet files.
        left: How many segments stay in the journal, because they are damaged or their writer may
            still exist. They remain readable.
        packed: How many files were moved into packs.
    """

    runs: int
    compacted: int
    left: int
    packed: int = 0


def sync(
    store: StorePaths, dest: str | os.PathLike[str], runs: Sequence[str], *, lineage: bool = False
) -> SyncResult:
    """Copy these runs, or all of them, into the store at `dest`."""
    from provtrack._analysis.lineage.upstream import UpstreamRuns, upstream_of

    if not isinstance(dest, str | os.PathLike):
        raise BadTypeError(
            f"The destination must be a path or an s3:// URL, not {short_repr(dest)}."
        )
    chosen = find_runs(store, runs)
    upstream = upstream_of(store, chosen) if lineage and runs else UpstreamRuns()
    # The furthest go first, so that a sync which is stopped leaves no run without its sources.
    chosen = [*map(store.run, reversed(upstream.runs)), *chosen]
    destination = _open_destination(store, dest, all_runs=not runs)
    job = Sync(destination)
    for run in current_listener().through(chosen):
        job.copy_run(run)
    job.copy_aliases(store, {run.id for run in chosen})
    return SyncResult(
        destination=str(destination.paths),
        runs=len(chosen),
        files=destination.files,
        size_bytes=destination.size_bytes,
        damaged=job.damaged,
        references=job.references,
        upstream=upstream.runs,
        untraced_inputs=upstream.untraced_inputs,
        missing_parents=upstream.missing_parents,
    )


def compact(store: StorePaths, runs: Sequence[str], *, pack: bool, force: bool) -> CompactResult:
    """Write the Parquet and derived files that the killed ones among these runs lack."""
    check_changeable(store)
    chosen = find_runs(store, runs)
    total_compacted = total_left = total_packed = 0
    for run in current_listener().through(chosen):
        try:
            with changing(store):
                compacted, left, packed = edit.compact(run, pack=pack, force=force)
        except FileNotFoundError:
            if run.root.exists():
                raise
            continue  # The run was removed in the meantime.
        total_compacted += compacted
        total_left += left
        total_packed += packed
    return CompactResult(len(chosen), total_compacted, total_left, total_packed)


def gc(store: StorePaths, *, now: bool, dry_run: bool, force: bool) -> GcResult:
    """Free the space of the objects that no run refers to."""
    check_changeable(store)
    if not force:
        remedy = "Restore or remove those runs, or pass --force (in Python, force=True)."
        check_undamaged(store, remedy)
    with changing(store):
        return collect_garbage(store, now=now, dry_run=dry_run)


def check_undamaged(store: StorePaths, remedy: str) -> None:
    damaged = damaged_runs(store)
    if damaged:
        raise StoreError(
            f"The events of {abbreviated_list(damaged)} are damaged, so artifacts that they refer "
            f"to may look unused. {remedy}"
        )


def remove(store: StorePaths, runs: Sequence[str], *, force: bool) -> list[str]:
    """Remove these runs and return their ids. If any one is refused, none is removed."""
    chosen = _find_removable(store, runs, force=force)
    with changing(store):
        for run in chosen:
            edit.remove(run)
    for move in _moves_into(store, chosen):
        aliases.write_move(store, unescape(move.name), None)
        warn(f"The alias @{move.name} was removed with its run.")
    return [run.id for run in chosen]


def preview_removal(store: Store, runs: Sequence[str], *, force: bool) -> list[RunView]:
    """Make every check of `Store.remove`, and return the runs that it would remove."""
    return [RunView(run) for run in _find_removable(store._paths, runs, force=force)]


def tag(run: RunPaths, add: Sequence[str], remove: Iterable[str]) -> list[str]:
    """Add and remove tags, and return those that the run then has. A lone string is one tag."""
    check_changeable(run.store)
    if isinstance(remove, str):
        remove = [remove]
    elif not isinstance(remove, Iterable):
        raise BadTypeError(f"remove must be a tag or a list of tags, not {short_repr(remove)}.")
    to_add = [checks.name(name, "A tag") for name in add]
    # No run has the empty tag, so removing it does nothing.
    to_remove = [checks.name(name, "A tag") for name in remove if name != ""]
    view = RunView(run)
    with view._record() as record:
        edit.tag(record, add=to_add, remove=to_remove)
    return view.tags


def rename(view: RunView, name: str) -> None:
    check_changeable(view._paths.store)
    if not checks.name(name, "A run's name").strip():
        raise BadValueError(f"{short_repr(name)} is blank. Give the run a name that can be seen.")
    if name == "latest" or name.startswith("@"):
        raise BadValueError(
            f"{short_repr(name)} would be taken for the newest run or an alias. Choose another "
            "name, or name a save with `provtrack alias`."
        )
    with view._record() as record:
        edit.rename(record, name)


def note(view: RunView, text: str | None, remove: int | None) -> None:
    check_changeable(view._paths.store)
    if not isinstance(text, str) and (text is not None or remove is None):
        raise BadTypeError(f"A note must be a string, not {short_repr(text)}. Pass its text.")
    if text is not None and not (text.strip() and len(text) <= _MAX_NOTE_CHARACTERS):
        raise BadValueError(
            f"A note must have 1 to {_MAX_NOTE_CHARACTERS:,} characters, and {short_repr(text)} "
            f"has {len(text.strip()):,}. Log a longer text as an artifact."
        )
    with view._record() as record:
        notes, position = record.notes, arguments.number("remove", remove)
        if position is not None and not 1 <= position <= len(notes):
            raise NotFoundError(
                f"Run {view.id} has no note {position}. `provtrack note {view.id}` lists them."
            )
        edit.note(record, text or "", removes=notes[position - 1] if position else None)


def find_runs(store: StorePaths, refs: Sequence[str]) -> list[RunPaths]:
    """Return the runs that are named, or all. Every reference is checked before any is used."""
    if not refs:
        return [run for run in map(store.run, store.run_ids()) if run.writers()]
    return list(dict.fromkeys(find_run(store, ref) for ref in refs))


def _find_removable(store: StorePaths, refs: Sequence[str], *, force: bool) -> list[RunPaths]:
    check_changeable(store)
    if not refs:
        raise BadValueError("No run was named, so nothing was removed. Give each run's id.")
    runs = find_runs(store, refs)
    for run in runs:
        edit.check_removable(run, force=force)
    for move in () if force else _moves_into(store, runs):
        # An alias that a run gave to its own save goes with it, as the W&B drop-in's do.
        if move.target is not None and move.by_run != move.target.run_id:
            raise RunStateError(
                f"The alias @{move.name} names a save of run {move.target.run_id}. Move or remove "
                "the alias first, or pass --force (in Python, force=True)."
            )
    return runs


def _moves_into(store: StorePaths, runs: Sequence[RunPaths]) -> list[AliasMoved]:
    """List the moves that are in force, and name a save of one of these runs."""
    ids = {run.id for run in runs}
    logs = aliases.read_aliases(store)
    return [log.moves[-1] for log in logs if log.target and log.target.run_id in ids]


def check_changeable(store: StorePaths) -> None:
    """Refuse a store in S3, and its local mirror, where a change would never reach the bucket."""
    StorePaths.locate(str(store))  # This raises for a URL.
    if store.root.resolve().parent.match("provtrack/s3") and not store.marker.exists():
        raise StoreError(
            f"{store.root} mirrors a store that is in S3, where only `provtrack sync` writes. Use "
            "a directory as the store, and sync that to the bucket."
        )


def _open_destination(
    source: StorePaths, dest: str | os.PathLike[str], *, all_runs: bool
) -> Destination:
    on_bytes = current_listener().add_bytes
    url = s3_url(dest)
    if url:
        from provtrack._maintenance.upload import BucketDestination  # It loads the AWS SDK.

        return BucketDestination(url, on_bytes, all_runs=all_runs)
    paths = StorePaths.locate(dest)
    if paths.root.resolve().is_relative_to(source.root.resolve()):
        raise BadValueError(
            f"{paths.root} is the store itself, or inside it. Give another destination, or name "
            "the store to copy from with --store (in Python, with open_store)."
        )
    if any(os.path.isfile(path) for path in (paths.root, *paths.root.parents)):
        raise StoreError(f"A file is in the way of {paths.root}. Give a directory to sync to.")
    check_changeable(paths)
    return FolderDestination(paths, on_bytes)
