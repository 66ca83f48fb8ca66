"""The rules that find a secret in text: by its shape, or by the name or option in front of it.

Every pattern starts at a boundary and backtracks a bounded way, so time is linear.
"""

import base64
import functools
import re
from collections.abc import Callable, Iterable

from provtrack._probes.redaction import values
from provtrack._probes.redaction.known import REDACTED
from provtrack._probes.redaction.names import is_credential_name, is_password_name, is_secret

Match = re.Match[str]
Learn = Callable[[str], object]


class Rule:
    """The group `secret` of each match is replaced, if `confirm` agrees."""

    def __init__(self, pattern: str, confirm: Callable[[Match], bool]) -> None:
        self._source, self.confirm = pattern, confirm

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self._source, re.ASCII | re.MULTILINE)


def apply(rules: Iterable[Rule], text: str, learn: Learn | None = None) -> str:
    """Redact what the rules find, and pass each secret to `learn`."""
    for rule in rules:
        kept, end = [], 0
        for match in rule.pattern.finditer(text):
            start = match.start("secret")
            if start >= end and not text.startswith(REDACTED, start) and rule.confirm(match):
                kept.append(text[end:start])
                end = match.end("secret")
                if learn:
                    learn(match.groupdict().get("password") or match["secret"])
        text = REDACTED.join([*kept, text[end:]])
    return text


def _is_issued_token(match: Match) -> bool:
    """Tell a token from a long identifier, such as `hf_hub...` or `sk-learn-...`."""
    if match["secret"].startswith(("xox", "gl")):
        return True
    body = match["secret"][3:]
    return not (body.islower() and all(len(word) < 16 for word in re.split("[-_]", body)))


def _is_bearer_token(match: Match) -> bool:
    value = match["secret"]
    return len(value) >= 20 or not re.fullmatch(r"[A-Z]?[a-z.-]+", value)


def _is_basic_login(match: Match) -> bool:
    try:
        login = base64.b64decode(match["secret"] + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _is_url_login(match: Match) -> bool:
    if match["password"]:
        return not values.is_placeholder(match["password"])
    # Over HTTP a lone user is usually a token; in `ssh://git@host` it is only a user.
    over_http = match.string.endswith(("http", "https"), 0, match.start())
    return over_http and not values.is_placeholder(match["secret"].removesuffix(":"))


def _is_query_secret(match: Match) -> bool:
    name, value = match["name"], match["secret"]
    signs = name.lower() == "sig" or name.lower().endswith("signature")
    return (signs and not values.is_placeholder(value)) or is_secret(name, value)


def _is_given(match: Match) -> bool:
    return not values.is_placeholder(match["secret"])


def _is_named(match: Match) -> bool:
    return is_secret(match["name"], match["secret"])


def _is_literal(match: Match) -> bool:
    if not _is_named(match):
        return False
    if match["secret"][0] not in " \t)]},;:+%.":
        return True
    # In `"password: " + typed + "!"` the quote closes a string, and what follows it is code.
    at = match.start("quote")
    line = match.string[max(0, at - 500) : at].rpartition("\n")[2]
    return line.count(match["quote"]) % 2 == 0


def _is_list_of_literals(match: Match) -> bool:
    return any(is_secret(match["name"], item) for item in re.split("[\"']", match["secret"])[1::2])


def _is_numeric_password(match: Match) -> bool:
    # A tokenizer's vocabulary gives the word "password" a number too.
    is_a_word = bool(match["quote"]) and match["name"].isalpha()
    return is_password_name(match["name"]) and not is_a_word


_EXPRESSION = re.compile(r"[\w.]+[(\[].*|(?:self|args|cfg|config)\.[\w.]+|int|bytes|[|>][-+]?")


def _is_setting(match: Match) -> bool:
    name, value = match["name"], match["secret"]
    passed_on = value.rstrip(",)").rpartition(".")[2] == name
    return not passed_on and not _EXPRESSION.fullmatch(value) and is_secret(name, value)


def _is_setting_and_no_prose(match: Match) -> bool:
    """Tell `secret: x` from a sentence such as "I will tell you a secret: nothing"."""
    before = match.string[max(match.start() - 2, 0) : match.start()]
    is_prose = match["name"] == "secret" and before[:1].isalpha() and before.endswith(" ")
    return _is_setting(match) and (not is_prose or values.looks_like_a_password(match["secret"]))


def _is_unmistakable(match: Match) -> bool:
    """Whether the name and the value both say so, which is enough even in prose or code."""
    name, value = match["name"], match["secret"]
    return is_credential_name(name) and values.looks_random(value) and _is_setting(match)


def _is_override(match: Match) -> bool:
    return is_credential_name(match["name"]) and _is_setting(match)


def _is_variable(match: Match) -> bool:
    is_exported = bool(match["export"]) or values.looks_random(match["secret"])
    return is_exported and _is_setting(match)


_NAME = r"(?<![\w.-])(?P<name>[\w.-]++)"
# This is a lookahead, so that a harmless string is still searched for the secrets inside it.
_QUOTED = (
    r"""(?=[rbu]?(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<secret>(?:\\.|(?!(?P=quote))[^\\\n]){1,20000}+)(?P=quote))"
)
# An unquoted value. Punctuation at its end belongs to the text around it.
_BARE = (
    r"""(?P<secret>[^\s"'=\\]"""
    r"""(?:[^\s"'\\,;)\]}`]|[,;)\]}`](?![\s,;)\]}"']|$)|\\(?![\s"'n]|$)){0,400}+"""
    r"(?:[\w+/.-]{1,4000}+)?)"
)
_WHOLE_WORD = r"""(?P<secret>[^\s"'=\\][^\s"']*+)"""
_LINE_START = r"(?:^|(?<=\r))[-+ \t#\ufeff]*+"
_LINE_END = r"(?=[ \t]*+(?:#|\r|$))"

# Every shape holds one of these, so most strings cost a single search.
SHAPE_HINT = re.compile(
    r"hf_|gh[pousr]_|github_pat_|glpat-|sk[-_]|A[KS]IA|AIza|xox|eyJ|wandb_v1_|earer |asic "
    r"|ion: [Tt]oken |://|\?[\w-]++=|&[\w-]++="
)
SHAPES = (
    Rule(
        r"(?<![A-Za-z0-9])(?P<secret>hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}"
        r"|github_pat_\w{20,}|glpat-[\w-]{20,}|(?<![_-])sk-[\w-]{20,}|sk_live_\w{16,}"
        r"|A[KS]IA[A-Z0-9]{16}\b|xox[a-z]-[\w-]{10,}|AIza[\w-]{30,}|wandb_v1_\w{30,}"
        r"|(?<![_-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*)",
        _is_issued_token,
    ),
    Rule(r"(?:\b[Bb]earer|ion: [Tt]oken) (?P<secret>[\w.~+/-]{8,}=*)", _is_bearer_token),
    Rule(r"\b[Bb]asic (?P<secret>[A-Za-z0-9+/]{4,}=*)", _is_basic_login),
    Rule(
        r"""://(?P<secret>[^\s/?"'\\:]+(?::(?P<password>[^\s/?"'\\]*))?|:[^\s/?"'\\]+)"""
        r"@(?!sha256:)",
        lambda match: match["secret"].startswith(":") or _is_url_login(match),
    ),
    Rule(r"[?&](?P<name>[\w-]++)=(?=(?P<secret>[\w%+/.~-][\w%+/=.~-]*))", _is_query_secret),
)


def _option_of(program: str, option: str) -> str:
    """Match from a program's name to the start of an option's value, in a shell or in a list."""
    return rf"""\b{program}\b(?:[^\n|;&]|(?<=\\)\n|(?<=,)\n){{0,400}}?[\s"'](?:{option})["']?"""


_GAP = r"""(?:=|["',\s]{1,40}+)"""
_CURL_LOGIN = _option_of("curl", rf"-[a-zA-Z]{{0,8}}?[uU]{_GAP}?|--(?:proxy-)?user{_GAP}")
_ARGUMENT = r"""(?P<secret>(?<=["'])[^"'\n]++|[^\s"'-][^\s"']*+)"""
PROGRAM_NAMES = ("curl", "login", "sshpass", "mysql", "redis-cli")
# These programs take a secret under an option whose name does not say so.
PROGRAMS = (
    Rule(rf"""{_CURL_LOGIN}[^\s:"']*+:(?P<secret>[^\s"']++)""", _is_given),
    Rule(rf"""{_CURL_LOGIN}(?P<secret>[^\s:"']++):(?![^\s"'])""", _is_given),
    Rule(_option_of("(?:docker|podman) login", f"-p{_GAP}") + _ARGUMENT, _is_given),
    Rule(rf"""\bsshpass["',\s]{{1,40}}+-p{_GAP}?{_ARGUMENT}""", _is_given),
    Rule(_option_of("mysql(?:dump)?", "-p") + r"""(?P<secret>[^\s"',][^\s"']*+)""", _is_given),
    Rule(_option_of("redis-cli", f"-a{_GAP}") + _ARGUMENT, _is_given),
    Rule(
        rf"""\bwandb(?:\.login\(["']|{_GAP}login{_GAP}(?:--[\w-]++{_GAP})?){_ARGUMENT}""",
        lambda match: values.looks_random(match["secret"]),
    ),
)

# These hold in any text, and in source code too.
LITERALS = (
    # name = "...", name: str = "...", "name": "..." and environ["name"] = "..."
    Rule(
        rf"""{_NAME}(?:["']\]?|: [\w\[\]| ]{{1,40}}(?==))?[ \t]*+[=:][ \t]*+{_QUOTED}""",
        _is_literal,
    ),
    # JSON inside a JSON string
    Rule(rf"""{_NAME}\\++": ?\\++"(?P<secret>[^"\\\n]++)""", _is_named),
    Rule(rf"""(?:etenv|environ\.get|setdefault)\(["']{_NAME}["'], ?{_QUOTED}""", _is_literal),
    Rule(rf"""["'](?=--){_NAME}["'],[^()]{{0,120}}?default={_QUOTED}""", _is_literal),
    # ["--password", "..."] and ["DB.PASSWORD", "..."]
    Rule(
        rf"""["'](?=--(?!no-|use[-_])|[A-Z_]++\.){_NAME}["'],\s{{0,40}}+(?!["']-){_QUOTED}""",
        _is_literal,
    ),
    Rule(
        rf"""{_NAME}["']?[ \t]*+[=:][ \t]*+\[(?P<secret>(?:[ ,]*+["'][^"'\n]*+["'])++)""",
        _is_list_of_literals,
    ),
    Rule(
        rf"""{_NAME}(?P<quote>["']?)[ \t]*+[=:][ \t]*+(?P<secret>\d{{4,}}+)(?![\w.])"""
        r"(?=[ \t]*+(?:[,;)}#\r]|$))",
        _is_numeric_password,
    ),
    Rule(rf"""(?P<export>\bexport )?(?=[A-Z_]{{2}}){_NAME}={_BARE}""", _is_variable),
    # A table's row or a message: `api_key ..... X`, `| api_key | X |`, `Using API key: X`
    Rule(
        r"(?<![\w.-])(?P<name>(?i:api|access|secret) [Kk]ey|[\w.-]++)(?: is)?"
        r"(?:[ \t=:,|.]|│|┃){1,200}+(?=(?P<secret>[A-Za-z0-9+/_-]{16,4000}+=*+)(?![(\[]))",
        _is_unmistakable,
    ),
)

# Unquoted values, which in source code would be variables: shell, .env, INI, YAML, XML and logs.
SETTINGS = (
    Rule(rf"{_LINE_START}(?:export )?(?P<name>[\w.-]++)={_WHOLE_WORD}{_LINE_END}", _is_setting),
    Rule(rf"{_NAME}=(?![\w.-]++=[^\s=])(?={_BARE})", _is_setting),
    Rule(rf"(?=--(?!no-|use[-_])){_NAME} ++(?!-){_BARE}", _is_setting),
    Rule(rf"(?=--){_NAME} ++{_QUOTED}", _is_literal),
    # yacs and detectron2: `--opts DB.PASSWORD X`
    Rule(
        rf"(?<![\w.-])(?=[A-Z_]++\.[A-Z_.]++ ){_NAME} (?![-=:]|is |not )(?={_BARE})", _is_override
    ),
    Rule(
        rf"""{_NAME}(?::| ++=(?! [A-Za-z_.]++[ \t\r]*+$))[ \t]++{_WHOLE_WORD}{_LINE_END}""",
        _is_setting_and_no_prose,
    ),
    Rule(r"""[{,] ?(?P<name>[\w.-]++): ?(?P<secret>[^\s"',{}]++)(?= ?[,}])""", _is_setting),
    Rule(r"""["'](?P<name>[Xx]-[\w-]++): ?(?P<secret>[^\s"']++)["']""", _is_setting),
    # YAML with the value on the next line, as in wandb's config.yaml
    Rule(
        rf"""{_NAME}:(?: [|>][-+]?)?[ \t]*+\r?\n[ \t]++(?:- |value: )?["']?"""
        rf"""(?P<secret>[^\s"']++)(?<!:)["']?{_LINE_END}""",
        _is_setting_and_no_prose,
    ),
    Rule(r"<(?P<name>[\w.-]++)>(?P<secret>[^<\n]++)</", _is_named),
)

# In a file of settings, all that follows a credential's name is its value.
WHOLE_LINES = (
    Rule(
        rf"""{_LINE_START}(?P<name>[\w.-]++)[ \t]*+[=:][ \t]*+"""
        r"""(?P<secret>[^\s"'#&*!\[{](?:\S|[ \t]++(?![#\s]|$))*+)""",
        _is_override,
    ),
)

_PEM_BODY = re.compile(
    r"""(?<=PRIVATE KEY)(?: BLOCK)?-----(?:(?!-----)[A-Za-z0-9+/=\s\\"':,#-])*"""
)
_BASE64_LINE = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/=]{3,}")


def without_private_keys(text: str, learn: Learn | None = None) -> str:
    """Replace each line of a key alone, so that the quotes in code and a diff's counts survive."""

    def blank(match: Match) -> str:
        body = match[0]
        if not values.looks_random(body):
            return body
        if learn:
            for line in filter(values.looks_random, _BASE64_LINE.findall(body)):
                learn(line)
        return _BASE64_LINE.sub(REDACTED, body)

    return _PEM_BODY.sub(blank, text) if "PRIVATE KEY" in text else text
