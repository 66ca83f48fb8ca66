"""Redacts each kind of thing that is recorded, and learns the secrets that it finds there."""

import contextlib
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from pathlib import PurePath

from provtrack._probes.redaction import files, names, patterns, sharing, values
from provtrack._probes.redaction.known import REDACTED, KnownSecrets
from provtrack._probes.redaction.names import is_secret
from provtrack._probes.redaction.patterns import Learn, Rule
from provtrack._probes.redaction.sharing import SharedSecrets

# Many a log counts tokens on every line. That is a hint only if a long value follows.
_HINT = re.compile(
    "|".join(word for word in (*names.KEYWORDS, *patterns.PROGRAM_NAMES) if word != "token")
    + r"|token(?!s|iz)|tokens.{1,20}?[a-z0-9-]{16}"
)
_LINES_AFTER_A_HINT = 4
_MAX_WORDS = 200  # a longer list is data, such as a vocabulary
_CODE_RULES = patterns.LITERALS + patterns.PROGRAMS
_TEXT_RULES = _CODE_RULES + patterns.SETTINGS
_SETTINGS_RULES = patterns.WHOLE_LINES + _TEXT_RULES

_ASSIGNMENT = re.compile(r"([\w.+~@/-]+)=(.*)", re.DOTALL)
_OPTION = re.compile(r"--?+(?!no-|use[-_])[\w.-]+")
_OVERRIDES = re.compile(r"--(?:[\w-]+[-_])?(?:opts|options|overrides?|set)")
_DIFF_LINE = re.compile(r"(?<=\n[-+ ]).+")
_DIFF_SECTION = re.compile(r"^(?=diff --git )", re.MULTILINE)


class _Memory:
    """The secrets that a process knows, and its link to the command's other processes."""

    def __init__(self) -> None:
        self.known = KnownSecrets()
        self.shared: SharedSecrets | None = None
        self.variables: dict[str, str] = {}  # as they were when they were last searched


_PROCESS_MEMORY = _Memory()


class Redactor:
    """Replaces secrets with `[REDACTED]`, and remembers them. It is safe on any thread.

    The redactors of a process have one memory, so one run's secret is known to the next. A redactor
    that is given an `environ` stands alone.
    """

    def __init__(self, environ: Mapping[str, str] | None = None) -> None:
        self._memory = _PROCESS_MEMORY if environ is None else _Memory()
        self._environ = os.environ if environ is None else environ
        if sharing.VARIABLE in self._environ:
            self.join(self._environ[sharing.VARIABLE])
        self.learn_environment()

    @property
    def known(self) -> KnownSecrets:
        """The secrets that any process of the command has met so far."""
        memory = self._memory
        if memory.shared is not None and memory.shared.has_news:
            memory.shared.receive_into(memory.known.add)
        return memory.known

    @property
    def is_sharing(self) -> bool:
        return self._memory.shared is not None

    def join(self, address: str) -> None:
        """Share secrets with the process that gave this address, unless already with another."""
        if self._memory.shared is None:
            self._use(SharedSecrets.open(address))

    def address(self) -> str | None:
        """Return the address at which other processes can `join` this one, if they can."""
        if self._memory.shared is None:
            self._use(SharedSecrets.create())
        return self._memory.shared.address if self._memory.shared else None

    def share_with_children(self, environment: MutableMapping[str, str]) -> None:
        """Let the processes that start with this environment share secrets with this one."""
        address = self.address()
        if address is not None:
            environment[sharing.VARIABLE] = address

    def learn(self, secret: str) -> None:
        if self.known.add(secret) and self._memory.shared is not None:
            self._memory.shared.send(secret)

    def learn_environment(self) -> None:
        """Learn the secrets among the variables, which the program may have set since the start."""
        try:
            variables = dict(self._environ)
        except KeyError:  # another thread removed one meanwhile
            return
        for name, value in variables.items() - self._memory.variables.items():
            self.learn_variable(name, value)
        self._memory.variables = variables

    def learn_variable(self, name: str, value: str) -> None:
        if is_secret(name, value):
            self._conceal(value)
        else:
            _by_rules(value, _CODE_RULES, self.learn)  # such as the password in a database's URL

    def text(self, s: str) -> str:
        """Redact any text, such as a log. Nothing is learned, since it may be a model's output."""
        return _by_rules(self.known.redact(s), _TEXT_RULES, None)

    def output(self, s: str) -> str:
        """Redact what a program printed, and learn those secrets in it that look generated."""
        found = _by_rules(self.known.redact(s), _TEXT_RULES, self._learn_if_generated)
        return self.known.redact(found) if REDACTED in found else found

    def command(self, argv: Sequence[str]) -> list[str]:
        """Redact a command line, and learn the values of its secret options."""
        redacted = list(self._arguments(argv))
        logins: list[str] = []
        patterns.apply(patterns.PROGRAMS, shlex.join(redacted), logins.append)
        for login in logins:
            self.learn(login)
            ending = re.compile(rf"(?:^|(?<=[:=])|(?<=^-[pu])){re.escape(login)}(?=:?$)")
            redacted = [ending.sub(REDACTED, argument) for argument in redacted]
        # A value may also appear before the option that reveals it, hence a second pass.
        return [self.known.redact(argument) for argument in redacted]

    def param(self, name: str, value: object) -> object:
        """Redact a JSON-like value that goes by a dotted name, and learn its secrets."""
        if isinstance(value, dict):
            return {key: self.param(f"{name}.{key}", item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self.param(name, item) for item in value]
            words = [item for item in items if isinstance(item, str)]
            # A list of words may be arguments, such as argparse's remainder.
            if 1 < len(words) == len(items) <= _MAX_WORDS and _HINT.search(" ".join(words).lower()):
                return self.command([f"--{name.rpartition('.')[2]}=", *words])[1:]
            return items
        if isinstance(value, str):
            return self._conceal(value) if is_secret(name, value) else self._embedded(value)
        if type(value) is int and names.is_password_name(name):
            return self._conceal(str(value))
        return value

    def source(self, data: bytes, name: str = "", *, is_data: bool = False) -> bytes:
        """Redact a text file or a git diff, keeping its syntax and all its other bytes.

        Its secrets are learned. With `is_data`, only those that look generated are.
        """
        encoding = files.encoding_of(data) or "utf-8"
        text = data.decode(encoding, "surrogateescape")
        learn = self._learn_if_generated if is_data else self.learn
        if text.startswith("diff --git "):
            text = "".join(self._diff_section(part) for part in _DIFF_SECTION.split(text))
        else:
            text = self._file(text, name, learn)
        return text.encode(encoding, "surrogateescape")

    def _diff_section(self, section: str) -> str:
        if "\nGIT binary patch\n" in section:
            return section  # compressed, so any match would be chance and would corrupt it
        name = section.partition("\n")[0].rstrip('"').rpartition("/")[2]
        redacted = self._file(section, name, self._learn_if_generated)
        if files.is_named_for_credentials(name):
            header, hunk, lines = redacted.partition("\n@@")
            return header + hunk + _DIFF_LINE.sub(REDACTED, lines)
        return redacted

    def _file(self, text: str, name: str, learn: Learn) -> str:
        rules: Sequence[Rule]
        if files.is_code(name, text):
            rules = _CODE_RULES
        else:
            rules = _SETTINGS_RULES if files.is_settings(PurePath(name).name) else _TEXT_RULES
        # The second pass is for a secret that also stands where nothing names it.
        return self.known.redact(_by_rules(self.known.redact(text), rules, learn))

    def _arguments(self, argv: Sequence[str]) -> Iterator[str]:
        among_overrides = False
        for previous, argument in zip(["", *argv], argv, strict=False):
            among_overrides |= bool(_OVERRIDES.fullmatch(previous.removesuffix("=")))
            if _gives_a_value(previous, argument, among_overrides):
                yield self._conceal(argument)
                continue
            assignment = _ASSIGNMENT.fullmatch(argument)
            # After `sh -c`, an assignment ends at the first space, not at the end of the argument.
            if not assignment or (previous == "-c" and assignment[1].isupper()):
                yield self._embedded(argument)
            elif is_secret(assignment[1], _unquoted(assignment[2])):
                yield f"{assignment[1]}={self._conceal(_unquoted(assignment[2]))}"
            else:
                yield f"{assignment[1]}={self._embedded(assignment[2])}"

    def _embedded(self, text: str) -> str:
        """Redact an argument or a param that may be JSON, or a command line of its own."""
        if text.startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                parsed = json.loads(text)
                redacted = self.param("", parsed)
                is_unchanged = json.dumps(redacted) == json.dumps(parsed)
                return text if is_unchanged else json.dumps(redacted, ensure_ascii=False)
        return _by_rules(self.known.redact(text), _TEXT_RULES, self.learn)

    def _conceal(self, secret: str) -> str:
        self.learn(secret)
        _by_rules(secret, _TEXT_RULES, self.learn)  # such as the token in `Bearer X`
        return REDACTED

    def _learn_if_generated(self, secret: str) -> None:
        if values.looks_like_a_password(secret):
            self.learn(secret)

    def _use(self, shared: SharedSecrets | None) -> None:
        self._memory.shared = shared
        if shared is not None:
            for secret in self._memory.known:
                shared.send(secret)


def _by_rules(text: str, rules: Sequence[Rule], learn: Learn | None) -> str:
    """Redact secrets of well-known shapes, and those that `rules` find by their names."""
    text = patterns.without_private_keys(text, learn)
    if patterns.SHAPE_HINT.search(text):
        text = patterns.apply(patterns.SHAPES, text, learn)
    if not _HINT.search(text.lower()):
        return text
    return "".join(
        patterns.apply(rules, passage, learn) if is_suspect else passage
        for passage, is_suspect in _passages(text)
    )


def _passages(text: str) -> Iterator[tuple[str, bool]]:
    """Split the text, so that the rules need read only the lines with a hint and the next few."""
    suspect_until = -1

    def is_suspect(numbered: tuple[int, str]) -> bool:
        nonlocal suspect_until
        number, line = numbered
        if _HINT.search(line.lower()):
            suspect_until = number + _LINES_AFTER_A_HINT
        return number <= suspect_until

    for verdict, lines in itertools.groupby(enumerate(text.splitlines(keepends=True)), is_suspect):
        yield "".join(line for _, line in lines), verdict


def _gives_a_value(name: str, value: str, among_overrides: bool) -> bool:
    """Whether two arguments in a row are a secret's name and its value."""
    if re.match(r"--|-\w$", value) or not is_secret(name, value):
        return False
    if _OPTION.fullmatch(name):
        return True
    if not re.fullmatch(r"[A-Za-z_][\w.]*", name):
        # `--use-auth-token` is usually a switch, and what follows it another argument.
        return name.startswith("--use") and "=" not in name and values.looks_random(value)
    # In `docker run -e HF_TOKEN image`, what follows the name is not its value.
    is_override = among_overrides or ("." in name and names.is_credential_name(name))
    return is_override or (names.is_credential_name(name) and values.looks_random(value))


def _unquoted(value: str) -> str:
    """Remove the quotes that Hydra's overrides need around a value with special characters."""
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if is_quoted else value
