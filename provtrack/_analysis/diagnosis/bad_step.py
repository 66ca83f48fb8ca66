"""What is known of a step that went wrong: its samples, and the last checkpoint before it."""

import shlex
from typing import Any

from provtrack._analysis.diagnosis.facts import Curve, Facts
from provtrack._format.phase_names import kind_of
from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._format.text import unescape
from provtrack._storage.artifacts import read_artifacts
from provtrack._storage.series.samples import read_samples

_MAX_SAMPLES = 1024


def samples_of(facts: Facts, step: int, ranks: list[int]) -> list[Any] | None:
    """List the step's samples on these ranks, those with no finite value first."""
    only_rank = ranks[0] if len(ranks) == 1 else None
    rows = read_samples(
        facts.record, [], sample=None, step=step, context=None, rank=only_rank, history="current"
    ).select(["sample", "value", "rank", "context"])
    kept = [
        row
        for row in rows.to_pylist()
        if row["rank"] in ranks and kind_of(row["context"]) != "evaluation"
    ]
    kept.sort(key=lambda row: abs(row["value"] or 0) < float("inf"))
    return list(dict.fromkeys(row["sample"] for row in kept))[:_MAX_SAMPLES] or None


def checkpoint_before(
    facts: Facts, curve: Curve, index: int, context: str | None
) -> dict[str, Any] | None:
    """Describe the last save that was made before a point of a curve."""
    # Autolog gives a save the number of the step that comes after it.
    last_step = curve.step[index] - (context != AUTOLOG_CONTEXT)
    before = []
    for entry in read_artifacts(facts.record):
        event = entry.event
        if event.role == "output" and event.kind in ("checkpoint", "model") and entry.current:
            is_earlier = (entry.attempt, event.time.timestamp()) < (
                curve.attempt[index],
                curve.time_s[index],
            )
            if is_earlier if event.step is None else event.step <= last_step:
                before.append(entry)
    if not before:
        return None
    entry = max(reversed(before), key=lambda each: each.event.step or 0)
    sha256 = entry.content.sha256 if entry.content else None
    return {
        "name": entry.event.name,
        "step": entry.event.step,
        "sha256": sha256,
        "path": entry.path,
    }


def remedy(facts: Facts, checkpoint: dict[str, Any] | None) -> str:
    """Say what to try, and how to go back to before the step."""
    advice = "Look at that step's samples, clip the gradients, or lower the learning rate."
    if checkpoint is None:
        return f"{advice} No checkpoint before it is on record."
    words = ["provtrack", "get", facts.record.paths.id, unescape(checkpoint["name"])]
    if checkpoint["step"] is not None:
        words += ["--step", str(checkpoint["step"])]
    return f"{advice} `{shlex.join(words)}` gives the last checkpoint before it."
