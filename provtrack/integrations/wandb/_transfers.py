"""Puts an artifact into the store, and gets it out again."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import store_path
from provtrack.integrations.wandb._aliases import SavedVersion
from provtrack.integrations.wandb._artifacts import Artifact, name_without_alias
from provtrack.integrations.wandb._versions import find, next_number


def as_artifact(source: Any, name: str | None, type: str | None) -> Artifact:
    """Convert a path, or wandb's own Artifact, whose manifest says where its files are."""
    if isinstance(source, Artifact):
        return source
    if isinstance(source, str | os.PathLike):
        artifact = Artifact(name or Path(source).absolute().name, type or "file")
        if "://" in str(source):
            artifact.add_reference(str(source))
        else:
            artifact._add_path(source)
        return artifact
    artifact = Artifact(source.name, source.type, source.description, source.metadata)
    for place, entry in source.manifest.entries.items():
        if entry.local_path:
            artifact.add_file(entry.local_path, place, policy="immutable")
        else:
            artifact.add_reference(entry.ref or f"wandb-artifact://{source.name}/{place}", place)
    return artifact


def log(
    run: provtrack.Run,
    artifact: Artifact,
    step: int,
    aliases: Iterable[str] | None,
    tags: Iterable[str] | None,
    *,
    is_first: bool,
) -> None:
    store, name = provtrack.open_store(store_path(run)), name_without_alias(artifact)
    artifact.aliases = [aliases] if isinstance(aliases, str) else list(aliases or ())
    artifact.tags = list(dict.fromkeys([*artifact.tags, *(tags or ())]))
    contents = artifact._contents
    if artifact.incremental:
        with contextlib.suppress(LookupError):  # this is the first version
            latest = find(store, f"{store.run(run.id).experiment}/{name}", "")
            contents.files = latest.contents().files | contents.files
    with contents.as_one_path() as (path, place, is_temporary):
        details = {
            "tags": artifact.tags,
            "place": place,
            "description": artifact.description,
            "number": is_first and next_number(store, store.run(run.id).experiment, name),
        }
        run.log_artifact(
            path,
            name=name,
            kind=artifact.type,
            step=step,
            copy=True if is_temporary else None,
            metadata=artifact.metadata | {"wandb": {k: v for k, v in details.items() if v}},
        )
    saved = SavedVersion(store, run.id, name, step)
    artifact._set_saved(saved)
    artifact._files = artifact.version = None
    saved.set_aliases(artifact.aliases)


def use(run: provtrack.Run, artifact: Artifact) -> None:
    with artifact._contents.as_one_path() as (path, _, _):
        run.use_artifact(path, name=name_without_alias(artifact), kind=artifact.type)


def fetch(run: provtrack.Run, reference: str, project: str) -> Artifact:
    """Return the artifact that `[[entity/]project/]name[:alias]` names in the run's store."""
    store = provtrack.open_store(store_path(run))
    version = find(store, reference, project)
    row, details = version.row, version.details
    saved = SavedVersion(store, version.view.id, row["name"], row["step"], row["sha256"])
    artifact = Artifact(row["name"], row["kind"], details.get("description"), version.metadata)
    artifact.aliases = [*details.get("aliases", ()), *saved.read_aliases()]
    artifact.tags, artifact._files = details.get("tags", []), version.contents()
    artifact._set_saved(saved)
    artifact._set_version(version)
    return artifact
