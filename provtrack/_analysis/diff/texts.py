"""Compares the texts that two runs kept of a file. Either may have had secrets taken out."""

from provtrack._analysis.diff import patches
from provtrack._format.decoding import NotTextError, as_text
from provtrack._format.text import escape
from provtrack._probes.redaction import REDACTED, with_secrets_of
from provtrack._storage.objects import find_object
from provtrack._storage.run import RunRecord
from provtrack._storage.texts import kept_texts

ONLY_SECRETS = "{} differs only where a secret was redacted\n"
_MAX_INPUT_LINES = 1000


class Texts:
    """The kept texts of one run, by the digests of the real files. Reading raises OSError."""

    def __init__(self, record: RunRecord) -> None:
        self._store, self._kept = record.paths.store, kept_texts(record)

    def source(self, sha256: str) -> str:
        path = find_object(self._store, self._kept.get(sha256) or sha256)
        return path.read_bytes().decode(errors="backslashreplace")

    def is_real_digest(self, sha256: str) -> bool:
        """Release 0.1 recorded only the digest of the redacted source, not that of the file."""
        return sha256 in self._kept or REDACTED not in self.source(sha256)

    def is_kept(self, sha256: object) -> bool:
        return isinstance(sha256, str) and self._kept.get(sha256) is not None

    def input(self, sha256: str) -> str:
        with open(find_object(self._store, self._kept[sha256] or sha256), "rb") as binary:
            try:
                with as_text(binary) as file:
                    return escape(file.read())
            except NotTextError:
                return self.source(sha256)


def aligned(a: str, b: str) -> tuple[str, str]:
    """Make equal the lines that differ only in what one run redacted and the other did not."""
    a = with_secrets_of(a, b)
    return a, with_secrets_of(b, a)


def between_inputs(name_a: str, a: str, name_b: str, b: str) -> str:
    """Show how the texts of two inputs with different digests differ."""
    if a == b:
        return ONLY_SECRETS.format(name_b) if REDACTED in a else f"{name_b} differs in encoding\n"
    lines = patches.unified(name_a, a, name_b, b).split("\n")[:-1]
    if len(lines) > _MAX_INPUT_LINES:
        lines[_MAX_INPUT_LINES:] = [f"and {len(lines) - _MAX_INPUT_LINES:,} more lines"]
    return "\n".join(lines) + "\n"
