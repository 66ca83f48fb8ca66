"""Finds the save that an alias names, and its files on this machine."""

import json
import os
from pathlib import Path

from provtrack._errors import NotFoundError
from provtrack._format.events import AliasTarget, Artifact
from provtrack._format.paths import StorePaths
from provtrack._format.text import escape
from provtrack._storage import aliases
from provtrack._storage.artifacts import ArtifactEntry, read_artifacts
from provtrack._storage.retention import files_of, save_named_by, take_back
from provtrack._storage.run import RunRecord

ALIAS = "alias"  # the key of an input's metadata that says by which alias it was found
PINS_VARIABLE = "PROVTRACK_ALIASES_AS_OF"  # `reproduce` sets it, since an alias may have moved


def is_alias(reference: object) -> bool:
    """Tell whether the reference is `@NAME`. A file that has such a name comes first."""
    return isinstance(reference, str) and reference[:1] == "@" and not os.path.lexists(reference)


def aliased_save(store: StorePaths, name: str) -> tuple[RunRecord, ArtifactEntry]:
    target = _pinned(store, name.removeprefix("@")) or aliases.resolve(store, name)
    record = RunRecord(store.run(target.run_id))
    entry = save_named_by(target, read_artifacts(record))
    if entry is None:
        raise NotFoundError(
            f"@{name.removeprefix('@')} names a save of {target.artifact!r} that run "
            f"{target.run_id} lacks in {store}. Sync that run again, or set the alias again."
        )
    return record, entry


def pins_of(record: RunRecord) -> str:
    """Return the value of `PINS_VARIABLE` under which each alias names what it did for this run."""
    uses = (e for e in reversed(record.of(Artifact)) if e.role == "input" and ALIAS in e.metadata)
    return json.dumps({str(use.metadata[ALIAS]): use.content.sha256 for use in uses if use.content})


def _pinned(store: StorePaths, name: str) -> AliasTarget | None:
    sha256 = json.loads(os.environ.get(PINS_VARIABLE) or "{}").get(escape(name))
    moves = aliases.read_alias(store, name).moves if sha256 else []
    return next((m.target for m in moves if m.target and m.target.sha256 == sha256), None)


def fetch(record: RunRecord, entry: ArtifactEntry) -> Path:
    """Return the save's files, checked against their digests, at a path that `gc` will not move."""
    from provtrack._storage.redacted import artifact_path  # it imports pyarrow

    store = record.paths.store
    if os.access(store.trash, os.W_OK):
        take_back(store, files_of(store, entry.content))
    return artifact_path(record, entry, in_store=False, redacted=False)
