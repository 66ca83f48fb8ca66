"""Every question that the front end can ask. A new one is a function and a row of the list."""

import json
import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

import numpy as np
from pydantic import ConfigDict, ValidationError, validate_call

from provtrack import BadValueError, NotFoundError
from provtrack._api.text import short_repr
from provtrack._viewer.endpoints import lineage, media, ranks, runs, samples, series
from provtrack._viewer.source import StoreSource

_FUNCTIONS: list[Callable[..., Any]] = [
    runs.runs,
    runs.pulse,
    runs.run,
    runs.metrics,
    runs.artifacts,
    runs.stored_inputs,
    runs.diff,
    series.series,
    lineage.lineage,
    ranks.phases,
    ranks.stragglers,
    ranks.stats,
    ranks.stat,
    samples.outliers,
    samples.spikes,
    samples.batch,
    samples.visits,
    media.media,
    media.frame,
    media.log,
]
_checked = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
QUESTIONS = {function.__name__: _checked(function) for function in _FUNCTIONS}
_MAX_EXACT = 2**53


def answer(source: StoreSource, question: str, arguments: dict[str, Any]) -> Any:
    """As strict JSON values."""
    if question not in QUESTIONS:
        raise NotFoundError(
            f"There is no question {short_repr(question)}. Use one of {[*QUESTIONS]}."
        )
    try:
        return _plain(QUESTIONS[question](source, **arguments))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise BadValueError(f"Cannot answer {question!r}: {where}: {problem['msg']}.") from None


def as_json(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()


def _plain(value: Any) -> Any:
    """What JavaScript's numbers or JSON cannot hold becomes text, such as "NaN"."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, int):
        return value if abs(value) <= _MAX_EXACT else str(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, datetime):
        return value.isoformat()
    return [_plain(item) for item in value]
