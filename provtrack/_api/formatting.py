"""Formats values for people to read."""

import json
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from provtrack._format.quantities import (
    count,
    duration,
    interval,
    number_ranges,
    ranks_phrase,
    size,
)

# The command line may not import `_format`, so it takes these from here.
__all__ = ["count", "duration", "interval", "number_ranges", "ranks_phrase", "size"]

# Control characters, line separators, the marks that reorder text, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
SHORT_DIGEST_DIGITS = 12
# A git commit or a SHA-256. One that is part of a path or a file's name is not matched.
_DIGEST = re.compile(r"(?<![\w/.-])(?:[0-9a-f]{40}|[0-9a-f]{64})(?![\w/-]|\.\w)")


def short_digests(text: str) -> str:
    """Cut each digest in the text to its first digits."""
    return _DIGEST.sub(lambda match: match[0][:SHORT_DIGEST_DIGITS], text)


def pace(steps_per_s: float) -> str:
    """Format as steps a second or, where a step takes longer than that, as the time of one."""
    if steps_per_s < 1:
        return f"{duration(1 / steps_per_s)}/step"
    return f"{steps_per_s:,.0f}/s" if steps_per_s >= 100 else f"{steps_per_s:.3g}/s"


def printable(text: str) -> str:
    """Escape the text, so that it is one line that no terminal will act on."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float | None) -> str:
    """Format with six significant digits. Whole numbers keep all of theirs."""
    if value is None:
        return ""
    if isinstance(value, int) or (value.is_integer() and abs(value) <= 2**53):
        return str(int(value))
    return "NaN" if math.isnan(value) else f"{value:.6g}"


def param(value: object) -> str:
    """Format as JSON. A string has no quotes unless it could be taken for another type, or none."""
    if isinstance(value, str) and value and value == value.strip() and not is_json(value):
        return value
    return json.dumps(value, ensure_ascii=False)


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def timestamp(time: datetime | None, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """Format a time in the local time zone."""
    return "" if time is None else format(time.astimezone(), pattern)


def short_timestamp(time: datetime | None) -> str:
    """Give the time if it was today, else the day, else the month, in seven characters at most."""
    for same, pattern in (("%Y-%m-%d", "%H:%M"), ("%Y", "%b %d")):
        if timestamp(time, same) == timestamp(datetime.now(UTC), same):
            return timestamp(time, pattern)
    return timestamp(time, "%Y-%m")


def abbreviated_list(items: Iterable[str], most: int = 3) -> str:
    """List the first few distinct items, and say how many more there are."""
    distinct = list(dict.fromkeys(items))
    listed = ", ".join(distinct[:most])
    return f"{listed} and {len(distinct) - most} more" if len(distinct) > most else listed
