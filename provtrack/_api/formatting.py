"""Formats values for people to read."""

import json
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime

# Control characters, line separators, the marks that reorder text, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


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


def count(n: int, noun: str) -> str:
    return f"1 {noun}" if n == 1 else f"{n:,} {noun}s"


def size(n_bytes: float | None) -> str:
    if n_bytes is None:
        return ""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if n_bytes < 1024:
            return f"{n_bytes:.0f} B" if unit == "B" else f"{n_bytes:.1f} {unit}"
        n_bytes /= 1024
    return f"{n_bytes:.1f} TiB"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24:02}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s"


def interval(seconds: float | None) -> str:
    """Format a time that may be far under a second, with three significant digits."""
    if seconds is None:
        return ""
    if seconds >= 9.995:
        return duration(seconds)
    if seconds >= 0.9995:
        return f"{seconds:.2f}s"
    return f"{seconds * 1e3:.3g}ms" if seconds >= 1e-4 else f"{seconds * 1e3:.3f}ms"


def timestamp(time: datetime | None, pattern: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """Format a time in the local time zone."""
    return "" if time is None else format(time.astimezone(), pattern)


def short_timestamp(time: datetime | None) -> str:
    """Give the time if it was today, else the day, else the month, in seven characters at most."""
    for same, pattern in (("%Y-%m-%d", "%H:%M"), ("%Y", "%b %d")):
        if timestamp(time, same) == timestamp(datetime.now(UTC), same):
            return timestamp(time, pattern)
    return timestamp(time, "%Y-%m")


def number_ranges(numbers: Iterable[int]) -> str:
    """Format numbers as ranges, such as `0-3, 7`."""
    ranges: list[list[int]] = []
    for n in sorted(set(numbers)):
        if ranges and ranges[-1][1] == n - 1:
            ranges[-1][1] = n
        else:
            ranges.append([n, n])
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges)


def abbreviated_list(items: Iterable[str], most: int = 3) -> str:
    """List the first few distinct items, and say how many more there are."""
    distinct = list(dict.fromkeys(items))
    listed = ", ".join(distinct[:most])
    return f"{listed} and {len(distinct) - most} more" if len(distinct) > most else listed
