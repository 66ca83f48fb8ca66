"""Finds which runs and names a query can use, so that the others need not be read.

Only the plainest forms are recognised. Whatever else mentions a view makes all of it be read.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from provtrack._analysis.query.tokens import Token, levels, split, tokenize, unquote

_SET_OPERATORS = {"union", "except", "intersect", ";"}
_CLAUSES = {"select", "where", "group", "having", "qualify", "window", "order", "limit", "offset"}
# With these, dropping rows early is not the same as dropping them in the WHERE clause.
_UNSAFE = re.compile(
    r"\b((left|right|full|outer|asof|positional|semi|anti)( \w+)? join"
    r"|(un)?pivot|tablesample|using sample)\b"
)
# These functions read a view whose name may be computed.
READS_ANY_VIEW = re.compile(
    r"""(?i)\b(query|query_table|histogram_values|json_execute\w*)"?\s*\("""
)


class Scope(NamedTuple):
    """What a query can use of a view, where None means all. It never allows too little."""

    run_ids: frozenset[str] | None = None
    names: frozenset[str] | None = None


def scope_of(view: str, query: str) -> Scope:
    """Narrow a view by conditions such as `name = 'loss'` that hold wherever it is used."""
    if READS_ANY_VIEW.search(query):
        return Scope()
    scopes = []
    for level in levels(tokenize(query)):
        for select in split(level, _SET_OPERATORS):
            narrowed = dict(_narrowed_tables(select))
            for token in select:
                if token.kind == "string" and view in token.word:
                    return Scope()
                if token.kind == "name" and token.parts[-1].lower() == view:
                    scopes.append(narrowed.get(token.start, Scope()))
    return Scope(*map(_union, zip(*scopes, strict=True)))


def _union(sets: Sequence[frozenset[str] | None]) -> frozenset[str] | None:
    return None if None in sets else frozenset().union(*filter(None, sets))


def _narrowed_tables(select: list[Token]) -> Iterator[tuple[int, Scope]]:
    """Yield the position and scope of each table in a SELECT that has only inner joins."""
    words = [token.word for token in select]
    if words.count("from") != 1 or "where" not in words or _UNSAFE.search(" ".join(words)):
        return
    after_from, after_where = select[words.index("from") + 1 :], select[words.index("where") + 1 :]
    if any(token.word == "or" for token in after_where):
        return
    conditions = split(split(after_where, _CLAUSES)[0], {"and"})
    for item in split(split(after_from, _CLAUSES)[0], {",", "join"}):
        table = split(item, {"on", "using", "inner", "cross", "natural"})[0]
        names = [token for token in table if token.word != "as"]  # The table, and any alias.
        if len(names) in (1, 2) and all(token.kind == "name" for token in names):
            alias = names[-1].parts[-1].lower()
            run_ids = _allowed_values(conditions, alias, "run_id")
            yield names[0].start, Scope(run_ids, _allowed_values(conditions, alias, "name"))


def _allowed_values(
    conditions: list[list[Token]], alias: str, column: str
) -> frozenset[str] | None:
    """Return the strings of the first `column = '...'` or `column IN ('...', ...)`."""
    for subject, operator, operand in (tokens for tokens in conditions if len(tokens) == 3):
        path = [part.lower() for part in subject.parts]
        if subject.kind != "name" or path not in ([column], [alias, column]):
            continue
        if operator.word in ("=", "=="):
            values = [[operand]]
        elif (operator.word, operand.text) == ("in", "("):
            values = split(operand.children, {","})
        else:
            continue
        if all(len(value) == 1 and value[0].text.startswith("'") for value in values):
            return frozenset(unquote(value[0].text, "'") for value in values)
    return None
