"""Formats counts, sizes, times and ranks for people to read."""

from collections.abc import Iterable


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


def number_ranges(numbers: Iterable[int]) -> str:
    """Format numbers as ranges, such as `0-3, 7`."""
    ranges: list[list[int]] = []
    for n in sorted(set(numbers)):
        if ranges and ranges[-1][1] == n - 1:
            ranges[-1][1] = n
        else:
            ranges.append([n, n])
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges)


def ranks_phrase(ranks: Iterable[int]) -> str:
    """Give `rank 3` or `ranks 0-2, 7`."""
    distinct = set(ranks)
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {number_ranges(distinct)}"
