"""Strict JSON on standard output: ASCII only, with ISO times and no bare NaN."""

import sys
from collections.abc import Iterable
from typing import Any

from provtrack._api.text import dumps, from_json_value
from provtrack._format.derived import RunSummary


def print_object(value: object) -> None:
    print(text_of(value))


def text_of(value: object) -> str:
    return dumps(value, indent=2)


def print_list(items: Iterable[object]) -> None:
    """One item a line, written as it comes."""
    opening = "["
    for item in items:
        sys.stdout.write(f"{opening}\n{dumps(item)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def run_fields(run: RunSummary) -> dict[str, Any]:
    """What every command says of a run."""
    names = ("id", "name", "experiment", "group", "parent", "status", "started", "duration_s")
    return {
        **{name: getattr(run, name) for name in names},
        "attempts": len(run.attempts),
        "ranks": len({rank.rank for attempt in run.attempts[-1:] for rank in attempt.ranks}),
        "tags": run.tags,
        "params": decoded(run.params),
        "metrics": run.series,
    }


def decoded(values: dict[str, Any]) -> dict[str, Any]:
    """Params or metadata, with NaN and the infinities as floats again."""
    return {name: from_json_value(value) for name, value in values.items()}
