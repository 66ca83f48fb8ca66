"""Reads the content-addressed objects."""

import hashlib
from pathlib import Path

from provtrack._errors import StoreError
from provtrack._format.events import Content, Member
from provtrack._format.manifest import decode_manifest
from provtrack._format.paths import StorePaths
from provtrack._format.text import unescape


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_object(store: StorePaths, sha256: str) -> Path:
    """Return the object's file, checked against its digest, or raise `StoreError`."""
    store.fetch_object(sha256)
    for path in store.places_of(sha256):
        try:
            if file_digest(path) == sha256:
                return path
        except FileNotFoundError:
            continue
        raise StoreError(f"{path} no longer matches its digest. Restore it from a copy.")
    raise StoreError(f"{path} is missing. Copy the store's objects/ folder along with its runs.")


def members_of(store: StorePaths, content: Content) -> list[Member]:
    """List a directory's files, under the names that they had on disk."""
    if content.members is None:
        return decode_manifest(find_object(store, content.sha256).read_bytes())
    return [member.model_copy(update={"path": unescape(member.path)}) for member in content.members]
