"""Works out samples and tokens a second, and the use of the devices' FLOPs."""

import re
from typing import NamedTuple

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.excerpts import count_samples
from provtrack._format.events import Host, Meter, Model
from provtrack._format.phase_names import kind_of
from provtrack._storage.replicas import stages_of
from provtrack._storage.series.losses import is_of_training

_TOKENS = re.compile(r"(.*/)?((n|num|total|train|consumed)_)?(input_)?tokens(_seen|_per_step)?")
_TOTAL = re.compile("seen|total|consumed")
_PASSES = 3  # a backward pass takes twice the FLOPs of a forward one
_FLOPS_A_PARAMETER_AND_TOKEN = 6
# The makers' figures for dense 16-bit matrix products. The first that is in a name counts.
_PEAK_FLOPS_PER_S = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
    "L40S": 362e12,
    "V100-SXM2": 125e12,
    "T4": 65e12,
    "MI300X": 1307e12,
}


class Given(NamedTuple):
    """What the caller knows, in place of what the records would give."""

    tokens_per_step: float | None = None
    flops_per_step: float | None = None
    peak_flops_per_s: float | None = None


def rates_of(
    facts: Facts, given: Given, n_steps: int, in_steps_s: float
) -> tuple[float | None, float | None, float | None]:
    """Return the samples a second, the tokens a second, and the MFU."""
    if not (n_steps and in_steps_s):
        return None, None, None
    counts = count_samples(facts.record)
    samples = sum(row.count for row in counts if kind_of(row.context) != "evaluation") / n_steps
    tokens = given.tokens_per_step or _tokens_a_step(facts)
    flops = given.flops_per_step or _flops_a_step(facts, samples, tokens)
    peak, steps_per_s = _peak_flops_per_s(facts, given.peak_flops_per_s), n_steps / in_steps_s
    return (
        samples * steps_per_s if samples else None,
        tokens * steps_per_s if tokens else None,
        flops * steps_per_s / peak if flops and peak else None,
    )


def _tokens_a_step(facts: Facts) -> float | None:
    """A series is the job's total if it is so named or only rises, and else each rank's count."""
    series = (s for s in facts.series if _TOKENS.fullmatch(s.name) and is_of_training(s))
    first = next(series, None)
    curves = [curve for curve in facts.curves(first) if len(curve.value) > 2] if first else []
    if not curves:
        return None
    step, firsts = np.unique(curves[0].step, return_index=True)  # a last log may repeat a step
    value = curves[0].value[firsts]
    is_total = first is not None and _TOTAL.search(first.name) is not None
    if len(step) < 2:
        return None
    is_total = is_total or bool((np.diff(value) > 0).all())
    tokens = (
        (value[-1] - value[0]) / (step[-1] - step[0])
        if is_total
        else sum(curve.value.mean() for curve in curves)
    )
    return float(tokens) if np.isfinite(tokens) else None


def _flops_a_step(facts: Facts, samples: float, tokens: float | None) -> float | None:
    attempt = facts.record.attempts[-1]
    models = list({model.name: model for model in attempt.of(Model)}.values())
    if len(models) != 1 or len(stages_of(attempt.ranks)) > 1:
        return None
    model = models[0]
    if model.trainable_parameters < model.parameters / 2:  # frozen layers take a shorter pass
        return None
    if model.forward_flops and model.example_samples and samples:
        return _PASSES * model.forward_flops / model.example_samples * samples
    return _FLOPS_A_PARAMETER_AND_TOKEN * model.parameters * tokens if tokens else None


def _peak_flops_per_s(facts: Facts, of_each_rank: float | None) -> float | None:
    attempt = facts.record.attempts[-1]
    n_ranks = max((attempt.start.world_size if attempt.start else None) or 0, len(attempt.ranks))
    if of_each_rank is not None:
        return of_each_rank * n_ranks
    meters = [meter for meter in attempt.of(Meter) if meter.kind == "gpu" and meter.in_use]
    if not meters or any(meter.split for meter in meters) or n_ranks > len(attempt.ranks):
        return None
    names = {device.uuid: device.name for host in attempt.of(Host) for device in host.devices}
    peaks = [_peak_of(names.get(uuid or "") or "") for uuid in {meter.device for meter in meters}]
    return sum(peaks) if all(peaks) else None


def _peak_of(name: str) -> float:
    known = (peak for part, peak in _PEAK_FLOPS_PER_S.items() if re.search(rf"\b{part}\b", name))
    return next(known, 0.0)
