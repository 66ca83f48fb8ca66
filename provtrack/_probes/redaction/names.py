"""Decides whether a value is a secret, from the name that it is given.

"Token", "key", "auth" and "pass" are everyday words in machine learning. So the less a name says,
the more the value has to look like a credential.
"""

import functools
import re
from collections.abc import Callable

from provtrack._probes.redaction import values

# Every name of a secret holds one of these, in small letters.
KEYWORDS = (
    *("pass", "pwd", "secret", "cred", "token", "key", "auth"),
    *("cookie", "jwt", "webhook", "connection"),
)

_MAX_NAME_CHARACTERS = 200
# Names are matched as lower-case words joined by underscores.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_VARIANT = r"(?:_(?:value|str|string|prod|dev|test|staging|old|new|v|b|base))?$"
_PASSWORD = re.compile(
    r"(?:pass_?(?:word|wd|phrase|code)s?|_pwd|^sshpass"
    rf"|(?:db|pg|sql|redis|mongo|smtp|mail|ftp|ssh|proxy|user|admin|root)_?pass){_VARIANT}"
)
_SERVICES = (
    "hf|hub|huggingface|hugging_face|github|gh|gitlab|wandb|neptune|comet|mlflow|openai"
    "|anthropic|slack|discord|telegram|databricks|kaggle|aws|azure|vault|pypi|npm|jupyter"
)
_CREDENTIAL = re.compile(
    r"(?:secret|(?:api|access|secret|private)_?keys?(?:_id)?"
    r"|(?:^|_)(?:auth|encryption|license|signing|ssh|subscription|openai|anthropic)_?key"
    rf"|(?:^|_)(?:access|api|auth|bearer|oauth|refresh|secret|security|private|{_SERVICES})"
    rf"_?(?:bot_)?token){_VARIANT}"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:file|filename|path|dir|sock|name|env|var|type|field|prompt|len|length|size|ids?|index"
    r"|idx|pattern|regex|format|template|column|col|prefix|suffix|class|cls|fn|arn|hash|sha"
    r"|store|backend|provider|source|manager|region|policy|mode|method)s?$"
)
_HARMLESS = re.compile(
    r"(?:^|_)(?:[be]os|eo[dt]|pad|padding|unk|unknown|sep|cls|mask|blank|start|end|stop|special"
    r"|image|audio|video|class|instance|placeholder|initializer|first|last|next|per|page|added"
    r"|continuation)_tokens?$"
    r"|(?:^|_)(?:cache|hash|public|pub|sort|primary|partition|object|run|idempotency|data|dataset"
    r"|sample|config|model|checkpoint|experiment|trial|study|rng|prng|dispatch)_keys?$"
)
_LOGIN = re.compile(r"(?:^|_)(?:auth|authorization|authentication|creds|credentials?)$|^pass$")
_HEADER = re.compile(r"(?:^|_)(?:cookies?|auth_header|webhook(?:_url)?|connection_string)$")
_PROBABLE = re.compile(
    r"(?:^|_)(?:secrets|credentials|passwords?|api_?keys?)(?:_|$)"
    r"|(?:^|_)(?:(?:master|wandb)_?key|jwt)$"
)
_GENERATED_TOKEN = re.compile(r"(?:token|_pass|(?:account|app|client)_?key)$")
_SUSPECT = re.compile(r"(?:^|_)(?:token|key|auth|pass|pwd|jwt|cookie|secret|credential)s?(?:_|$)")

_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d+)?(?:e-?\d+)?")
_VARIABLE = re.compile(r"[A-Z]+(?:_[A-Z]+)+")
_LOGIN_VALUE = re.compile(r"[\w.@-]+:(?!//)[^\s:]+|(?i:bearer|basic|token) \S+")
_HEADER_VALUE = re.compile(r"(?i:session|sid|token|password|pwd|key)\w{0,20}=\w|https://[^/ ]+/\w")


def words(name: str) -> str:
    return "_".join(_WORD.findall(name[-_MAX_NAME_CHARACTERS:])).lower()


def is_secret(name: str, value: str) -> bool:
    """Whether `value`, going by `name`, is a credential rather than a setting or a path to one."""
    test = _test_for(name[-_MAX_NAME_CHARACTERS:])
    if test is None or values.is_placeholder(value) or not test(value):
        return False
    return not values.is_path(value) and not _is_a_name(value, name)


def is_password_name(name: str) -> bool:
    return _test_for(name[-_MAX_NAME_CHARACTERS:]) is _is_password


def is_credential_name(name: str) -> bool:
    """Whether the name alone says that its value is a secret, as `api_key` does."""
    return _test_for(name[-_MAX_NAME_CHARACTERS:]) in (_is_password, _is_credential)


@functools.lru_cache(4096)
def _test_for(name: str) -> Callable[[str], bool] | None:
    """Return the test that a value of this name must pass to be a secret, if any can be."""
    whole = words(name)
    if not any(keyword in whole for keyword in KEYWORDS):
        return None
    if _PASSWORD.search(whole):
        return _is_password
    if _CREDENTIAL.search(whole):
        return _is_credential
    if _ABOUT_A_SECRET.search(whole) or _HARMLESS.search(whole):
        return None
    if _LOGIN.search(whole):
        return _is_login
    if _HEADER.search(whole):
        return _is_header
    if words(name.rpartition(".")[2]) == "token" or _PROBABLE.search(whole):
        return _is_probable
    if _GENERATED_TOKEN.search(whole):
        return _is_generated_token
    return _is_generated_key if _SUSPECT.search(whole) else None


def _is_password(value: str) -> bool:
    return not values.is_mode(value)


def _is_credential(value: str) -> bool:
    return not values.is_mode(value) and not _NUMBER.fullmatch(value)


def _is_login(value: str) -> bool:
    return bool(_LOGIN_VALUE.fullmatch(value)) or _is_probable(value)


def _is_header(value: str) -> bool:
    return bool(_HEADER_VALUE.search(value)) or values.looks_random(value) or _is_login(value)


def _is_probable(value: str) -> bool:
    if " " in value or "://" in value:
        return False
    is_long_phrase = len(value) >= 16 and value.replace("-", "").isalnum()
    return is_long_phrase or values.looks_like_a_password(value) or _is_generated_token(value)


def _is_generated_token(value: str) -> bool:
    if " " in value or len(value.strip()) < 8:
        return False
    return values.looks_random(value, min_characters=10) or not value.strip().isprintable()


def _is_generated_key(value: str) -> bool:
    return " " not in value and "://" not in value and values.looks_random(value)


def _is_a_name(value: str, name: str) -> bool:
    """Whether the value says where the secret is, as in `api_key: OPENAI_API_KEY`."""
    if _VARIABLE.fullmatch(value) and is_credential_name(value):
        return True
    is_words = all(character.isalpha() or character in "_-." for character in value)
    return is_words and f"_{words(name)}".endswith(f"_{words(value)}")
