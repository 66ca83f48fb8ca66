"""The single files that a run's inputs and outputs stand for."""

import os
from collections.abc import Iterator

from provtrack._errors import StoreError
from provtrack._format.paths import StorePaths
from provtrack._format.text import unescape
from provtrack._storage.artifacts import ArtifactPart, read_artifacts
from provtrack._storage.objects import members_of
from provtrack._storage.run import RunRecord


def parts_of(record: RunRecord) -> Iterator[ArtifactPart]:
    """Oldest first."""
    return (part for item in read_artifacts(record) for part in item.parts)


def local_path(recorded: str | None) -> str | None:
    """Absolute and with no `..`. None for a URL, a described dataset and the like."""
    if recorded is None or not recorded.startswith("/") or "\0" in recorded:
        return None
    return joined("/", unescape(recorded))


def joined(folder: str, name: str) -> str:
    """Without looking at the disk. However many `..` it has, it cannot climb past the root."""
    return os.path.normpath("/" + f"{folder}/{name}".lstrip("/"))


def files_of(store: StorePaths, part: ArtifactPart) -> dict[str, str] | None:
    """Digests by absolute path. None if it has no place or no digest, or its manifest is lost."""
    path, content = local_path(part.event.path), part.content
    if path is None or content is None:
        return None
    if content.n_files is None:
        return {path: content.sha256}
    try:
        return {joined(path, each.path): each.sha256 for each in members_of(store, content)}
    except StoreError:
        return None
