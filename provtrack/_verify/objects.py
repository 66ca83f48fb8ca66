"""Checks the objects that a run refers to."""

import contextlib
from collections.abc import Iterator

from provtrack._errors import StoreError
from provtrack._format.events import Code
from provtrack._format.paths import StorePaths, names_in
from provtrack._storage.objects import members_of
from provtrack._storage.run import RunRecord
from provtrack._verify.files import parts_of
from provtrack._verify.findings import Finding, unreadable
from provtrack._verify.hashing import Hasher


def objects_of(record: RunRecord) -> dict[str, str]:
    """What each is to the run, by digest."""
    found: dict[str, str] = {}
    store = record.paths.store
    for code in record.of(Code):
        found |= {sha256: f"source file {path}" for path, sha256 in code.files.items()}
        if code.git and code.git.diff:
            found[code.git.diff] = "uncommitted changes"
    for part in parts_of(record):
        if (content := part.content) is None:
            continue
        what = f"{part.event.role} {part.event.name}"
        files = {content.sha256: what}
        if content.n_files is not None:
            files = {}
            if content.members is None:
                found[content.sha256] = f"list of the files of {what}"
            with contextlib.suppress(StoreError):  # the manifest's own check says so
                files = {each.sha256: f"{what}/{each.path}" for each in members_of(store, content)}
        # An input or a reference is in the store too, if some run saved the same bytes.
        found |= {s: w for s, w in files.items() if part.event.stored or store.object(s).exists()}
    return found


def all_objects(store: StorePaths) -> Iterator[str]:
    for folder in sorted(names_in(store.objects)):
        names = sorted(names_in(store.objects / folder))
        yield from (name for name in names if len(name) == 64 and name[:2] == folder)


def check_object(store: StorePaths, sha256: str, what: str, hasher: Hasher) -> Finding | None:
    path = str(store.object(sha256).relative_to(store.root))
    for file in store.places_of(sha256):
        try:
            is_intact = hasher.file(file) == sha256
        except FileNotFoundError:
            continue
        except OSError as error:
            return unreadable("object", path, error, what)
        return None if is_intact else Finding("changed", "object", path, what)
    return Finding("missing", "object", path, what)
