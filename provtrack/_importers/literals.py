"""Parses values as Python or JSON prints them. Nothing is ever evaluated."""

import ast
import contextlib
import json
import math
import re
import warnings
from typing import Any

from provtrack._importers.points import Value, as_array

_NAMES = {"nan": math.nan, "inf": math.inf}
_AS_JSON = {"True": "true", "False": "false", "None": "null", "nan": "NaN", "inf": "Infinity"}
_WORD = re.compile(rf"\b({'|'.join(_AS_JSON)})\b")
# NumPy and torch print their values inside a call of one of these.
_WRAPPER = re.compile(r"tensor|array|(u?int|float)[0-9]+|bool_?|str_")
_GRAD_FN = re.compile(r",\s+grad_fn=<[\w<>:]+>(?=\))")


def parse(text: str) -> Any:
    """Return the number, list or constant that the text spells, or else the text itself."""
    with contextlib.suppress(ValueError, RecursionError):
        has_strings = '"' in text or "'" in text
        return json.loads(text if has_strings else _WORD.sub(lambda m: _AS_JSON[m[0]], text))
    try:
        with warnings.catch_warnings(action="ignore"):
            return _literal(ast.parse(_GRAD_FN.sub("", text.strip()), mode="eval").body)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=bool() | int() | float() | str() | None):
            return node.value
        case ast.List() | ast.Tuple():
            return [_literal(item) for item in node.elts]
        case ast.Name() if node.id in _NAMES:
            return _NAMES[node.id]
        case ast.UnaryOp(op=ast.USub()):
            operand = _literal(node.operand)
            if isinstance(operand, int | float):
                return -operand
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[argument]):
            if _WRAPPER.fullmatch(name):
                return _literal(argument)
    raise ValueError("not a literal")


def as_value(parsed: Any) -> Value | None:
    """Convert a parsed value for `Draft.add`. A list that is no regular array becomes JSON."""
    if parsed is None or isinstance(parsed, int | float | str):
        return parsed
    array = as_array(parsed) if isinstance(parsed, list) else None
    return array or json.dumps(parsed, ensure_ascii=False)
