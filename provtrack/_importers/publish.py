"""Puts sources into a store. A run appears by one rename, so it is there whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from provtrack._errors import BadValueError, ProvtrackError, StoreError, short_repr
from provtrack._format.atomic import sync, sync_directory
from provtrack._format.events import Artifact, Process
from provtrack._format.paths import RunPaths, StorePaths, WriterId, names_in, random_hex, stable_hex
from provtrack._format.sharing import make_folder, share
from provtrack._importers.catalog import METADATA_KEY, Catalog, EarlierImport, State
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._importers.events import write_events
from provtrack._importers.sniffing import LFS_POINTER, lfs_pointers
from provtrack._importers.source import LogSource
from provtrack._prov.derived_files import write_derived
from provtrack._recorder.disk.objects import Objects
from provtrack._storage import liveness
from provtrack._storage.objects import read_event_files, referenced_digests

_REPLACED = ".replaced-"


@dataclass(frozen=True)
class ImportedRun:
    """What became of one run in another tracker's logs, or of a source that could not be read.

    Attributes:
        outcome: Whether the run is new, replaces an earlier import, was there already, or failed.
        format: The name of the source's format, such as `tensorboard` or `csv`.
        source: The absolute path of the file or folder.
        id: The run's id in the store. It is None after a failure, as are `name` and `points`.
        name: The run's name.
        points: How many values the run has.
        warnings: What was left out or assumed.
        error: Why the source could not be read, or None.
    """

    outcome: Literal["added", "updated", "unchanged", "failed"]
    format: str
    source: str
    id: str | None = None
    name: str | None = None
    points: int | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


class Importer:
    """Reads sources, and decides whether each run is new or replaces an earlier import."""

    def __init__(
        self, store: StorePaths, formats: Iterable[str], on_write: Callable[[int], None]
    ) -> None:
        self._store, self._on_write = store, on_write
        _recover(store)
        self._catalog = Catalog(store, formats)
        self.empty_sources: list[Path] = []  # These were read, and gave no run.

    def import_source(self, format: str, source: LogSource) -> list[ImportedRun]:
        """Import a source. One that cannot be read gives a failure, and changes no run."""
        runs, path = [], source.path
        pointers: list[Path] = []
        try:
            snapshot = source.snapshot()
            unchanged = self._catalog.unchanged(snapshot.fingerprint)
            if unchanged:
                return [_unchanged(format, path, earlier) for earlier in unchanged]
            parts, are_current = self._catalog.parts(format, snapshot.inputs)
            advice = _parts_advice(parts, are_current)
            if parts and are_current:
                return [_unchanged(format, path, earlier, *advice) for earlier in parts]
            pointers = lfs_pointers(snapshot.inputs)
            with workspace(self._store) as folder:
                batch = ImportBatch(folder, path, self._catalog.next_generation, self._on_write)
                source.read(batch)
                batch.flush()
                drafts = [draft for draft in batch.drafts if not draft.is_empty]
                if pointers and not any(draft.points for draft in drafts):
                    raise BadValueError("It holds no values.")
                if not drafts:
                    self.empty_sources.append(path)
                for draft in drafts:
                    for message in [*advice, *(f"{p.name}: {LFS_POINTER}" for p in pointers)]:
                        draft.warn(message)
                    state = State.of(draft, format, snapshot.fingerprint, len(drafts))
                    runs.append(self._import_draft(format, path, draft, state, snapshot.inputs))
        except Exception as error:  # Whatever a damaged source causes, the others go on.
            is_explained = isinstance(error, ProvtrackError | OSError)
            message = str(error) if is_explained else f"It is not as expected: {short_repr(error)}."
            if pointers:
                message += f" {pointers[0].name}: {LFS_POINTER}"
            runs.append(ImportedRun("failed", format, str(path), error=message))
        return runs

    def _import_draft(
        self, format: str, path: Path, draft: Draft, state: State, inputs: list[Artifact]
    ) -> ImportedRun:
        earlier = self._catalog.match(draft, state, path)
        if earlier is None:
            run_id = draft.run_id or f"{format}-{stable_hex(12, state, draft.name)}"
            target = self._store.run(run_id)
            if target.root.exists():
                raise StoreError(f"Run {run_id} is in the way. `provtrack rm` it, and try again.")
        elif state.lacks_some_of(earlier.state):
            warning = "It holds less than was imported before, so the run is left as it is."
            return _unchanged(format, path, earlier, warning)
        elif state.is_resaved(earlier.state):
            return _unchanged(format, path, earlier)
        elif earlier.was_resumed:
            raise BadValueError(
                f"It has changed, but run {earlier.paths.id} has been resumed since its import, "
                "and is left as it is. Import into another --store."
            )
        else:
            target = earlier.paths
            # Where `sync` has left the earlier import's files, this hides their points.
            draft.rewinds.setdefault(min(draft.buffers, default=(0, 0))[0], 0)

        first = inputs[0].model_copy(update={"metadata": {METADATA_KEY: state.model_dump()}})
        write_events(draft, self._store, target.id, [first, *inputs[1:]])
        self._publish(draft.paths, target)
        self._catalog.add(target)
        outcome: Literal["added", "updated"] = "updated" if earlier else "added"
        return ImportedRun(
            outcome, format, str(path), target.id, draft.name, draft.points, draft.warnings
        )

    def _publish(self, draft: RunPaths, target: RunPaths) -> None:
        ready = RunPaths(draft.root.rename(draft.root.with_name(target.id)))
        _keep_edits(target, ready)
        write_derived(ready)
        old = RunPaths(target.root.with_name(_REPLACED + target.id))
        try:
            if target.root.exists():
                os.rename(target.root, old.root)
            os.rename(ready.root, target.root)
            sync_directory(self._store.runs)
        finally:
            _restore_or_delete(old, target)
        digests = referenced_digests(self._store, read_event_files(target).values())
        Objects(self._store, sync).secure(list(digests))


@contextlib.contextmanager
def workspace(store: StorePaths) -> Iterator[Path]:
    """Make a temporary folder on the store's own file system, where no reader looks."""
    store.create()
    folder = store.runs / f".import-{random_hex(16)}.tmp"
    try:
        make_folder(folder)
        (folder / "owner").write_text(liveness.this_process().model_dump_json())
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _recover(store: StorePaths) -> None:
    """Clear up after imports that were killed."""
    for folder in store.runs.glob(".import-*.tmp"):
        with contextlib.suppress(OSError, ValueError):
            owner = Process.model_validate_json((folder / "owner").read_bytes())
            if liveness.is_alive(owner) is False:
                shutil.rmtree(folder)
    for folder in store.runs.glob(f"{_REPLACED}*"):
        _restore_or_delete(RunPaths(folder), store.run(folder.name.removeprefix(_REPLACED)))


def _restore_or_delete(old: RunPaths, target: RunPaths) -> None:
    """Put an earlier import back, or delete it if the later one has taken its place."""
    if old.root.exists() and not target.root.exists():
        os.rename(old.root, target.root)
    elif old.root.exists():
        _keep_edits(old, target)
        shutil.rmtree(old.root, ignore_errors=True)


def _keep_edits(old: RunPaths, new: RunPaths) -> None:
    """Copy the event files that hold the user's later edits, such as tags."""
    for name in set(names_in(old.events)).difference(names_in(new.events)):
        writer = WriterId.of(name)
        if writer and writer.role == "e":
            (new.events / name).write_bytes(old.read_bytes(old.events / name))
            share(new.events / name)
            sync(new.events / name)


def _parts_advice(parts: list[EarlierImport], are_current: bool) -> list[str]:
    """Say what to do about the runs that were made of a folder's files one by one."""
    if not parts:
        return []
    command = f"`provtrack rm {' '.join(earlier.paths.id for earlier in parts)}`"
    if are_current:
        return [f"Its files were imported one by one before. For one run, {command} and import."]
    return [f"Earlier versions of its files were imported one by one. To drop those, {command}."]


def _unchanged(format: str, path: Path, earlier: EarlierImport, *warnings: str) -> ImportedRun:
    run_id, points = earlier.paths.id, earlier.state.points
    return ImportedRun("unchanged", format, str(path), run_id, earlier.name, points, [*warnings])
