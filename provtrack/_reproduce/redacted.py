"""Puts the secrets back into the texts that a run kept without them."""

from collections.abc import Sequence

from provtrack._probes.redaction import restore
from provtrack._reproduce.original import OriginalRun
from provtrack._storage.texts import files_with_secrets
from provtrack._verify.files import Hasher


class RedactedTexts:
    """The store's redacted copies of a run's files, each found by the real file's digest."""

    def __init__(self, original: OriginalRun, hasher: Hasher, secrets: Sequence[str]) -> None:
        self._original, self._hasher, self._secrets = original, hasher, secrets
        self._kept = {
            real: kept
            for run in original.runs
            for real, kept in files_with_secrets(run).items()
            if kept is not None
        }

    def __bool__(self) -> bool:
        return bool(self._kept)

    def real_digest(self, kept_sha256: str) -> str:
        return next((real for real, kept in self._kept.items() if kept == kept_sha256), kept_sha256)

    def kept(self, sha256: str) -> bytes | None:
        if sha256 not in self._kept:
            return None
        stored = self._hasher.intact_object(self._original.store, self._kept[sha256])
        return stored.read_bytes() if stored else None

    def restored(self, path: str, sha256: str) -> bytes | None:
        """Return the real bytes, if the given secrets or those of another version make them."""
        kept = self.kept(sha256)
        if kept is None:
            return None
        return restore(kept, sha256, self._original.other_versions(path), self._secrets)
