"""JSON that every parser accepts: it has no bare NaN or Infinity."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

# JavaScript reads a JSON number as a double, which holds no larger integer exactly.
_MAX_SAFE_INTEGER = 2**53


def json_number(value: float) -> float | str:
    """Spell NaN and the infinities as text, in the way that `float()` reads back."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def to_json(value: Any, *, for_javascript: bool = False) -> Any:
    """Convert a result, with any models, times and arrays in it, to strict JSON values.

    With `for_javascript=True`, an integer that a double cannot hold exactly becomes text.
    """
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return json_number(float(value))
    if isinstance(value, int):
        return str(value) if for_javascript and abs(value) > _MAX_SAFE_INTEGER else value
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):  # NumPy's arrays and scalars, without importing NumPy
        is_numbers = getattr(getattr(value, "dtype", None), "kind", None) in ("f", "i")
        if is_numbers and value.itemsize == 8 and _are_safe(value):
            return value.tolist()  # A chart has thousands of numbers, and none needs a change.
        return to_json(value.tolist(), for_javascript=for_javascript)
    if isinstance(value, Mapping):
        return {key: to_json(item, for_javascript=for_javascript) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [to_json(item, for_javascript=for_javascript) for item in value]
    return value


def _are_safe(numbers: Any) -> bool:
    return bool(((numbers >= -_MAX_SAFE_INTEGER) & (numbers <= _MAX_SAFE_INTEGER)).all())


def dumps(value: Any, *, for_javascript: bool = False, **options: Any) -> str:
    """Write `value` as strict JSON text. `options` are those of `json.dumps`."""
    return json.dumps(to_json(value, for_javascript=for_javascript), allow_nan=False, **options)
