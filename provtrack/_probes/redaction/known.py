"""Remembers secrets, and finds them again in text that has escaped, wrapped or shortened them."""

import functools
import re
from collections.abc import Iterable, Iterator
from html.entities import codepoint2name

from provtrack._probes.redaction import values

REDACTED = "[REDACTED]"

# A shorter value would be found by chance in harmless text. So would a short word or number.
_MIN_CHARACTERS = 6
_MIN_CHARACTERS_OF_ANY_KIND = 8
_MAX_SECRETS = 1000
_MAX_ESCAPED_CHARACTERS = 400  # a longer secret is found whole, and by its fragments
_ANCHOR_CHARACTERS = 6
_MIN_FRAGMENT_CHARACTERS = 2 * _ANCHOR_CHARACTERS

_RUN = re.compile(r"[A-Za-z0-9]+")
# A line break, with the padding, quotes, backslash or border of a box on either side of it.
_WRAP = r"""(?:[ \t\\"'│┃|]{0,200}+\r?\n[ \t\\"'│┃|]{0,200}?)??"""
_LETTER_ESCAPES = {"\n": "n", "\r": "r", "\t": "t"}

Span = tuple[int, int]


class KnownSecrets:
    """A set of secrets that only grows. It is safe on any thread and in a signal handler."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: dict[str, _Secret] = {}
        for secret in secrets:
            self.add(secret)

    def __len__(self) -> int:
        return len(self._secrets)

    def __iter__(self) -> Iterator[str]:
        return iter(self._secrets.copy())

    def add(self, secret: str) -> bool:
        """Remember a secret, if it is new and distinct enough to search for. Return whether so."""
        secret = secret.strip()
        if len(secret) < _MIN_CHARACTERS or secret in REDACTED or REDACTED in secret:
            return False
        if len(secret) < _MIN_CHARACTERS_OF_ANY_KIND and not values.has_letters_and_digits(secret):
            return False
        if secret in self._secrets or len(self._secrets) >= _MAX_SECRETS:
            return False
        self._secrets[secret] = _Secret(secret)
        return True

    def redact(self, text: str) -> str:
        if not self._secrets or len(text) < _MIN_CHARACTERS:
            return text
        spans = [span for secret in self._secrets.copy().values() for span in secret.find(text)]
        return _without(text, spans) if spans else text

    def redact_bytes(self, data: bytes) -> bytes:
        return self.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _without(text: str, spans: list[Span]) -> str:
    """Replace each stretch that the spans cover, so that overlapping secrets all go whole."""
    kept, covered = [], 0
    for start, end in sorted(spans):
        if start >= covered:
            kept.append(text[covered:start])
        covered = max(covered, end)
    return REDACTED.join([*kept, text[covered:]])


class _Secret:
    def __init__(self, value: str) -> None:
        self._value = value
        runs = _RUN.findall(value)
        # No escape changes a letter or a digit, and one line break leaves one half whole.
        longest = max(runs, key=len, default="")[:12]
        self._halves = longest[: len(longest) // 2], longest[len(longest) // 2 :]
        self._anchors = [
            (run, start, run[start : start + _ANCHOR_CHARACTERS])
            for run in runs
            if values.looks_random(run)
            for start in range(0, len(run) - _ANCHOR_CHARACTERS + 1, _ANCHOR_CHARACTERS)
        ]

    def find(self, text: str) -> list[Span]:
        spans = []
        if self._halves[0] in text or self._halves[1] in text:
            spans = [match.span() for match in self._pattern.finditer(text)]
        for run, offset, anchor in self._anchors:
            if anchor in text:
                spans += _fragments(text, run, offset)
        return spans

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        if len(self._value) > _MAX_ESCAPED_CHARACTERS:
            return re.compile(re.escape(self._value))
        pattern = _WRAP.join(map(_spellings, self._value))
        if self._value.isdigit():  # not inside a longer number, such as a loss
            pattern = rf"(?<![0-9.]){pattern}(?![0-9])"
        elif len(self._value) < _MIN_CHARACTERS_OF_ANY_KIND:
            pattern = rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
        return re.compile(pattern)


def _spellings(character: str) -> str:
    """Return a pattern for the character as JSON, Python, YAML, a shell, HTML or a URL has it."""
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    utf8 = character.encode(errors="surrogateescape" if 0xDC80 <= code < 0xDD00 else "replace")
    utf16 = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,4}}x{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,4}}u{unit}" for unit in utf16),
        rf"\\{{1,4}}(?:x{code:02x}|U{code:08x})",
        f"&(?:#0*{code}|#x{code:x}|{codepoint2name.get(code, 'apos')});",
    ]
    if character in _LETTER_ESCAPES:
        escapes.append(rf"\\{{1,4}}{_LETTER_ESCAPES[character]}")
    if character in "'\"":
        escapes += [character * 2, "'\"'\"'", r"'\\''"]
    if character.isspace():
        escapes += [r"\+", r"\s{1,200}+"]
    escapes.append(r"\\{1,8}" if character == "\\" else rf"\\{{0,7}}{re.escape(character)}")
    return f"(?i:{'|'.join(escapes)})"


def _fragments(text: str, run: str, offset: int) -> Iterator[Span]:
    """Find the long parts of `run` around its anchor at `offset`, as a table's cells leave them."""
    anchor = run[offset : offset + _ANCHOR_CHARACTERS]
    found = text.find(anchor)
    while found >= 0:
        shift = found - offset
        start, end = found, found + len(anchor)
        while start > max(shift, 0) and text[start - 1] == run[start - 1 - shift]:
            start -= 1
        while end < min(len(text), shift + len(run)) and text[end] == run[end - shift]:
            end += 1
        if end - start >= _MIN_FRAGMENT_CHARACTERS:
            yield start, end
        found = text.find(anchor, end)
