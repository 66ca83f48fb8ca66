"""Finds the objects that a run refers to."""

import contextlib
import re
from collections.abc import Iterable

from provtrack._format.manifest import decode_manifest
from provtrack._format.paths import RunPaths, StorePaths, names_in

# Searching for one fixed string is many times faster than trying a class at every byte.
_HEX_AS_X = bytes(ord("x" if chr(byte) in "0123456789abcdef" else " ") for byte in range(256))
_DIGEST = re.compile(b"x" * 64)
_MANIFEST_DIGEST = re.compile(rb'"sha256":"([0-9a-f]{64})"[^{}]*"n_files":[0-9]+,"members":null')


def read_event_files(paths: RunPaths) -> dict[str, bytes]:
    paths.refresh()
    files = {}
    for name in names_in(paths.events):
        with contextlib.suppress(FileNotFoundError):
            files[name] = (paths.events / name).read_bytes()
    return files


def referenced_digests(store: StorePaths, event_files: Iterable[bytes]) -> set[str]:
    """Find every digest in the raw text, so that a damaged or unknown event keeps its objects."""
    digests: set[str] = set()
    for data in event_files:
        matches = _DIGEST.finditer(data.translate(_HEX_AS_X))
        digests.update(data[match.start() : match.end()].decode() for match in matches)
        for manifest in _manifests(data):
            store.fetch_object(manifest)
            for path in store.places_of(manifest):
                with contextlib.suppress(FileNotFoundError):
                    digests.update(m.sha256 for m in decode_manifest(path.read_bytes()))
                    break
    return digests


def lacks_a_manifest(store: StorePaths, event_files: Iterable[bytes]) -> bool:
    for data in event_files:
        for manifest in _manifests(data):
            store.refresh_objects(manifest)
            if not any(path.exists() for path in store.places_of(manifest)):
                return True
    return False


def _manifests(data: bytes) -> set[str]:
    """Find the digests of large directories, whose files an object lists and not the event."""
    return {digest.decode() for digest in _MANIFEST_DIGEST.findall(data)}
