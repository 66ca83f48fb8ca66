"""Calls whose every value follows from the step, and the rows that they must read back as."""

import random

from tests.support import rows


def calls_at(step):
    """Pairs of values and context."""
    yield {"loss": random.Random(step).random(), "tokens": 2**53 + step}, "train"
    if step % 3 == 0:
        yield {"loss": step if step % 2 else -step / 7}, "validation"
    if step % 5 == 0:
        yield {"lr": 1 / (step + 1), "note": f"λ {step}" * (step % 40), "row": [step, 0.5]}, None
    if step % 11 == 0:
        yield {"ids": list(range(step % 50 + 1))}, "train"


def calls(steps):
    return [(step, *call) for step in range(steps) for call in calls_at(step)]


def rows_of(logged):
    tables = {"metrics": [], "texts": [], "arrays": []}
    for step, values, context in logged:
        for name, value in values.items():
            table = {str: "texts", list: "arrays"}.get(type(value), "metrics")
            tables[table].append((name, context, step, value))
    return tables


def points_of(view):
    """In the form of `rows_of`."""
    key = ("name", "context", "step")
    metrics = rows(view.metrics(), *key, "value", "int_value")
    return {
        "metrics": [(*row[:3], row[3] if row[4] is None else row[4]) for row in metrics],
        "texts": rows(view.texts(), *key, "value"),
        "arrays": rows(view.arrays(), *key, "value"),
    }


def artifact_bytes(number):
    return random.Random(number).randbytes(20_000)
