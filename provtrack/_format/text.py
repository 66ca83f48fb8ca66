"""The one reversible escape for text that is not valid UTF-8, and the JSON form of values.

Python holds undecodable bytes as lone surrogates, which neither Parquet nor JSON can carry. Each
becomes `␛` and its four hex digits. A real `␛` is escaped only where it could be taken for that,
so all other text is stored as it is.
"""

import math
import re
from collections.abc import Callable
from typing import Any

_CODE = "d[89a-f][0-9a-f]{2}|241b"
_NEEDS_ESCAPE = re.compile(f"[\ud800-\udfff]|␛(?={_CODE})")
_ESCAPED = re.compile(f"␛({_CODE})")
_FLOAT_KEY = "$float"


def escape(text: str) -> str:
    return text if text.isascii() else _NEEDS_ESCAPE.sub(lambda m: f"␛{ord(m[0]):04x}", text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda m: chr(int(m[1], 16)), text) if "␛" in text else text


def series_key(context: str | None, name: str) -> str:
    """Name a series as filters, tables and charts do: `context/name`, or `name` alone."""
    return name if context is None else f"{context}/{name}"


def map_text(value: Any, change: Callable[[str], str], *, keys: bool = True) -> Any:
    """Apply `change` to every string in nested lists and dicts, and by default to the keys."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        items = (map_text(item, change, keys=keys) for item in value.values())
        return dict(zip(map(change, value) if keys else value, items, strict=True))
    if isinstance(value, list | tuple):
        return [map_text(item, change, keys=keys) for item in value]
    return value


def to_json_value(value: Any) -> Any:
    """Make a value strict JSON: NaN and the infinities become `{"$float": "nan"}` and the like."""
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT_KEY: repr(value)}
    if isinstance(value, dict):
        return {
            "$" + key if key.startswith("$") else key: to_json_value(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [to_json_value(item) for item in value]
    return value


def from_json_value(value: Any) -> Any:
    """Undo `to_json_value`."""
    if isinstance(value, dict):
        if _FLOAT_KEY in value:
            return float(value[_FLOAT_KEY])
        return {key.removeprefix("$"): from_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [from_json_value(item) for item in value]
    return value
