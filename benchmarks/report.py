"""Turns the trials' figures into a Markdown table, and judges them against the targets."""

import os
import platform
import re
from fractions import Fraction
from pathlib import Path
from statistics import median

from benchmarks.measures import Figures
from benchmarks.plan import COLUMNS, ROWS, Cell, Row, Target

Results = dict[Cell, list[Figures]]


def table(results: Results) -> str:
    titles = [c.title for c in COLUMNS if any(title == c.title for _, title in results)]
    lines = [["Measure", *titles, "Target"], ["---", *["---:"] * len(titles), "---"]]
    for row in ROWS:
        cells = [_number(_figure(results, row, title)) for title in titles]
        verdicts = (_verdict(results, row, target) for target in _judged(results, row))
        lines.append([row.title, *cells, "; ".join(verdicts)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def misses(results: Results) -> list[Row]:
    return [row for row in ROWS if not all(_is_met(results, row, t) for t in _judged(results, row))]


def setting(versions: dict[str, str], rounds: int) -> str:
    models = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{models[0] if models else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"Python {platform.python_version()}; median of {rounds}.\n"
        f"{', '.join(f'{name} {number}' for name, number in versions.items())}."
    )


def _figure(results: Results, row: Row, column: str) -> float | None:
    repeats = results.get((row.scenario, column))
    return median(figures[row.figure] for figures in repeats) if repeats else None


def _peers(results: Results, row: Row, target: Target) -> list[float]:
    titles = (column.title for column in COLUMNS if column.is_peer and column.title != target.but)
    return list(filter(None, (_figure(results, row, title) for title in titles)))


def _judged(results: Results, row: Row) -> list[Target]:
    """The row's targets, less those for which the chosen columns lack a figure."""
    return [
        target
        for target in row.targets
        if _figure(results, row, target.column) is not None
        and (_peers(results, row, target) or not target.of_best_peer)
    ]


def _limit(results: Results, row: Row, target: Target) -> float:
    return target.limit * (min(_peers(results, row, target)) if target.of_best_peer else 1)


def _is_met(results: Results, row: Row, target: Target) -> bool:
    measured = _figure(results, row, target.column)
    return measured is not None and measured <= _limit(results, row, target)


def _verdict(results: Results, row: Row, target: Target) -> str:
    limit = f"{target.limit:g}"
    if target.of_best_peer:
        share = Fraction(target.limit).limit_denominator(100)
        of_whom = f"{share} of " * (share != 1) + "the best peer"
        of_whom += f" but {target.but}" if target.but else ""
        limit = f"{_number(_limit(results, row, target))} ({of_whom})"
    return f"≤ {limit}: {'met' if _is_met(results, row, target) else '**missed**'}"


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 20 else 2}f}"
