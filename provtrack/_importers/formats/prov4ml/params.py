"""Gives params their types back. prov4ml keeps most of them as the text that `str` gave."""

import ast
import warnings
from typing import Any

from provtrack._importers.values import parse


def typed(text: str) -> Any:
    """Return the value that prints as this text, else the text. Nothing is evaluated.

    So `0.1` is a number, while `007`, `1e5` and `true`, which no value prints as, stay text.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(text, mode="eval").body
        if isinstance(node, ast.Dict | ast.List | ast.Call) or text.startswith("("):
            return _item(node, text)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text
    value = parse(text)
    return value if str(value) == text else text


def _item(node: ast.expr, text: str) -> Any:
    """Convert a container. An item that is no literal keeps its text, and spares the others."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_item(item, text) for item in node.elts]
    if isinstance(node, ast.Dict) and all(node.keys):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(_item(key, text)): _item(value, text) for key, value in pairs if key}
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return parse(ast.get_source_segment(text, node) or "")


def unwrapped(value: Any) -> Any:
    """Convert a param of version 2, which keeps what is no number or text as `{'$': text, ...}`."""
    if not (isinstance(value, str) and value.startswith("{'$': ")):
        return value
    wrapper = typed(value)
    return typed(str(wrapper["$"])) if isinstance(wrapper, dict) else value


def flattened(name: str, value: Any) -> dict[str, Any]:
    """Join nested names with dots, so that a later param replaces an earlier one of that name."""
    if not (isinstance(value, dict) and value):
        return {name: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= flattened(f"{name}.{key}", item)
    return flat
