"""Checks the stored objects that a run refers to."""

import contextlib
from collections.abc import Iterator

from provtrack._errors import StoreError
from provtrack._format.events import Code
from provtrack._format.paths import StorePaths, names_in
from provtrack._storage.objects import members_of
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher, parts_of
from provtrack._verify.findings import Finding, unreadable


def objects_of(record: RunRecord) -> dict[str, str]:
    """Return a description of each of the run's objects, by its digest."""
    objects: dict[str, str] = {}
    store = record.paths.store
    for code in record.of(Code):
        objects |= {sha256: f"source file {path}" for path, sha256 in code.files.items()}
        if code.git and code.git.diff:
            objects[code.git.diff] = "uncommitted changes"
    for part in parts_of(record):
        content, artifact = part.content, f"{part.event.role} {part.event.name}"
        if content is None:
            continue
        files = {}
        if content.n_files is None:
            files[content.sha256] = artifact
        else:
            if content.members is None:
                objects[content.sha256] = f"list of the files of {artifact}"
            with contextlib.suppress(StoreError):  # The manifest's own check reports this.
                files = {m.sha256: f"{artifact}/{m.path}" for m in members_of(store, content)}
        for sha256, description in files.items():
            # An input or a reference is in the store too, if some run saved the same bytes.
            store.refresh_objects(sha256)
            if part.event.stored or store.object(sha256).exists():
                objects[sha256] = description
    return objects


def all_objects(store: StorePaths) -> Iterator[str]:
    store.refresh_objects()
    for folder in sorted(names_in(store.objects)):
        names = sorted(names_in(store.objects / folder))
        yield from (name for name in names if len(name) == 64 and name[:2] == folder)


def check_object(store: StorePaths, sha256: str, description: str, hasher: Hasher) -> list[Finding]:
    """Return one finding if the object is damaged or missing, and otherwise none."""
    store.fetch_object(sha256)
    path = store.object(sha256).relative_to(store.root).as_posix()
    for file in store.places_of(sha256):
        try:
            is_intact = hasher.file(file) == sha256
        except FileNotFoundError:
            continue
        except OSError as error:
            return [unreadable("object", path, error, description)]
        return [] if is_intact else [Finding("changed", "object", path, description)]
    return [Finding("missing", "object", path, description)]
