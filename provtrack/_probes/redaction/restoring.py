"""Compares a redacted text with another version of the file, and puts its secrets back."""

import hashlib
import itertools
from collections.abc import Iterable

from provtrack._probes.redaction.known import REDACTED

_MAX_TRIES = 10_000


def restore(
    kept: bytes, real_sha256: str, candidates: Iterable[bytes] = (), values: Iterable[str] = ()
) -> bytes | None:
    """Return the real file of which `kept` is the redacted copy, or None if it cannot be made.

    The secrets are taken from `values`, and from `candidates`, which are other versions of the
    file. Only bytes that have the real digest are returned.
    """
    text = kept.decode(errors="surrogateescape")
    secrets = dict.fromkeys(values)
    for candidate in candidates:
        other = candidate.decode(errors="surrogateescape")
        filled = with_secrets_of(text, other).encode(errors="surrogateescape")
        for data in (candidate, filled):
            if hashlib.sha256(data).hexdigest() == real_sha256:
                return data
        secrets |= dict.fromkeys(_secrets_shown_by(text, other))
    first, *parts = text.split(REDACTED)
    for choice in itertools.islice(itertools.product(secrets, repeat=len(parts)), _MAX_TRIES):
        attempt = first + "".join(secret + part for secret, part in zip(choice, parts, strict=True))
        data = attempt.encode(errors="surrogateescape")
        if hashlib.sha256(data).hexdigest() == real_sha256:
            return data
    return None


def with_secrets_of(redacted: str, other: str) -> str:
    """Replace each redacted line by the line of `other` that it could have been made from."""
    lines, others = redacted.split("\n"), other.split("\n")
    unchanged = set(lines)
    unused = [line for line in others if line not in unchanged]
    for number, line in enumerate(lines):
        if REDACTED in line and line not in others:
            original = next((text for text in unused if _could_be(line, text)), None)
            if original is not None:
                unused.remove(original)
                lines[number] = original
    return "\n".join(lines)


def _could_be(redacted: str, line: str) -> bool:
    first, *middle, last = redacted.split(REDACTED)
    if not (line.startswith(first) and line.endswith(last)):
        return False
    position = len(first)
    for part in middle:
        position = line.find(part, position + 1)
        if position < 0:
            return False
        position += len(part)
    return position < len(line) - len(last)


def _secrets_shown_by(redacted: str, other: str) -> Iterable[str]:
    """Yield what `other` has where a secret was cut, even if the rest of that line has changed."""
    parts = redacted.split(REDACTED)
    for before, after in itertools.pairwise(parts):
        label = before[-12:].rpartition("\n")[2]
        if label and label in other:
            for rest in other.split(label)[1:]:
                yield rest.partition(after[:1] or "\n")[0]
