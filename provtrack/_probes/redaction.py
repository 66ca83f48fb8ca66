"""Takes secrets out of text, command lines, params and source before they are written.

A secret is known by its shape, by the name that it is given, or by having been seen under such a
name before. Every pattern starts at a boundary and backtracks a bounded way, so time is linear.
"""

import base64
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

REDACTED = "[REDACTED]"

# A shorter value would be found by chance in harmless text.
_MIN_LEARNED_CHARACTERS = 8

# Names are matched as lower-case words joined by underscores.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(r"pass|_pwd|secret|credential|token|key|auth|cookie|jwt|webhook|conn")
_PASSWORD = r"pass(?:word|wd|phrase|code)|_pwd|(?:db|sql|redis|smtp|ftp|proxy|user|admin)_?pass"
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD})$")
_SECRET_NAME = re.compile(
    rf"(?:{_PASSWORD}|secret|credential|(?:api|access|secret|private)_?key)s?(?:_|$)"
    r"|(?:^|_)(?:auth|authorization|cookie|jwt|webhook(?:_url)?|connection_string)$"
    r"|(?:^|_)(?:account|app|auth|client|encryption|license|master|signing|ssh|wandb)_?key$"
    r"|(?:^|_)(?:access|api|auth|bearer|bot|github|hf|hub|oauth|refresh|session)_?token$"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:file|filename|path|dir|sock|name|env|var|type|field|header|prompt|len|length|size)$"
)
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:[be]os|eo[dt]|pad|padding|unk|unknown|sep|cls|mask|blank|start|end|stop|special"
    r"|image|audio|video|class|instance|placeholder|initializer|first|last|next|per)_token$"
    r"|(?:^|_)(?:cache|hash|public|sort|primary|partition|object|run|idempotency)_key$"
)
_SUSPECT_NAME = re.compile(r"(?:^|_)(?:token|key|auth|pass)s?(?:_|$)")

# Values that only stand for a secret, such as `$TOKEN`, `{key}` or `***`.
_PLACEHOLDER = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|~|[01]|\*+|\?+)?"
    r"|\$[A-Z_][A-Z0-9_]*|\$\d|\$[({].*|\{[^\"']*\}|%(?:\(\w+\))?s|[<\[][\w|/ -]*[>\]]"
    r"|(?:Bearer|Basic|[Tt]oken) (?:%s|\{\w*\})?|%s:%s"
)
_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d+)?(?:e-?\d+)?")
_KEY_FILE = re.compile(r"[\w~./\\: -]+\.(?:json|pem|key|p12|ya?ml|toml|ini|cfg|txt|env|sock)")
_KEY_LIKE = re.compile(r"[A-Za-z0-9]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def _has_letters_and_digits(value: str) -> bool:
    return any(map(str.isdigit, value)) and any(map(str.isalpha, value))


def _is_path(value: str) -> bool:
    # A leading slash alone proves nothing: one base64 key in 64 has it.
    return bool(_KEY_FILE.fullmatch(value)) or (
        value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value))
    )


def is_secret(name: str, value: str) -> bool:
    """Whether `value`, going by `name`, is a credential rather than a setting or a path to one."""
    name = _words(name)
    if not _SECRET_WORD.search(name) or _ABOUT_A_SECRET.search(name):
        return False
    if _PLACEHOLDER.fullmatch(value) or _is_path(value):
        return False
    if _SECRET_NAME.search(name):
        return not _NUMBER.fullmatch(value) or bool(_PASSWORD_NAME.search(name))
    if _HARMLESS_NAME.search(name):
        return False
    # "Token" and "key" are everyday words in machine learning, so here the value has to agree.
    if name.endswith("token"):
        return " " not in value and (len(value) >= 8 or _has_letters_and_digits(value))
    return bool(_SUSPECT_NAME.search(name)) and any(
        map(_has_letters_and_digits, _KEY_LIKE.findall(value))
    )


class _Rule(NamedTuple):
    """The group `secret` of each match is replaced, if `confirm` agrees."""

    pattern: re.Pattern[str]
    confirm: Callable[[re.Match[str]], bool]


def _is_issued_token(match: re.Match[str]) -> bool:
    """Tell a token from a long identifier, such as `hf_hub...` or `sk-learn-...`."""
    body = match["secret"][3:]
    return not (body.islower() and all(len(word) < 16 for word in re.split("[-_]", body)))


def _is_bearer_token(match: re.Match[str]) -> bool:
    value = match["secret"]
    return len(value) >= 20 or not re.fullmatch(r"[A-Z]?[a-z.-]+", value)


def _is_basic_login(match: re.Match[str]) -> bool:
    try:
        login = base64.b64decode(match["secret"] + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _is_url_login(match: re.Match[str]) -> bool:
    user, colon, password = match["secret"].partition(":")
    if colon and password:
        return not _PLACEHOLDER.fullmatch(password)
    # Over HTTP a lone user is usually a token; in `ssh://git@host` it is only a user.
    over_http = match.string.endswith(("http", "https"), 0, match.start())
    return over_http and not _PLACEHOLDER.fullmatch(user)


def _is_query_secret(match: re.Match[str]) -> bool:
    name, value = match["name"], match["secret"]
    signs = name.lower() == "sig" or name.lower().endswith("signature")
    return (signs and not _PLACEHOLDER.fullmatch(value)) or is_secret(name, value)


def _is_secret_literal(match: re.Match[str]) -> bool:
    if not is_secret(match["name"], match["secret"]):
        return False
    if match["secret"][0] not in " \t)]},;:+%.":
        return True
    # In `"password: " + typed + "!"` the quote closes a string, and what follows it is code.
    at = match.start("quote")
    line = match.string[max(0, at - 500) : at].rpartition("\n")[2]
    return line.count(match["quote"]) % 2 == 0


_EXPRESSION = re.compile(r"[\w.]+[(\[].*|str|int|bytes|[|>][-+]?")


def _is_secret_setting(match: re.Match[str]) -> bool:
    name, value = match["name"], match["secret"]
    passed_on = value.rstrip(",)").rpartition(".")[2] == name
    return not passed_on and not _EXPRESSION.fullmatch(value) and is_secret(name, value)


def _rule(pattern: str, confirm: Callable[[re.Match[str]], bool]) -> _Rule:
    return _Rule(re.compile(pattern, re.ASCII | re.MULTILINE), confirm)


_NAME = r"(?<![\w.-])(?P<name>[\w.-]++)"
# This is a lookahead, so that a harmless string is still searched for the secrets inside it.
_QUOTED = (
    r"""(?=[rbu]?(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<secret>(?:\\.|(?!(?P=quote))[^\\\n])+)(?P=quote))"
)

_SHAPES = (
    _rule(
        r"(?<![A-Za-z0-9])(?P<secret>hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}"
        r"|github_pat_\w{20,}|glpat-[\w-]{20,}|(?<![_-])sk-[\w-]{20,}|sk_live_\w{16,}"
        r"|A[KS]IA[A-Z0-9]{16}\b|xox[a-z]-[\w-]{10,}|AIza[\w-]{30,}"
        r"|(?<![_-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*)",
        lambda match: match["secret"].startswith(("xox", "gl")) or _is_issued_token(match),
    ),
    _rule(r"(?:\b[Bb]earer|ion: [Tt]oken) (?P<secret>[\w.~+/-]{8,}=*)", _is_bearer_token),
    _rule(r"\b[Bb]asic (?P<secret>[A-Za-z0-9+/]{4,}=*)", _is_basic_login),
    _rule(r"""://(?P<secret>[^\s/?"'\\]+)@(?!sha256:)""", _is_url_login),
    _rule(r"[?&](?P<name>[\w-]++)=(?=(?P<secret>[\w%+/.~-][\w%+/=.~-]*))", _is_query_secret),
)
_LITERALS = (
    # name = "...", name: str = "...", "name": "..." and environ["name"] = "..."
    _rule(
        rf"""{_NAME}(?:["']\]?|: [\w\[\]| ]{{1,40}}(?==))?[ \t]*+[=:][ \t]*+{_QUOTED}""",
        _is_secret_literal,
    ),
    _rule(
        rf"""(?:etenv|environ\.get|setdefault)\(["']{_NAME}["'], ?{_QUOTED}""", _is_secret_literal
    ),
    _rule(rf"""["'](?=--){_NAME}["'],[^()]{{0,120}}?default={_QUOTED}""", _is_secret_literal),
)
# name = ["...", "..."], and a password that is a number.
_CODE_LITERALS = (
    _rule(
        rf"""{_NAME}["']?[ \t]*+[=:][ \t]*+\[(?P<secret>(?:[ ,]*+["'][^"'\n]*+["'])++)""",
        lambda match: any(
            is_secret(match["name"], item) for item in re.split("[\"']", match["secret"])[1::2]
        ),
    ),
    _rule(
        rf"""{_NAME}["']?[ \t]*+[=:][ \t]*+(?P<secret>\d{{4,}}+)\b""",
        lambda match: bool(_PASSWORD_NAME.search(_words(match["name"]))),
    ),
)
# Unquoted values: shell, .env, INI and YAML.
_BARE = r"""(?P<secret>[^\s"'=\\][^\s"']*+)"""
_SETTINGS = (
    _rule(rf"{_NAME}=(?![\w.-]++=[^\s=]){_BARE}", _is_secret_setting),
    _rule(rf"(?=--(?!no-|use[-_])){_NAME} (?!-){_BARE}", _is_secret_setting),
    _rule(rf"(?=--){_NAME} {_QUOTED}", _is_secret_literal),
    _rule(
        rf"""^[-+ \t#]*+(?P<name>[\w.-]++)(?::| =(?! [A-Za-z_.]++\s*?$)) ++{_BARE}"""
        r"(?=[ \t]*+(?:#|\r?$))",
        _is_secret_setting,
    ),
    _rule(r"""[{,] ?(?P<name>[\w.-]++): ?(?P<secret>[^\s"',{}]++)(?= ?[,}])""", _is_secret_setting),
)

# Every shape and literal holds one of these, so most strings cost a single search.
_HINT = re.compile(
    r"hf_|gh[pousr]_|github_pat_|glpat-|sk[-_]|A[KS]IA|AIza|xox|eyJ|earer |asic |ion: [Tt]oken "
    r"""|-----BEGIN|://|\?[\w-]++=|&[\w-]++=|[=:,][ \t]*+[rbu]?["']"""
)
_PEM_BODY = re.compile(
    r"""(?<=PRIVATE KEY)(?: BLOCK)?-----(?:(?!-----)[A-Za-z0-9+/=\s\\"':,#-])*"""
)
_BASE64_LINE = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/=]{3,}")

_ASSIGNMENT = re.compile(r"([\w.+~@/-]+)=(.*)", re.DOTALL)
_OPTION = re.compile(r"--?+(?!no-|use[-_])[\w.-]+")
_DIFF_SECTION = re.compile(r"^(?=diff --git )", re.MULTILINE)
_CODE_DIFF = re.compile(r'diff --git .*\.(?:pyi?|pyx|ipynb|c|cc|cpp|cu|h|hpp|go|java|js|rs|ts)"?\n')
_PYTHON = re.compile(r"^(?:import \w|from [\w.]+ import |(?:async )?def \w|class \w)", re.MULTILINE)


def _apply(rules: Iterable[_Rule], text: str, learn: Callable[[str], None] | None = None) -> str:
    for pattern, confirm in rules:
        kept, end = [], 0
        for match in pattern.finditer(text):
            if match.start("secret") >= end and confirm(match):
                kept.append(text[end : match.start("secret")])
                end = match.end("secret")
                if learn:
                    learn(match["secret"])
        text = REDACTED.join([*kept, text[end:]])
    return text


def _blank_pem(match: re.Match[str]) -> str:
    # Each line is replaced alone, so that the quotes in code and the line counts of a diff survive.
    body = match[0]
    return _BASE64_LINE.sub(REDACTED, body) if _KEY_LIKE.search(body) else body


def _is_code(source: str) -> bool:
    """Whether an unquoted value in this file, or in this file's diff, would be a variable."""
    if source.startswith("diff --git "):
        return bool(_CODE_DIFF.match(source))
    return bool(_PYTHON.search(source))


class Redactor:
    """Replaces secrets with `[REDACTED]`, and remembers those that it met under a secret's name.

    It is safe on any thread and in a signal handler, since its only state is a list that grows.
    """

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self._learned: list[str] = []
        for name, value in dict(environ).items():
            if is_secret(name, value):
                self._learn(value)

    def text(self, s: str) -> str:
        """Redact learned values, well-known tokens, secrets in URLs and quoted credentials."""
        for secret in self._learned:
            if secret in s:
                s = self._without_learned(s)
                break
        if _HINT.search(s):
            s = _apply(_SHAPES + _LITERALS, _PEM_BODY.sub(_blank_pem, s))
        return s

    def command(self, argv: Sequence[str]) -> list[str]:
        """Redact a command line, and learn the values of its secret options."""
        redacted = [
            self._argument(previous, argument)
            for previous, argument in zip(["", *argv], argv, strict=False)
        ]
        # A value may also appear before the option that reveals it, hence a second pass.
        return [self.text(argument) for argument in redacted]

    def param(self, name: str, value: object) -> object:
        """Redact a JSON-like value that goes by a dotted name, and learn its secrets."""
        if isinstance(value, dict):
            return {key: self.param(f"{name}.{key}", item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.param(name, item) for item in value]
        if isinstance(value, str):
            return self._conceal(value) if is_secret(name, value) else self.text(value)
        if type(value) is int and _PASSWORD_NAME.search(_words(name)):
            return self._conceal(str(value))
        return value

    def source(self, data: bytes) -> bytes:
        """Redact a source file or a git diff, keeping its syntax and all its other bytes."""
        sections = _DIFF_SECTION.split(data.decode(errors="surrogateescape"))
        return "".join(map(self._source_section, sections)).encode(errors="surrogateescape")

    def _source_section(self, section: str) -> str:
        if section.startswith("diff --git ") and "\nGIT binary patch\n" in section:
            return section  # compressed, so any match would be chance and would corrupt it
        redacted = _apply(_CODE_LITERALS, self.text(section))
        return redacted if _is_code(section) else _apply(_SETTINGS, redacted)

    def _argument(self, previous: str, argument: str) -> str:
        is_value = _OPTION.fullmatch(previous) and not re.match(r"--|-\w$", argument)
        if is_value and is_secret(previous, argument):
            return self._conceal(argument)
        assignment = _ASSIGNMENT.fullmatch(argument)
        # After `sh -c`, an assignment ends at the first space, not at the end of the argument.
        if not assignment or (previous == "-c" and argument.partition("=")[0].isupper()):
            return self._embedded(argument)
        name, value = assignment.groups()
        if is_secret(name, value):
            return f"{name}={self._conceal(value)}"
        return f"{name}={self._embedded(value)}"

    def _embedded(self, argument: str) -> str:
        """Redact an argument that may be JSON, or a command line of its own."""
        try:
            parsed = json.loads(argument)
            redacted = self.param("", parsed)
        except (ValueError, RecursionError):
            return _apply(_LITERALS + _SETTINGS, argument, self._learn)
        return argument if redacted == parsed else json.dumps(redacted, ensure_ascii=False)

    def _conceal(self, secret: str) -> str:
        self._learn(secret)
        return REDACTED

    def _learn(self, secret: str) -> None:
        secret = secret.strip()
        if len(secret) < _MIN_LEARNED_CHARACTERS or secret in REDACTED:
            return
        in_url = quote(secret, safe="", errors="replace")
        for form in (secret, in_url, json.dumps(secret)[1:-1]):
            if form not in self._learned:
                self._learned.append(form)

    def _without_learned(self, s: str) -> str:
        # The longest goes first, or a secret that contains another would be left half shown.
        for secret in sorted(self._learned, key=len, reverse=True):
            s = s.replace(secret, REDACTED)
        return s
