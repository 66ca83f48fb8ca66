"""Prints strict JSON on standard output: ASCII only, with ISO times and no bare NaN."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from provtrack._api.text import dumps, from_json_value

if TYPE_CHECKING:
    from provtrack import Save
    from provtrack._api.query import RunSummary


def print_object(value: object) -> None:
    print(dumps(value, indent=2))


def print_list(items: Iterable[object]) -> None:
    """Print a list with one item on each line, as the items come."""
    opening = "["
    for item in items:
        sys.stdout.write(f"{opening}\n{dumps(item)}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def run_fields(run: "RunSummary") -> dict[str, Any]:
    """Return what every command says of a run."""
    names = ("id", "name", "experiment", "group", "parent", "status", "started", "duration_s")
    return {
        **{name: getattr(run, name) for name in names},
        "attempts": len(run.attempts),
        "ranks": len({rank.rank for attempt in run.attempts[-1:] for rank in attempt.ranks}),
        "tags": run.tags,
        "notes": run.notes,
        "params": decoded(run.params),
        "metrics": run.series,
    }


def save(chosen: "Save | None") -> dict[str, Any] | None:
    fields = ("run_id", "name", "step", "sha256")
    return None if chosen is None else {name: getattr(chosen, name) for name in fields}


def decoded(values: dict[str, Any]) -> dict[str, Any]:
    """Return params or metadata with NaN and the infinities as floats again."""
    return {name: from_json_value(value) for name, value in values.items()}
