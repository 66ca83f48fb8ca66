"""Compares runs with the text of a term, such as `digits` or `status=failed`.

A value that has no quotes has no type either, so it is compared as whatever suits each run's value.
"""

import json
import operator
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from provtrack._analysis.query.run_row import RunRow, as_text
from provtrack._format.strict_json import to_json

OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}
EQUALITIES = ("=", "==", "!=")
_DECIMAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|Infinity)")
# In the order of the Unicode Collation Algorithm, by which a browser sorts the table.
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def searchable_text(row: RunRow) -> str:
    """Return the text in which a word is looked for."""
    run = row.run
    labels = [run.name, run.id, run.experiment, run.group or "", run.status, *run.tags]
    return "\n".join([*labels, *run.notes]).lower()


def without_quotes(text: str) -> str:
    return text[1:-1] if re.fullmatch(r'(?s)".*"', text) else text


def as_shown(values: Sequence[Any]) -> list[Any]:
    """Return a column as the viewer shows it: as JSON values, or as text if they share no type."""
    kinds = {type(value) for value in values if value is not None}
    if dict in kinds or (len(kinds) > 1 and kinds != {int, float}):
        return [None if value is None else as_text(value) for value in values]
    return [to_json(value, for_javascript=True) for value in values]


def is_same_text(value: Any, text: str) -> bool:
    """Tell whether `text` spells the value or, if that is a list, one of its items."""
    if isinstance(value, list):
        compact = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        return text in value or text == re.sub(r"(?<=[0-9])\.0\b", "", compact)
    return isinstance(value, str) and value == text


def compare_all(values: Sequence[Any], symbol: str, typed: str) -> list[bool | None]:
    """Compare each value with what was typed. As in SQL, None means that it is unknown."""
    test, is_equality = OPERATORS[symbol], symbol in EQUALITIES
    means_missing = is_equality and typed.lower() in ("none", "null")
    text = without_quotes(typed)
    number = as_number(text)
    results: list[bool | None] = []
    for value in values:
        if value is None:
            results.append(test(0, 0) if means_missing else None)
        elif is_same_text(value, text) or _is_same_boolean(value, text):
            results.append(test(0, 0))
        elif number is None and isinstance(value, str):
            results.append(test(_natural_order(value), _natural_order(text)))
        else:
            own_number = as_number(value)
            if number is not None and own_number is not None:
                results.append(test(own_number, number))
            else:  # The two are unequal, and neither is the greater.
                results.append(test(0, 1) if is_equality else None)
    return results


def _is_same_boolean(value: Any, text: str) -> bool:
    return text.lower() in ("true", "false") and str(value).lower() == text.lower()


def as_number(value: Any) -> float | None:
    """Return a number, or the number that text spells. An integer stays exact."""
    if not isinstance(value, str):
        return value if type(value) in (int, float) else None
    text = value.strip()
    if re.fullmatch(r"[-+]?[0-9]{1,4000}", text):
        return int(text)
    if re.fullmatch(r"(?i)0x[0-9a-f]+|0b[01]+|0o[0-7]+", text):
        return int(text, 0)
    return float(text) if _DECIMAL.fullmatch(text) else None


def _natural_order(text: str) -> tuple[object, ...]:
    """Order text as a dictionary does, with `run9` before `run10`. Accents and case break ties."""
    pieces = re.findall(r"(?s)[0-9]{1,4000}|.", unicodedata.normalize("NFD", text))
    letters: list[tuple[int, Any]] = []
    for piece in pieces:
        if piece in _PUNCTUATION:
            letters.append((0, _PUNCTUATION.index(piece)))
        elif piece[0] in "0123456789":
            letters.append((1, int(piece)))
        elif not unicodedata.combining(piece):
            letters.append((2, piece.lower()))
    accents = [piece if unicodedata.combining(piece[0]) else "" for piece in pieces]
    return letters, accents, [piece.isupper() for piece in pieces]
