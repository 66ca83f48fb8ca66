"""Judges a value by itself: whether it looks generated, or only stands for a secret."""

import os
import re

_PLACEHOLDER = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|nil|~|[01]|\*+|\?+|\.{3}|x{3,}|\[\]|\{\})?"
    r"|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\d|\$[({].*|\{[^\"']*\}|%(?:\(\w+\))?s|%[A-Z_]+%"
    r"|[<\[][\w|/ ▁.-]*[>\]]|(?:Bearer|Basic|[Tt]oken) (?:%s|\$?\{\w*\}|\$\w+|[<\[].*)?|%s:%s"
    r"|(?:Bearer )?[\w-]{1,8}(?:\.{3}|…|\*{3,})"
)
# These words say how to get a credential, or whether there is one.
_MODE = re.compile(
    r"(?i:auto|default|env|environment|prompt|required|optional|enabled|disabled|missing|unset"
    r"|empty|dummy|hidden|masked|redacted|unknown|anonymous|oauth[12]|str|string)"
)
_FILE = re.compile(r"[\w~./\\: -]+\.(?:json|pem|key|p12|ya?ml|toml|ini|cfg|txt|env|sock|py)")
_RUN = re.compile(r"(?:\\u[0-9a-f]{4})*+([A-Za-z0-9]*)")  # JSON's escapes are no part of one
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_DIGITS = re.compile(r"[0-9]+")
_HEX = re.compile(r"[0-9a-f]{16,}|[0-9A-F]{16,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# A name such as `Wav2Vec2FeatureExtractor` changes between capitals, small letters and digits
# about every fourth character, and random text about every second.
_MAX_RANDOM_PIECE_CHARACTERS = 3
_MIN_KEY_CHARACTERS = 16
_MAX_WORD_CHARACTERS = 30


def is_placeholder(value: str) -> bool:
    """Whether the value only stands for a secret, as `$TOKEN`, `{key}` and `***` do."""
    return bool(_PLACEHOLDER.fullmatch(value))


def is_mode(value: str) -> bool:
    return bool(_MODE.fullmatch(value))


def is_path(value: str) -> bool:
    # A leading slash alone proves nothing: one base64 key in 64 has it.
    return bool(_FILE.fullmatch(value)) or (
        value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value))
    )


def has_letters_and_digits(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def looks_random(value: str, min_characters: int = _MIN_KEY_CHARACTERS) -> bool:
    """Whether the value holds a stretch, at least this long, that is not made of words."""
    runs = (run for run in _RUN.findall(value) if len(run) >= min_characters)
    return bool(_UUID.search(value)) or any(map(_is_random_run, runs))


def _is_random_run(run: str) -> bool:
    if run.isdigit():
        return False
    pieces = _PIECE.findall(run)
    if _HEX.fullmatch(run) or max(map(len, pieces)) > _MAX_WORD_CHARACTERS:
        return True
    if len(run) >= _MIN_KEY_CHARACTERS and len(_DIGITS.findall(run)) >= 3:
        return True
    return len(pieces) > 3 and len(run) < _MAX_RANDOM_PIECE_CHARACTERS * len(pieces)


def looks_like_a_password(value: str) -> bool:
    """Whether the value is random, or a word with digits such as `hunter2`."""
    runs = (run for run in _RUN.findall(value) if len(run) >= 7)
    return looks_random(value) or any(map(has_letters_and_digits, runs))
