"""Tells what kind of text a file holds, which decides how it is redacted and whether it is kept."""

import codecs
import re
from pathlib import PurePath

from provtrack._probes.redaction import values
from provtrack._probes.redaction.names import is_credential_name

_CODE = re.compile(r"\.(?:pyi?|pyx|ipynb|c|cc|cpp|cu|h|hpp|go|java|js|rs|ts)$")
_PYTHON = re.compile(r"^(?:import \w|from [\w.]+ import |(?:async )?def \w|class \w)", re.MULTILINE)
_SETTINGS_SUFFIXES = (".yaml", ".yml", ".ini", ".cfg", ".conf", ".properties", ".env")
_CONFIG_SUFFIXES = (*_SETTINGS_SUFFIXES, ".json", ".json5", ".jsonnet", ".toml", ".gin", ".xml")
_CREDENTIALS = re.compile(
    r"\.env(?:rc|\.(?!example|sample|template).+)?|.+\.(?:env|pem|key|p12|pfx|token|secret)"
    r"|[._]netrc|\.(?:pgpass|npmrc|pypirc|git-credentials|htpasswd|s3cfg|boto)|kaggle\.json"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)|\.?(?:.+[._-])?(?:secrets?|credentials?|creds)"
    r"(?:\.(?:json|ya?ml|toml|ini|cfg|txt|csv))?"
)
_KEY_FILE = re.compile(r"\.?(?:.+[._-])?(?:token|key)(?:\.txt)?")
_FIELDS = re.compile(r"\bpassword\s++(\S++)|^(?:[^:\n]*+:){4}(\S++)", re.MULTILINE)
# Logs hold terminal codes, bells and backspaces, but no other control characters.
_BINARY = re.compile(rb"[\x00-\x06\x0e-\x19]")
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def encoding_of(data: bytes) -> str | None:
    """Return a codec that, with `surrogateescape`, gives back every byte. None is for binary data.

    Unlike a reader, a copy need not know the code page: UTF-8 carries any other through unchanged.
    """
    for mark, encoding in _WIDE_ENCODINGS.items():
        if data.startswith(mark):
            is_whole = data.decode(encoding, "replace").encode(encoding) == data
            return encoding if is_whole else None
    return None if _BINARY.search(data) else "utf-8"


def is_code(name: str, text: str) -> bool:
    """Whether an unquoted value in this file would be a variable."""
    if _CODE.search(name):
        return True
    return not PurePath(name).suffix and bool(_PYTHON.search(text))


def is_settings(name: str) -> bool:
    return name.lower().endswith(_SETTINGS_SUFFIXES) or name.startswith(".env")


def is_config(name: str) -> bool:
    return name.lower().endswith(_CONFIG_SUFFIXES)


def is_named_for_credentials(name: str) -> bool:
    return bool(_CREDENTIALS.fullmatch(name.lower()))


def holds_only_credentials(path: PurePath, text: str) -> bool:
    """Whether the file exists to hold secrets, so that any of its values may be one."""
    if is_named_for_credentials(path.name) or _is_one_secret(path, text):
        return True
    return '"private_key"' in text or (text.startswith("-----BEGIN") and "PRIVATE KEY" in text)


def unnamed_secrets(path: PurePath, text: str) -> list[str]:
    """Return those secrets of a credentials file that no `name=value` shows."""
    if path.name.endswith(("netrc", "pgpass")):
        return [first or second for first, second in _FIELDS.findall(text)]
    return [text.strip("\ufeff \r\n")] if _is_one_secret(path, text) else []


def _is_one_secret(path: PurePath, text: str) -> bool:
    """Whether this is a file such as `hf_token.txt`, or a secret that a container has mounted."""
    if len(text.split(maxsplit=1)) != 1 or text.lstrip("\ufeff").startswith(("{", "[")):
        return False
    if path.suffix in ("", ".txt") and is_credential_name(path.stem):
        return True
    is_named = _KEY_FILE.fullmatch(path.name.lower()) or path.parent.name in ("secrets", ".secrets")
    return bool(is_named) and values.looks_like_a_password(text)
