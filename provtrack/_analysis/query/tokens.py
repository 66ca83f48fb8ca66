"""Splits SQL into tokens and brackets, which is enough to find the names in it.

Only DuckDB parses and evaluates SQL. Its syntax tree differs between releases, so it is not used.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

NUMBER = r"(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?"
# The keywords that may stand next to a name in an expression.
KEYWORDS = {
    *("and", "or", "not", "is", "isnull", "notnull", "in", "between", "distinct", "from"),
    *("like", "ilike", "glob", "similar", "to", "escape", "collate", "interval", "as"),
    *("case", "when", "then", "else", "end", "select", "by"),
}
_LETTER = r"[A-Za-z_]|[^\x00-\x7f\s]"
_IDENTIFIER = rf'(?:{_LETTER})(?:{_LETTER}|[0-9$])*|"(?:[^"]|"")*"'
_TOKEN = re.compile(
    rf"""(?P<comment>--[^\n\r]*|/\*)
    | (?P<string>[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|(?P<tag>\$\w*\$).*?(?P=tag))
    | (?P<name>(?:{_IDENTIFIER})(?:\s*\.\s*(?:{_IDENTIFIER}))*)
    | (?P<number>{NUMBER})
    | (?P<symbol>->>?|::|:=|=>|<<|>>|<[-=]>|<@|@>|<>|[<>=!]=|\S)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "case": "end"}


@dataclass
class Token:
    """A name with all its dotted parts, a number, a string, a symbol, or a group.

    A group is a pair of brackets, or `CASE ... END`. Its `text` is that of its opening token.
    """

    kind: str
    text: str
    start: int
    end: int
    children: list["Token"] = field(default_factory=list)

    @property
    def word(self) -> str:
        """The text in lower case, to compare with keywords and symbols."""
        return self.text.lower()

    @property
    def is_subquery(self) -> bool:
        return any(
            first.word in ("select", "from", "with", "values") for first in self.children[:1]
        )

    @property
    def parts(self) -> list[str]:
        """The parts of a dotted name, without their quotes."""
        return [unquote(part) for part in re.findall(_IDENTIFIER, self.text)]


def unquote(text: str, quote: str = '"') -> str:
    """Remove the quotes of a quoted name or string. Any other text is returned as it is."""
    if re.fullmatch(f"{quote}([^{quote}]|{quote}{quote})*{quote}", text):
        return text[1:-1].replace(quote * 2, quote)
    return text


def tokenize(text: str, *, dashes_in_words: bool = False) -> list[Token]:
    """Return the outermost tokens, without comments. It accepts any text, however malformed.

    With `dashes_in_words`, `--` starts a comment only next to a space, so `args=--fast` has none.
    """
    outermost: list[Token] = []
    open_groups: list[Token] = []
    for token in _scan(text, dashes_in_words):
        if open_groups and token.word == _CLOSERS[open_groups[-1].word]:
            open_groups.pop().end = token.end
            continue
        (open_groups[-1].children if open_groups else outermost).append(token)
        if token.word in _CLOSERS and (token.word != "case" or "when" in text[token.end :].lower()):
            token.kind, token.end = "group", len(text)
            open_groups.append(token)
    return outermost


def _scan(text: str, dashes_in_words: bool) -> Iterator[Token]:
    at = 0
    while match := _TOKEN.search(text, at):
        start, at = match.span()
        if match.lastgroup != "comment":
            yield Token(match.lastgroup or "", match[0], start, at)
        elif match[0] == "/*":
            at = _end_of_block_comment(text, start) or start + 1
            if at == start + 1:
                yield Token("symbol", "/", start, at)
        elif dashes_in_words and re.fullmatch(r"\S--\S", text[max(start - 1, 0) : start + 3]):
            at = start + 1
            yield Token("symbol", "-", start, at)


def _end_of_block_comment(text: str, start: int) -> int | None:
    depth = 0
    for mark in re.compile(r"/\*|\*/").finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return None


def levels(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """Yield the tokens, and then the contents of each group in them, at any depth."""
    pending = [tokens]
    while pending:
        level = pending.pop()
        yield level
        pending += [token.children for token in reversed(level) if token.children]


def split(tokens: Sequence[Token], separators: Collection[str]) -> list[list[Token]]:
    """Split at these keywords or symbols. The `and` of a `between` is never a separator."""
    parts: list[list[Token]] = [[]]
    is_in_between = False
    for token in tokens:
        if token.word in separators and not (token.word == "and" and is_in_between):
            parts.append([])
        else:
            parts[-1].append(token)
        if token.word in ("between", "and"):
            is_in_between = token.word == "between"
    return parts
