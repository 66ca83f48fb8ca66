"""Finds the save that an alias names, and its files on this machine."""

import os
from pathlib import Path

from provtrack._errors import NotFoundError
from provtrack._format.paths import StorePaths
from provtrack._storage import aliases
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.retention import files_of, save_named_by, take_back
from provtrack._storage.run import RunRecord


def is_alias(reference: object) -> bool:
    """Tell whether the reference is `@NAME`. A file that has such a name comes first."""
    return isinstance(reference, str) and reference[:1] == "@" and not os.path.lexists(reference)


def aliased_save(store: StorePaths, name: str) -> tuple[RunRecord, ArtifactEntry]:
    target = aliases.resolve(store, name)
    record = RunRecord(store.run(target.run_id))
    entry = save_named_by(target, read_artifacts(record))
    if entry is None:
        raise NotFoundError(
            f"@{name.removeprefix('@')} names a save of {target.artifact!r} that run "
            f"{target.run_id} lacks in {store}. Sync that run again, or set the alias again."
        )
    return record, entry


def fetch(record: RunRecord, entry: ArtifactEntry) -> Path:
    """Return the save's files, checked against their digests, at a path that `gc` will not move."""
    from provtrack._storage.redacted import artifact_path  # it imports pyarrow

    store = record.paths.store
    if os.access(store.trash, os.W_OK):
        take_back(store, files_of(store, entry.content))
    return artifact_path(record, entry, in_store=False, redacted=False)
