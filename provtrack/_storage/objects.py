"""Reads the content-addressed objects, and finds those that a run refers to."""

import contextlib
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from provtrack._errors import StoreError
from provtrack._format import packs
from provtrack._format.events import Content, Member
from provtrack._format.manifest import decode_manifest
from provtrack._format.paths import RunPaths, StorePaths, names_in
from provtrack._format.text import unescape

# Searching for one fixed string is many times faster than trying a class at every byte.
_HEX_AS_X = bytes(ord("x" if chr(byte) in "0123456789abcdef" else " ") for byte in range(256))
_DIGEST = re.compile(b"x" * 64)
_MANIFEST_DIGEST = re.compile(rb'"sha256":"([0-9a-f]{64})"[^{}]*"n_files":[0-9]+,"members":null')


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


def read_event_files(paths: RunPaths) -> dict[str, bytes]:
    paths.refresh()
    files = {}
    for name in names_in(paths.events):
        with contextlib.suppress(FileNotFoundError):
            files[name] = packs.read_bytes(f"{paths.root}/events/{name}")
    return files


def referenced_digests(store: StorePaths, event_files: Iterable[bytes]) -> set[str]:
    """Find every digest in the raw text, so that a damaged or unknown event keeps its objects."""
    digests: set[str] = set()
    for data in event_files:
        matches = _DIGEST.finditer(data.translate(_HEX_AS_X))
        digests.update(data[match.start() : match.end()].decode() for match in matches)
        for manifest in manifests_in(data):
            store.fetch_object(manifest)
            for path in store.places_of(manifest):
                with contextlib.suppress(FileNotFoundError):
                    digests.update(m.sha256 for m in decode_manifest(path.read_bytes()))
                    break
    return digests


def lacks_a_manifest(store: StorePaths, event_files: Iterable[bytes]) -> bool:
    for data in event_files:
        for manifest in manifests_in(data):
            store.refresh_objects(manifest)
            if not any(path.exists() for path in store.places_of(manifest)):
                return True
    return False


def manifests_in(data: bytes) -> set[str]:
    """Find the digests of large directories, whose files an object lists and not the event."""
    return {digest.decode() for digest in _MANIFEST_DIGEST.findall(data)}
