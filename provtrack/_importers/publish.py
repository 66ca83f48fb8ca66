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
from provtrack._format.events import Process
from provtrack._format.paths import RunPaths, StorePaths, WriterId, names_in, random_hex, stable_hex
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._importers.events import write_events
from provtrack._importers.known import METADATA_KEY, Catalog, Known, State
from provtrack._importers.source import LogSource, Survey
from provtrack._prov.derived_files import write_derived
from provtrack._recorder.disk.objects import Objects
from provtrack._storage import liveness
from provtrack._storage.references import read_event_files, referenced_digests

_REPLACED = ".replaced-"


@dataclass
class Result:
    outcome: Literal["added", "updated", "unchanged", "failed"]
    format: str
    source: str
    id: str | None = None
    name: str | None = None
    points: int | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


class Importer:
    def __init__(
        self, store: StorePaths, formats: Iterable[str], on_write: Callable[[int], None]
    ) -> None:
        self._store, self._on_write = store, on_write
        _recover(store)
        self._catalog = Catalog(store, formats)

    def take(self, source: LogSource) -> list[Result]:
        """A source that cannot be read gives a failed result, and leaves the store as it was."""
        results = []
        try:
            survey = source.survey()
            if known := self._catalog.unchanged(survey.fingerprint):
                return [_unchanged(source, each) for each in known]
            with workspace(self._store) as folder:
                desk = ImportBatch(
                    folder, source.path, self._catalog.next_generation, self._on_write
                )
                source.read(desk.new_draft)
                desk.flush()
                for draft in desk.drafts:
                    results.append(self._settle(source, survey, draft, len(desk.drafts)))
        except Exception as error:  # whatever a damaged source causes, the others go on
            is_explained = isinstance(error, ProvtrackError | OSError)
            message = str(error) if is_explained else f"It is not as expected: {short_repr(error)}."
            results.append(Result("failed", source.format, str(source.path), error=message))
        return results

    def _settle(
        self, source: LogSource, survey: Survey, draft: Draft, runs_in_source: int
    ) -> Result:
        state = State(
            fingerprint=survey.fingerprint,
            runs_in_source=runs_in_source,
            marks=sorted(stable_hex(12, source.format, mark) for mark in draft.marks),
            points=draft.points,
            settled_points=draft.settled_points,
            params=len(draft.params),
            artifacts=sum(path is not None for _, _, path in draft.artifacts),
            has_ended=draft.status != "interrupted",
        )
        known = self._catalog.match(draft, state, source.path)
        if known is None:
            run_id = draft.run_id or f"{source.format}-{stable_hex(12, state, draft.name)}"
            target = self._store.run(run_id)
            if target.root.exists():
                raise StoreError(f"Run {run_id} is in the way. `provtrack rm` it, and try again.")
        elif state.lacks_some_of(known.state):
            kept = "It holds less than was imported before, so the run is left as it is."
            return _unchanged(source, known, kept)
        elif state.is_resaved(known.state):
            return _unchanged(source, known)
        elif known.is_continued:
            raise BadValueError(
                f"It has changed, but run {known.paths.id} has been resumed since its import, "
                "and is left as it is. Import into another --store."
            )
        else:
            target = known.paths
            # Where `sync` has left the earlier import's files, this hides their points.
            draft.rewinds.setdefault(min(draft.lanes, default=(0, 0))[0], 0)

        first = survey.inputs[0].model_copy(update={"metadata": {METADATA_KEY: state.model_dump()}})
        write_events(draft, self._store, target.id, [first, *survey.inputs[1:]])
        self._publish(draft.paths, target)
        self._catalog.add(target)
        outcome: Literal["added", "updated"] = "updated" if known else "added"
        place = str(source.path)
        return Result(
            outcome, source.format, place, target.id, draft.name, draft.points, draft.warnings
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
            _settle_replaced(old, target)
        digests = referenced_digests(self._store, read_event_files(target).values())
        Objects(self._store, sync).secure(list(digests))


@contextlib.contextmanager
def workspace(store: StorePaths) -> Iterator[Path]:
    """A folder on the store's own filesystem that no reader lists."""
    store.create()
    folder = store.runs / f".import-{random_hex(16)}.tmp"
    try:
        folder.mkdir()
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
        _settle_replaced(RunPaths(folder), store.run(folder.name.removeprefix(_REPLACED)))


def _settle_replaced(old: RunPaths, target: RunPaths) -> None:
    """Put an earlier import back, unless the later one has taken its place."""
    if old.root.exists() and not target.root.exists():
        os.rename(old.root, target.root)
    elif old.root.exists():
        _keep_edits(old, target)
        shutil.rmtree(old.root, ignore_errors=True)


def _keep_edits(old: RunPaths, new: RunPaths) -> None:
    for name in set(names_in(old.events)).difference(names_in(new.events)):
        if (writer := WriterId.of(name)) and writer.role == "e":
            shutil.copyfile(old.events / name, new.events / name)
            sync(new.events / name)


def _unchanged(source: LogSource, known: Known, *warnings: str) -> Result:
    place, points = str(source.path), known.state.points
    return Result(
        "unchanged", source.format, place, known.paths.id, known.name, points, [*warnings]
    )
