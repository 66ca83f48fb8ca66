"""Finds the params and metrics that a filter's SQL names, and what each is compared with."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from provtrack._analysis.query.names import Names, sql_key
from provtrack._analysis.query.run_row import Key, RunRow, as_text
from provtrack._analysis.query.tokens import KEYWORDS, Token, split

Edit = tuple[int, int, str]  # The start and end of some text, and what replaces it.
LiteralType = Literal["number", "text"]

_SEPARATORS = {"and", "or", ",", "when", "then", "else"}
_ORDERINGS = {"<", "<=", ">", ">=", "between"}
_COMPARISONS = {"=", "==", "!=", "<>", "distinct", *_ORDERINGS}
_BETWEEN_OPERANDS = {"in", "is", "not", "from", "and", *_COMPARISONS}
# Brackets that hold one of these may declare names of their own, so bare names are left alone.
_DECLARATIONS = {"->", "lambda", "for", "select", "from"}
_CONSTANT = re.compile(r"true|false|null|current_\w+|localtime\w*")


@dataclass(frozen=True)
class Reference:
    """One place where a filter names a param or a metric."""

    key: Key
    token: Token
    compared_with: LiteralType | None
    is_ordered: bool  # It is inside a `<`, a `>` or a `between`.

    def value(self, row: RunRow) -> Any:
        """Return the run's value, made fit to compare.

        A value of another type than the literal is unequal to it, and neither less nor more.
        """
        value = row.value(self.key)
        if value is None or (self.is_ordered and value != value):  # To DuckDB NaN is the greatest.
            return None
        if self.compared_with == "number":
            if isinstance(value, int | float):
                return int(value) if isinstance(value, bool) else value
            return None if self.is_ordered else math.nan
        if self.compared_with == "text" and not isinstance(value, str):
            return None if self.is_ordered else as_text(value)
        return value


class References:
    """The names in a filter's SQL.

    Attributes:
        resolved: The references to params and metrics.
        unresolved: Names that are ambiguous or unknown, unless they mean something to DuckDB.
        edits: Other changes that the text needs before DuckDB sees it.
    """

    def __init__(self, tokens: list[Token], names: Names) -> None:
        self._names = names
        self.resolved: list[Reference] = []
        self.unresolved: list[Token] = []
        self.edits: list[Edit] = []
        self._compared_with: dict[int, LiteralType] = {}  # By the position of a name.
        self._pending = [(tokens, False, True)]
        while self._pending:
            level, is_ordered, allows_bare = self._pending.pop()
            for clause in split(level, _SEPARATORS):
                self._read_clause(list(self._join_slashes(clause)), is_ordered, allows_bare)
        self.resolved.sort(key=lambda reference: reference.token.start)

    def _read_clause(self, clause: list[Token], is_ordered: bool, allows_bare: bool) -> None:
        words = [token.word for token in clause]
        is_in_list = "in" in words[:-1] and words[words.index("in") + 1] == "("
        if is_in_list or not _COMPARISONS.isdisjoint(words):
            is_ordered = not _ORDERINGS.isdisjoint(words)
            self._note_literals(clause, is_in_list=is_in_list)
        for index, token in enumerate(clause):
            if token.kind == "group":
                tests_for_nan = index > 0 and words[index - 1] in ("isnan", "isfinite")
                inner = {child.word for child in token.children}
                declares = "distinct" not in inner or "select" in inner
                declares = declares and not _DECLARATIONS.isdisjoint(inner)
                state = is_ordered and not tests_for_nan, allows_bare and not declares
                self._pending.append((token.children, *state))
            elif re.match(r"group(\.|$)", token.word) and words[index + 1 :][:1] != ["by"]:
                # `group` is a field here, but a reserved word to SQL.
                self.edits.append((token.start, token.start + len("group"), '"group"'))
            elif token.kind == "name" and words[index + 1 :][:1] != ["("]:
                key = self._resolve(token, may_be_bare=allows_bare and _is_operand(clause, index))
                if key is not None:
                    literal_type = self._compared_with.get(token.start)
                    self.resolved.append(Reference(key, token, literal_type, is_ordered))

    def _resolve(self, token: Token, *, may_be_bare: bool) -> Key | None:
        key = sql_key(token.text)
        if key is not None:
            return None if key.family == "field" else key  # A field has a column of its name.
        if not may_be_bare or token.text.startswith('"#'):
            return None
        candidates = self._names.candidates(token.text)
        if len(candidates) == 1:
            return candidates[0]
        self.unresolved.append(token)
        return None

    def _join_slashes(self, clause: list[Token]) -> Iterator[Token]:
        """Make one token of `validation/accuracy`, unless it can only be a division."""
        index = 0
        while index < len(clause):
            token, last = clause[index], index
            text, end = token.text, index
            while token.kind == "name" and _is_tight_division(clause[end : end + 3]):
                end += 2
                text += f"/{clause[end].text}"
                if sql_key(clause[end].text) is None and self._names.candidates(text):
                    token, last = Token("name", text, token.start, clause[end].end), end
            yield token
            index = last + 1

    def _note_literals(self, clause: list[Token], *, is_in_list: bool) -> None:
        operands = _operands(clause)
        types = set(map(_literal_type, operands))
        names = [operand[0] for operand in operands if [t.kind for t in operand] == ["name"]]
        for literal_type in ("number", "text"):  # If there are both, text wins.
            if literal_type in types:
                self._compared_with |= dict.fromkeys((name.start for name in names), literal_type)
        # `size in (32, 'auto')` must compare text, where SQL would make a number of 'auto'.
        if is_in_list and "text" in types and names and operands[0] == names[:1]:
            subject = sql_key(names[0].text)
            for operand in operands if subject is None or subject.family != "field" else ():
                if _literal_type(operand) == "number":
                    text = "".join(token.word for token in operand).lstrip("+")
                    spelled = float(text) if re.match(r"[-\d]*(\.|\de)", text) else text
                    self.edits.append((operand[0].start, operand[-1].end, f"'{spelled}'"))


def _is_operand(clause: Sequence[Token], index: int) -> bool:
    """Tell a name from a keyword, a type, a unit or a named argument."""
    if clause[index].word in KEYWORDS or _CONSTANT.fullmatch(clause[index].word):
        return False
    for following in clause[index + 1 : index + 2]:
        if following.kind == "string" or following.text in (":", ":=", "=>"):
            return False
    if index == 0:
        return True
    previous = clause[index - 1]
    if previous.word in ("::", ".", "as", "collate"):
        return False
    return previous.kind == "symbol" or previous.word in KEYWORDS


def _is_tight_division(tokens: Sequence[Token]) -> bool:
    if len(tokens) < 3 or tokens[1].text != "/" or tokens[2].kind != "name":
        return False
    return tokens[0].end + 1 == tokens[2].start


def _operands(clause: list[Token]) -> list[list[Token]]:
    """Return what a comparison compares, without parentheses, and a list as its items."""
    pending: list[list[Token]] = [[]]
    for token in clause:
        if token.word in _BETWEEN_OPERANDS:
            pending.append([])
        else:
            pending[-1].append(token)
    operands = []
    while pending:
        operand = pending.pop()
        if len(operand) == 1 and operand[0].text == "(":
            pending += split(operand[0].children, {","})
        elif operand:
            operands.append(operand)
    return operands[::-1]


def _literal_type(operand: Sequence[Token]) -> LiteralType | None:
    *signs, last = operand
    if last.kind == "string" and not signs:
        return "text"
    is_number = last.kind == "number" or last.word in ("true", "false")
    return "number" if is_number and all(sign.text in ("-", "+") for sign in signs) else None
