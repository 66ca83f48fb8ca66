"""Fetches an artifact that held a secret. Its redacted copy is given only on request."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from provtrack._errors import NotFoundError, StoreError, short_repr, warn
from provtrack._format.events import Content, Member
from provtrack._format.manifest import directory_content
from provtrack._format.paths import StorePaths
from provtrack._format.text import escape
from provtrack._storage.artifact_lookup import local_path
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.objects import find_object, members_of
from provtrack._storage.run import RunRecord
from provtrack._storage.texts import files_with_secrets

Copies = Mapping[str, str | None]  # as `files_with_secrets` gives them


def names_with_secrets(store: StorePaths, entry: ArtifactEntry, copies: Copies) -> list[str]:
    """Name the files of the artifact that hold a secret."""
    content = entry.content
    if content is None or not copies:
        return []
    if not entry.is_directory:
        return [entry.event.name] if content.sha256 in copies else []
    return [escape(file.path) for file in members_of(store, content) if file.sha256 in copies]


def redacted_content(store: StorePaths, content: Content, copies: Copies) -> Content | None:
    """Replace each file that holds a secret by its redacted copy, or leave it out if it has none.

    Return None if nothing is left.
    """
    is_directory = content.n_files is not None
    only_file = Member(path="", sha256=content.sha256, size_bytes=content.size_bytes)
    members = []
    for file in members_of(store, content) if is_directory else [only_file]:
        sha256 = copies.get(file.sha256, file.sha256)
        if sha256 is not None:
            size_bytes = find_object(store, sha256).stat().st_size
            members.append(Member(path=file.path, sha256=sha256, size_bytes=size_bytes))
    if not members:
        return None
    if not is_directory:
        return Content(sha256=members[0].sha256, size_bytes=members[0].size_bytes or 0)
    escaped = [file.model_copy(update={"path": escape(file.path)}) for file in members]
    return directory_content(members).model_copy(update={"members": escaped})


def artifact_path(
    record: RunRecord, entry: ArtifactEntry, *, in_store: bool, redacted: bool
) -> Path:
    """Do what `local_path` does. With `redacted`, give what held a secret without that secret."""
    store, name, copies = record.paths.store, entry.event.name, files_with_secrets(record)
    with_secrets = names_with_secrets(store, entry, copies)
    if redacted and with_secrets and entry.content is not None:
        content = redacted_content(store, entry.content, copies)
        if content is None:
            raise NotFoundError(
                f"{name!r} holds a secret and has no redacted copy, since it is binary or nothing "
                f"but credentials. It was at {entry.path}."
            )
        if entry.is_directory:
            warn(f"In this copy of {name!r}, {short_repr(with_secrets)} are redacted or left out.")
        return local_path(store, replace(entry, content=content), in_store=True)
    try:
        return local_path(store, entry, in_store=in_store)
    except StoreError:
        if entry.stored or not with_secrets:
            raise
        raise StoreError(
            f"The store lacks the real bytes of {name!r}, because {short_repr(with_secrets)} held "
            f"a secret. They were at {entry.path}. For a copy without the secret, use "
            "`get --redacted` or redacted=True."
        ) from None
