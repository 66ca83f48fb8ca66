"""Finds where a run went to NaN or infinity.

A loss scaler skips a step whose gradients overflow, and the weights stay good. So a gradient norm
that is not finite counts only once it stays so, or as the step before a loss that does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from provtrack._analysis.diagnosis import bad_step
from provtrack._analysis.diagnosis.facts import Curve, Facts
from provtrack._analysis.diagnosis.findings import NotChecked, RunFinding
from provtrack._format.derived import Summary
from provtrack._format.quantities import count, ranks_phrase
from provtrack._format.text import series_key
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.losses import is_gradient_norm, may_have_diverged

_MIN_BAD_NORMS = 5
_MAX_CALIBRATION_STEPS = 50  # a scaler begins high, and halves its scale until the steps fit
_MAX_LOSSES, _MAX_NORMS = 32, 8  # Each takes a pass over the run.


class _Onset(NamedTuple):
    """The first point of a curve that is not finite, or the first of those that end it."""

    series: Summary
    curve: Curve
    at: int

    @property
    def step(self) -> int:
        return int(self.curve.step[self.at])


def detect(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    if not facts.losses and not any(is_gradient_norm(series.name) for series in facts.series):
        reason = "No metric has `loss` in its name."
        yield NotChecked(["non_finite", "spike"], reason, 'Call `log({"loss": loss}, step=step)`.')
        return
    if not (facts.is_thorough or any(map(may_have_diverged, facts.series))):
        return
    norms = [series for series in facts.series if is_gradient_norm(series.name)]
    losses = (list(filter(may_have_diverged, facts.losses)) or facts.losses)[:_MAX_LOSSES]
    if len(norms) > _MAX_NORMS or len(facts.losses) > _MAX_LOSSES:
        reason = (
            f"At most {_MAX_LOSSES} losses and {_MAX_NORMS} gradient norms are read, and the run "
            f"has {len(facts.losses):,} and {len(norms):,}. Another may have gone bad first."
        )
        yield NotChecked(["non_finite"], reason, "The charts of `provtrack ui` mark every NaN.")
    # The norm of the whole model has the shortest name.
    norms = sorted(norms, key=lambda s: (not may_have_diverged(s), len(s.name)))[:_MAX_NORMS]
    of_losses, of_norms = (list(_lasting(facts, each)) for each in (losses, norms))
    lasting = of_losses or [onset for onset in of_norms if _is_beyond_a_scaler(onset)]
    if lasting:
        first_step = min(onset.step for onset in lasting)
        # Gradients that fail while the loss is finite spoil the weights for the next step.
        earlier = [onset for onset in of_norms if onset.at > 0 and onset.step < first_step]
        yield _finding(facts, earlier or lasting, None)
        return
    passing = [
        _Onset(series, curve, int(bad[0]))
        for series in losses
        for curve in facts.curves(series)
        if len(bad := np.flatnonzero(~np.isfinite(curve.value)))
    ]
    if passing:
        steps = {
            step for each in passing for step in each.curve.step[~np.isfinite(each.curve.value)]
        }
        yield _finding(facts, passing, len(steps))


def _lasting(facts: Facts, all_series: list[Summary]) -> Iterator[_Onset]:
    for series in all_series:
        for curve in facts.curves(series):
            finite = np.flatnonzero(np.isfinite(curve.value))
            first = int(finite[-1]) + 1 if len(finite) else 0
            if first < len(curve.value):
                yield _Onset(series, curve, first)


def _is_beyond_a_scaler(onset: _Onset) -> bool:
    if onset.at > 0 and len(onset.curve.value) - onset.at >= _MIN_BAD_NORMS:
        return True
    return len(onset.curve.value) - onset.at > 1 and (
        onset.curve.step[-1] - onset.step >= _MAX_CALIBRATION_STEPS
    )


def _finding(facts: Facts, onsets: list[_Onset], n_passing: int | None) -> RunFinding:
    first = min(onsets, key=lambda onset: onset.step)
    step, series, value = first.step, first.series, first.curve.value[first.at]
    ranks = sorted({onset.curve.rank for onset in onsets if onset.step == step})
    key = series_key(series.context, series.name)
    checkpoint = bad_step.checkpoint_before(facts, first.curve, first.at, series.context)
    layer = _first_layer(facts, step) if n_passing is None else None
    evidence = {
        "attempt": int(first.curve.attempt[first.at]),
        "metric": key,
        "value": str(value),
        "last_finite_step": int(first.curve.step[first.at - 1]) if first.at else None,
        "samples": bad_step.samples_of(facts, step, ranks),
        "checkpoint": checkpoint,
        "layer": layer,
    }
    what = "NaN" if np.isnan(value) else "infinite"
    summary = f"The metric {key} was first {what} at step {step}, on {ranks_phrase(ranks)}"
    if n_passing is not None:
        summary += f". That happened at {count(n_passing, 'step')}, and training recovered."
        remedy = "Look at that step's samples. A loss scaler or the script skipped the update."
        return RunFinding("non_finite", "warning", ranks, step, summary, evidence, remedy)
    summary += ", and has not recovered." + (f" It began in {layer}." if layer else "")
    remedy = bad_step.remedy(facts, checkpoint)
    if layer is None and not any(each.name.startswith("weight_norm/") for each in facts.series):
        remedy += " `watch(model, every=1)` would name the first layer."
    return RunFinding("non_finite", "error", ranks, step, summary, evidence, remedy)


def _first_layer(facts: Facts, step: int) -> str | None:
    """Name the parameter in which it began, if `watch` saw some of them good and some bad."""
    names = [s.name for s in facts.series if s.name.startswith(("weight_norm/", "grad_norm/"))]
    if not names:
        return None
    rows = read_rows(facts.record, "metrics", names)
    # The count of `watch` may be one behind the script's.
    bad = rows.filter(~pc.is_finite(pc.field("value")) & (pc.field("step") >= step - 1))
    if not bad.num_rows:
        return None
    at_first = bad.filter(pc.field("step") == pc.min(bad["step"]))
    # A bad weight spoils the layers after it, and a bad gradient those before it.
    for prefix, pick in (("weight_norm/", 0), ("grad_norm/", -1)):
        layers = [name for name in names if name.startswith(prefix)]
        for rank in sorted(set(at_first["rank"].to_pylist())):
            spoilt = set(at_first.filter(pc.field("rank") == rank)["name"].to_pylist())
            in_order = [name for name in layers if name in spoilt]
            if 0 < len(in_order) < len(layers):
                return in_order[pick].removeprefix(prefix)
    return None
