"""Finds the text that a run kept of a file, which is not the file itself if it held a secret."""

from provtrack._format.events import KeptText
from provtrack._storage.run import RunRecord


def kept_texts(record: RunRecord) -> dict[str, str | None]:
    """Map the digest of each real file to the object that holds its text.

    The two are equal if nothing was redacted. The object is None for a file that holds a secret and
    has no redacted copy.
    """
    texts: dict[str, str | None] = {}
    for event in record.of(KeptText):
        # A process that found no secret in a file may only not have known it yet.
        if event.kept != event.sha256 or event.sha256 not in texts:
            texts[event.sha256] = event.kept
    return texts


def files_with_secrets(record: RunRecord) -> dict[str, str | None]:
    """Map the digest of each file that holds a secret to its redacted copy, or to None."""
    return {sha256: kept for sha256, kept in kept_texts(record).items() if kept != sha256}
