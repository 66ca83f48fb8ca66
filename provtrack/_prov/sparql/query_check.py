"""Checks the text of a SPARQL query before it runs: what it may do, and where it is mistyped."""

import bisect
import contextlib
import difflib
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyoxigraph

from provtrack._errors import BadTypeError, BadValueError, short_repr

# The engine's parser recurses, and a stack overflow there would end the process.
_MAX_NESTING = 64
_CODE_POINT = r"\\u[0-9A-Fa-f]{4}|\\U[0-9A-Fa-f]{8}"
_LOCAL = r"(?:[\w:%-]|\\[^\w\s]|\\_)"
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\r\n]*)
    |(?P<string>"{{3}}(?:\\.|[^\\])*?"{{3}}|'{{3}}(?:\\.|[^\\])*?'{{3}}
        |"(?:\\.|[^\\"\r\n])*"|'(?:\\.|[^\\'\r\n])*')
    |(?P<iri><[^<>"{{}}|^`\s]*>)
    |(?P<other>[?$]\w+|@[\w-]+|_:[\w-]+|\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)
    |(?P<name>(?:[^\W\d_][\w-]*(?:\.[\w-]+)*)?:(?:{_LOCAL}(?:\.*{_LOCAL})*)?)
    |(?P<word>(?:\w|{_CODE_POINT})+)
    |(?P<mark>\S)""",
    re.VERBOSE | re.DOTALL,
)
_BRACKETS = {"{": "}", "(": ")", "[": "]"}
_REMOTE = ("SERVICE", "FROM")
_UPDATES = {"LOAD", "INSERT", "DELETE", "CLEAR", "CREATE", "DROP", "COPY", "MOVE", "ADD", "WITH"}
_KEYWORDS = frozenset(
    re.findall(
        r"\w+",
        """A ABS AS ASC ASK AVG BASE BIND BNODE BOUND BY CEIL COALESCE CONCAT CONSTRUCT CONTAINS
        COUNT DATATYPE DAY DESC DESCRIBE DISTINCT ENCODE_FOR_URI EXISTS FALSE FILTER FLOOR GRAPH
        GROUP GROUP_CONCAT HAVING HOURS IF IN IRI ISBLANK ISIRI ISLITERAL ISNUMERIC ISURI LANG
        LANGMATCHES LCASE LIMIT MAX MD5 MIN MINUS MINUTES MONTH NOT NOW OFFSET OPTIONAL ORDER PREFIX
        RAND REDUCED REGEX REPLACE ROUND SAMETERM SAMPLE SECONDS SELECT SEPARATOR SHA1 SHA256 SHA384
        SHA512 STR STRAFTER STRBEFORE STRDT STRENDS STRLANG STRLEN STRSTARTS STRUUID SUBSTR SUM
        TIMEZONE TRUE TZ UCASE UNDEF UNION URI UUID VALUES WHERE YEAR""",
    )
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int


def check_query(query: str, prefixes: Mapping[str, str]) -> None:
    """Return only if the engine reads this as a query that stays within the graph.

    The engine's own parser decides, so that nothing can be read in one way here and in another
    there. It is given the query with SERVICE and FROM misspelt wherever they occur. That makes no
    difference to a string, a comment or a name, and makes a syntax error of a keyword. An update is
    a syntax error as it stands. The tokens found here serve only to explain a refusal.
    """
    if not isinstance(query, str):
        raise BadTypeError(f"A query is a string, not {short_repr(query)}. Pass its text.")
    bad = re.search("[\ud800-\udfff]", query)
    if bad:
        raise _error(query, bad.start(), "this is not valid UTF-8. Save the query as UTF-8")
    tokens = _tokens(query)
    depth = 0
    for token in tokens:
        if token.text in _BRACKETS:
            depth += 1
        elif token.text in _BRACKETS.values():
            depth -= 1
        if depth > _MAX_NESTING:
            raise _error(query, token.start, f"over {_MAX_NESTING} brackets are open. Nest fewer")
    parser_error = _parse(query, prefixes)
    if parser_error is not None:
        problem = next(_problems(tokens, prefixes), None)
        raise _error(query, *(problem or _locate(query, tokens, prefixes, parser_error)))


def named_iris(query: str, prefixes: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each IRI that the query names, and how it is written there."""
    tokens = _tokens(query)
    known = {**prefixes, **_declared(tokens)}
    for token in tokens:
        prefix, _, local = token.text.partition(":")
        if token.kind == "iri":
            yield token.text[1:-1], token.text
        elif token.kind == "name" and prefix in known:
            yield known[prefix] + local.replace("\\", ""), token.text


def _tokens(query: str) -> list[Token]:
    tokens = (Token(str(m.lastgroup), m[0], m.start()) for m in _TOKEN.finditer(query))
    return [token for token in tokens if token.kind != "comment"]


def _declared(tokens: list[Token]) -> dict[str, str]:
    return {
        name.text.partition(":")[0]: iri.text[1:-1]
        for word, name, iri in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if word.text.upper() == "PREFIX"
    }


def _parse(query: str, prefixes: Mapping[str, str]) -> str | None:
    """Parse the query with SERVICE and FROM misspelt, and return the parser's error, if any."""
    taken = _decoded(" ".join([query, *prefixes])).upper()
    for keyword in _REMOTE:
        # A spelling that the query does not use, so that distinct names stay distinct.
        letter = next((c for c in "QXZJKWY" if keyword[:-1] + c not in taken), None)
        if letter is None:
            return f"too many names are spelt like {keyword}"
        query = _misspell(query, keyword, letter)
        prefixes = {_misspell(name, keyword, letter): iri for name, iri in prefixes.items()}
    try:
        # The engine cannot parse without running, so it runs on an empty graph. What fails only
        # then will fail again on the real one.
        with contextlib.suppress(RuntimeError, OSError):
            pyoxigraph.Store().query(query, prefixes=dict(prefixes))
    except SyntaxError as error:
        return str(error)
    return None


def _misspell(text: str, keyword: str, letter: str) -> str:
    """Change the keyword's last letter, in either case and however its letters are escaped."""
    *stem, last = (rf"(?:{c}|\\u0+(?:{ord(c):x}|{ord(c.lower()):x}))" for c in keyword)

    def changed(match: re.Match[str]) -> str:
        new = letter.lower() if _decoded(match[2]).islower() else letter
        return match[1] + (new if len(match[2]) == 1 else f"{match[2][:-2]}{ord(new):x}")

    return re.sub(f"({''.join(stem)})({last})", changed, text, flags=re.IGNORECASE)


def _decoded(text: str) -> str:
    return re.sub(_CODE_POINT, lambda match: chr(min(int(match[0][2:], 16), 0x10FFFF)), text)


def refusal(keyword: str) -> str:
    if keyword in _REMOTE:
        return (
            f"{keyword} is refused, since a query may not reach beyond this graph. "
            "Leave it out, or query a file with `provtrack sparql --document`"
        )
    return f"{keyword} is refused, since the graph is read-only. Use SELECT, ASK or CONSTRUCT"


def _problems(tokens: list[Token], prefixes: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """Yield what the tokens alone show to be wrong with a query that does not parse."""
    for token in tokens:
        word = _decoded(token.text).upper()
        if token.kind == "word" and word in {*_REMOTE, *_UPDATES}:
            yield token.start, refusal(word)
    known = sorted({*prefixes, *_declared(tokens)})
    opened: list[Token] = []
    for token in tokens:
        kind, text, start = token
        prefix = text.partition(":")[0]
        if kind == "name" and prefix not in known:
            listed = ", ".join(f"{name}:" for name in known)
            yield start, f"there is no prefix {prefix}:. Declare it, or use one of {listed}"
        elif kind == "word" and text.upper() not in _KEYWORDS:
            closest = difflib.get_close_matches(text[:50].upper(), _KEYWORDS, n=1, cutoff=0.7)
            hint = "A variable starts with ?, a term has a prefix, and text is quoted"
            hint = f"Closest: {closest[0]}" if closest else hint
            yield start, f"{short_repr(text)} is not a keyword. {hint}"
        elif text in ("'", '"'):
            yield start, "this string is never closed"
        elif text in _BRACKETS:
            opened.append(token)
        elif text in _BRACKETS.values():
            if not opened:
                yield start, f"this {text} closes nothing"
                continue
            last = opened.pop()
            if _BRACKETS[last.text] != text:
                yield last.start, f"this {last.text} is never closed"
    for token in reversed(opened):
        yield token.start, f"this {token.text} is never closed"


def _locate(
    query: str, tokens: list[Token], prefixes: Mapping[str, str], parser_error: str
) -> tuple[int, str]:
    """Find the token at which the parser stops, and say what is wrong there.

    The parser's position overshoots by the length of the keywords that it tried there. With the
    tokens spaced more widely than that, the position still tells which one it was.
    """
    spaced, starts, end = "", [], 0
    for previous, token in itertools.pairwise([Token("", "{", 0), *tokens]):
        if token.start > end or previous.text in "{}(),;" or token.text in "{}(),;":
            spaced += " " * 32
        starts.append(len(spaced))
        spaced += re.sub(r"[\r\n]", " ", token.text)
        end = token.start + len(token.text)
    spaced += " " * 32
    at = re.match(r"error at 1:(\d+)", _parse(spaced, prefixes) or "")
    if "variable that is unbound" in parser_error:
        select = next((token.start for token in tokens if token.text.upper() == "SELECT"), 0)
        return select, "a selected variable is neither in GROUP BY nor inside an aggregate"
    if at is None:
        return 0, parser_error.partition("\n")[0][:200]
    # The parser states a broken rule as a sentence, and a syntax error as a list of symbols.
    rule = re.search(r"\b[A-Z][A-Za-z]*(?: [\w*-]+){3,}", parser_error)
    if int(at[1]) > len(spaced) or not tokens:
        return end, rule[0] if rule else "the query is not complete"
    token = tokens[max(bisect.bisect_right(starts, int(at[1]) - 1) - 1, 0)]
    unexpected = f"{short_repr(token.text)} was not expected. Check what comes just before it"
    return token.start, rule[0] if rule else unexpected


def _error(query: str, offset: int, problem: str) -> BadValueError:
    line, column = query.count("\n", 0, offset) + 1, offset - query.rfind("\n", 0, offset)
    return BadValueError(f"In the query at line {line}, column {column}: {problem}.")
