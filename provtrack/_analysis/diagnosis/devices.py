"""Finds a GPU with errors of memory, and a GPU or a container that is held back."""

from collections.abc import Iterator

import numpy as np

from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import NotChecked, RunFinding
from provtrack._format.events import Meter

_MIN_READINGS = 3
_MIN_THROTTLED_PERCENT = 20
_MIN_CLOCK_DROP = 0.2  # a busy GPU is often at its power limit, and loses little by that


def detect_errors(facts: Facts) -> Iterator[RunFinding]:
    record = facts.record
    if not any(meter.kind == "gpu" for meter in record.of(Meter)):
        return
    if record.status == "finished" and not facts.is_thorough:
        return
    for each in facts.readings("gpu_ecc_uncorrected_errors_count"):
        count, attempt = int(each.value[-1] - each.value[0]), record.attempts[each.attempt - 1]
        if count > 0:
            yield RunFinding(
                "gpu_error",
                "warning" if attempt.status == "finished" else facts.severity_in(attempt),
                [each.rank],
                None,
                f"The GPU of rank {each.rank} on {each.host} had {count:,} more uncorrected errors "
                "of memory at the end than at the start, so its results may be wrong.",
                {"attempt": each.attempt, "device": each.device, "errors": count},
                "Take the GPU out of use, and resume from a checkpoint before the errors.",
            )


def detect_throttling(facts: Facts) -> Iterator[RunFinding | NotChecked]:
    throttled = facts.readings("gpu_throttled_percent")
    if not throttled and any(meter.kind == "gpu" for meter in facts.record.of(Meter)):
        reason = "The GPU's driver gave no reasons for its clock."
        yield NotChecked(["throttled"], reason, "Use `add_probe` for a sensor of your own.")
    names = ("gpu_clock_mhz", "gpu_throttled_by_heat_percent", "gpu_throttled_by_power_percent")
    clocks, by_heat, by_power = ({r[:4]: r.value for r in facts.readings(name)} for name in names)
    for each in throttled:
        if len(each.value) < _MIN_READINGS or each.value.mean() < _MIN_THROTTLED_PERCENT:
            continue
        clock_mhz = clocks.get(each[:4], np.zeros(1))
        drop = 1 - np.median(clock_mhz) / clock_mhz.max() if clock_mhz.max() else 0.0
        heat, power = (by.get(each[:4], np.zeros(1)).mean() for by in (by_heat, by_power))
        cause = "heat" if heat >= _MIN_THROTTLED_PERCENT else "hardware"
        if cause != "heat" and power >= each.value.mean() / 2:
            cause = "power"
        if cause != "power" or drop >= _MIN_CLOCK_DROP:
            share = float(each.value.mean() / 100)
            yield RunFinding(
                "throttled",
                "warning",
                [each.rank],
                None,
                f"The GPU of rank {each.rank} on {each.host} was throttled by {cause} in "
                f"{share:.0%} of the readings.",
                {"attempt": each.attempt, "device": each.device, "cause": cause}
                | {"share_of_readings": share, "clock_drop": float(drop)},
                "Check that machine's cooling and power limit, or leave it out of the job.",
            )
    for each in facts.readings("container_cpu_throttled_percent"):
        if len(each.value) >= _MIN_READINGS and each.value.mean() >= _MIN_THROTTLED_PERCENT:
            attempt, share = facts.record.attempts[each.attempt - 1], float(each.value.mean() / 100)
            yield RunFinding(
                "throttled",
                "warning",
                sorted({rank.id.rank for rank in attempt.ranks if rank.summary.host == each.host}),
                None,
                f"The container on {each.host} reached its CPU limit in {share:.0%} of the time.",
                {"attempt": each.attempt, "device": each.device, "cause": "cpu_limit"}
                | {"share_of_readings": share},
                "Ask for more CPUs, or use fewer threads and loader workers.",
            )
