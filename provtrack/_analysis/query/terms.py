"""Tells the short forms in a filter from its SQL, and evaluates the short forms.

A filter is conditions joined by `and`, `or`, `not` and parentheses. A condition is either SQL, or
terms side by side, all of which must hold: words, and comparisons such as `status=failed`. Text
that could be both is SQL if it uses only fields and prefixed names.
"""

import difflib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from provtrack._analysis.query import term_values
from provtrack._analysis.query.database import error_in
from provtrack._analysis.query.names import Names, as_sql, sql_key
from provtrack._analysis.query.run_row import FIELDS, Key
from provtrack._analysis.query.tokens import KEYWORDS, NUMBER, Token, levels, split, tokenize
from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Status

_STATUSES: tuple[str, ...] = get_args(Status)
_STRING = r"'(?:[^']|'')*'"
_TERM = re.compile(
    r"""(?P<name>(?!')(?:[^\s"<>=!]|"[^"]*")++)\s*(?P<symbol><=|>=|!=|<|>|==?)\s*"""
    rf"""(?P<value>"[^"]*"|{_STRING}(?!\S)|\S*)|"[^"]*"|\S+"""
)
_LITERAL = re.compile(rf"(?i)(?!.*_)[-+]?{NUMBER}|true|false|null")
_OPERAND = rf"(?:{NUMBER}|ranks|attempts|duration_s)"
_ARITHMETIC = re.compile(rf"(?i)[-+]?{_OPERAND}(?:[-+*/%^]+{_OPERAND})*")
_SQL_SYNTAX = re.compile(
    r"(?i)['(\[{$~]|::|--|/\*|\|\||^[<>=!]|\b(params|metrics)\.|^(current_|localtime)"
)
_OPERATOR_CHARACTERS = "-+*/%^|&<>=!~.,:"
# A cast to a type of two words, or a comment or keyword with no space before it.
_LEFT_OPEN = re.compile(r"(?i)::|[<>=](\d+|'.*')(--|and$|or$)")
_MIN_LIKENESS = 0.75


@dataclass
class Term:
    """A word, or a comparison. `results` has its truth for each run, unless it is SQL after all."""

    start: int
    end: int
    text: str
    name: str | None  # It is None for a word.
    symbol: str
    value: str
    results: list[bool | None] | None = None


class FilterTerms:
    """Finds the terms in one filter, and evaluates them for every run of `names`."""

    def __init__(self, where: str, names: Names) -> None:
        self._where, self._names = where, names
        tokens = tokenize(where, dashes_in_words=True)
        while tokens and tokens[-1].text == ";":
            tokens.pop()
        self._conditions = list(self._split(tokens))
        # In a plain list of terms, a param wins over a metric of its name, and text over a flag.
        self._is_plain_list = self._conditions == [tokens]

    def by_condition(self) -> Iterator[list[Term]]:
        """Yield the terms of each condition that is not SQL as a whole."""
        for tokens in self._conditions:
            terms = self._read_terms(tokens)
            if len(terms) == 1 or self._are_side_by_side(terms, tokens):
                for term in terms:
                    evaluate = self._search if term.name is None else self._compare
                    term.results = evaluate(term, is_alone=len(terms) == 1)
                yield terms

    def _split(self, outermost: list[Token]) -> Iterator[list[Token]]:
        pending = [outermost]
        while pending:
            tokens = pending.pop()
            for index, token in enumerate(tokens):
                if token.word in KEYWORDS and not self._stands_apart(tokens, index):
                    tokens[index] = replace(token, text="")
            parts = split(tokens, {"and", "or"})
            if len(parts) > 1 and all(parts):
                pending += reversed(parts)
            elif len(tokens) > 1 and tokens[0].word == "not":
                pending.append(tokens[1:])
            elif len(tokens) == 1 and tokens[0].text == "(" and not tokens[0].is_subquery:
                pending.append(tokens[0].children)
            elif tokens:
                yield tokens

    def _stands_apart(self, tokens: Sequence[Token], index: int) -> bool:
        """Tell a keyword from a part of a term, as in `cats-and-dogs` or `mode = or`."""
        token = tokens[index]
        if index > 0 and tokens[index - 1].text in term_values.OPERATORS:
            return False
        around = self._where[token.start - 1 : token.start] + self._where[token.end : token.end + 1]
        return re.fullmatch(r"""[\s()'"]*""", around) is not None

    def _read_terms(self, tokens: Sequence[Token]) -> list[Term]:
        start, text = tokens[0].start, ""
        for token in tokens:  # Comments become spaces.
            text = text.ljust(token.start - start) + self._where[token.start : token.end]
        return [
            Term(start + m.start(), start + m.end(), m[0], m["name"], m["symbol"], m["value"])
            for m in _TERM.finditer(text)
        ]

    def _are_side_by_side(self, terms: Sequence[Term], tokens: Sequence[Token]) -> bool:
        """Tell a list of terms from SQL that has spaces in it, such as `ranks > 2 - 1`."""
        token_ends = {token.end for token in tokens}
        pairs = itertools.pairwise(terms)
        if all(left.end in token_ends and not _are_joined(left, right) for left, right in pairs):
            return True
        # A run may still be called `made in china`.
        words = [term.text for term in terms if term.name is None]
        return all(map(self._is_found, words)) and any(map(self._means_nothing_in_sql, words))

    def _means_nothing_in_sql(self, word: str) -> bool:
        core = word.strip(_OPERATOR_CHARACTERS)
        if not core or core.lower() in KEYWORDS or _LITERAL.fullmatch(core):
            return False
        return not (_SQL_SYNTAX.search(core) or self._names.candidates(core, prefer_param=True))

    @functools.cached_property
    def _texts(self) -> list[str]:
        return [term_values.searchable_text(row) for row in self._names.rows]

    def _is_found(self, word: str) -> bool:
        needle = term_values.without_quotes(word).lower()
        return any(needle in text for text in self._texts)

    def _search(self, term: Term, *, is_alone: bool) -> list[bool | None] | None:
        word, needle = term.text, term_values.without_quotes(term.text).lower()
        if is_alone:
            key = sql_key(word)
            is_value = key is not None and not _is_text_field(key) and self._names.has(key)
            if is_value or _LITERAL.fullmatch(word) or _ARITHMETIC.fullmatch(word):
                return None
        is_found = self._is_found(word)
        if not (is_found and self._is_plain_list):
            types = {type(row.params.get(word)) for row in self._names.rows}
            if types - {type(None)} == {bool}:
                return None
        if not (is_found or needle in _STATUSES):
            if _SQL_SYNTAX.search(word) and not word.startswith('"'):
                return None
            if self._texts:
                problem = f"no run has {short_repr(needle)} in its name, id, tags, notes or status"
                words = set(re.findall(r"[^\n ]+", " ".join(self._texts)))
                hint = _suggest(needle, {*words, *_STATUSES, "and", "not"})
                raise self._error(term, problem, hint + "To compare, write `NAME = VALUE`.")
        return [needle in text for text in self._texts]

    def _compare(self, term: Term, *, is_alone: bool) -> list[bool | None] | None:
        name = term.name or ""
        if term.value[:1] in ("", "'") or (is_alone and self._is_sql_expression(name)):
            return None
        key = self._resolve(term, name)
        if key is None:
            return None
        may_be_sql = is_alone and sql_key(name) == key
        if may_be_sql and _is_sql_operand(term.value, key):
            return None
        values = [row.value(key) for row in self._names.rows]
        shown = term_values.as_shown(values)
        if _needs_computing(term, values, shown):
            return None
        results = term_values.compare_all(shown, term.symbol, term.value)
        if results and not any(results):
            self._check_for_typos(term, key, shown)
        return results

    def _is_sql_expression(self, text: str) -> bool:
        """Tell whether the text computes something from full names alone, as `len(tags)` does."""
        tokens = tokenize(text)
        for level in levels(tokens):
            for token, following in itertools.zip_longest(level, level[1:]):
                if token.kind == "name" and not (following and following.text == "("):
                    key = sql_key(token.text)
                    if key is None or len(tokens) == 1 or not self._names.has(key):
                        return False
        return True

    def _resolve(self, term: Term, name: str) -> Key | None:
        """Return the key that a comparison names, or None if the name may be an expression."""
        candidates = self._names.candidates(name, prefer_param=self._is_plain_list)
        if name in ("group", "parent") and self._names.has(Key("params", name)):
            # A field that no run has set gives way to a param.
            is_set = any(row.value(candidates[0]) is not None for row in self._names.rows)
            return candidates[0] if is_set else Key("params", name)
        if len(candidates) == 1:
            return candidates[0]
        start = re.fullmatch(r'([^\W\d][\w.]*)[-/@\w.]*|(".*")', name)
        if not candidates:
            if (
                start is None
                or _LITERAL.fullmatch(name)
                or name.startswith(("current_", "localtime"))
            ):
                return None
            if self._names.candidates(start[1] or name):  # It is `loss/2`, or the like.
                return None
        raise self._error(term, *self._names.explain(name, candidates))

    def _check_for_typos(self, term: Term, key: Key, shown: Sequence[Any]) -> None:
        """Raise if a comparison holds for no run, and something else seems to have been meant."""
        name, text = term.name or "", term_values.without_quotes(term.value)
        candidates = self._names.candidates(name)
        if len(candidates) > 1:
            raise self._error(term, *self._names.explain(name, candidates))
        if term.symbol not in ("=", "==") or _is_constant(text):
            return
        items = (item for cell in shown for item in (cell if isinstance(cell, list) else [cell]))
        known = {item for item in items if isinstance(item, str)}
        is_status = key == Key("field", "status")
        if is_status and text in _STATUSES:
            return
        hint = _suggest(text, set(_STATUSES) if is_status else known)
        for other in self._names.candidates(text)[:1]:
            hint += f"To compare with {other}, write `{as_sql(other)}`. "
        if hint or is_status:
            problem = f"no run has {short_repr(text)} as its {key}"
            raise self._error(term, problem, hint + "If it is meant, put it in single quotes.")

    def _error(self, term: Term, problem: str, hint: str) -> BadValueError:
        return error_in("filter", self._where, term.start, problem, hint)


def _are_joined(left: Term, right: Term) -> bool:
    """Tell whether SQL would read on across the space between two terms."""
    if left.text.lower() in KEYWORDS or right.text.lower() in KEYWORDS:
        return True
    if _LEFT_OPEN.search(left.text) or right.text[0] in _OPERATOR_CHARACTERS + "'([":
        return True
    if left.name is not None and right.name is not None:
        return False
    return left.text[-1] in _OPERATOR_CHARACTERS or left.value in ("not", "interval")


def _is_text_field(key: Key) -> bool:
    return key.family == "field" and FIELDS[key.name] not in ("BIGINT", "DOUBLE")


def _is_sql_operand(value: str, key: Key) -> bool:
    """Tell whether SQL can compare the key with this literal or name."""
    if _LITERAL.fullmatch(value):
        return value.lower() == "null" or not _is_text_field(key)
    return sql_key(value) is not None


def _is_constant(value: str) -> bool:
    if _LITERAL.fullmatch(value) or value.lower() in ("none", "nan"):
        return True
    return term_values.as_number(value) is not None


def _needs_computing(term: Term, values: Sequence[Any], shown: Sequence[Any]) -> bool:
    """Tell a value such as `2*lr` from text that lacks its quotes, such as `2024-01-31`."""
    value = term.value
    if _is_constant(value) or value != term_values.without_quotes(value):
        return False
    if term.symbol in term_values.EQUALITIES and any(
        term_values.is_same_text(v, value) for v in shown
    ):
        return False
    if _SQL_SYNTAX.search(value):
        return True
    are_numbers = {isinstance(item, int | float) for item in values if item is not None}
    return are_numbers == {True} or (True in are_numbers and bool(_ARITHMETIC.fullmatch(value)))


def _suggest(typed: str, known: set[str]) -> str:
    """Name the texts that have most of their characters in common with what was typed."""
    matcher = difflib.SequenceMatcher(b=typed)
    likeness = {}
    for text in sorted(known):
        matcher.set_seq1(text)
        if matcher.quick_ratio() >= _MIN_LIKENESS:
            likeness[text] = matcher.ratio()
    closest = sorted(likeness, key=likeness.__getitem__, reverse=True)[:3]
    return f"Closest: {', '.join(map(short_repr, closest))}. " if closest else ""
