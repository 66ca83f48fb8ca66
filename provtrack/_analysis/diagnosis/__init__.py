"""Says why a job hung, died, diverged or crawled. Each detector is a module and a row below."""

from collections.abc import Callable, Iterator

from provtrack._analysis.diagnosis import (
    checkpoints,
    crash,
    devices,
    drift,
    garbage_collection,
    hang,
    input_bound,
    memory_growth,
    non_finite,
    spike,
    unequal_work,
)
from provtrack._analysis.diagnosis.facts import Facts
from provtrack._analysis.diagnosis.findings import Diagnosis, NotChecked, RunFinding

Detector = Callable[[Facts], Iterator[RunFinding | NotChecked]]

# These can find an error, and read few points unless there is reason to.
_URGENT: tuple[Detector, ...] = (
    *(hang.detect, crash.detect, devices.detect_errors),
    *(drift.detect, non_finite.detect, spike.detect),
)
_OTHERS: tuple[Detector, ...] = (
    *(memory_growth.detect, devices.detect_throttling, unequal_work.detect),
    *(input_bound.detect, garbage_collection.detect, checkpoints.detect),
)
_SEVERITIES = ("error", "warning", "info")


def diagnose(facts: Facts) -> Diagnosis:
    """Run the detectors. Unless the facts are thorough, only those that can find an error run."""
    detectors = _URGENT + _OTHERS if facts.is_thorough else _URGENT
    results = [result for detect in detectors for result in detect(facts)]
    findings = [result for result in results if isinstance(result, RunFinding)]

    def order(finding: RunFinding) -> tuple[int, float]:
        return _SEVERITIES.index(finding.severity), -finding.evidence.get("saved_s", float("inf"))

    not_checked = [result for result in results if isinstance(result, NotChecked)]
    return Diagnosis(facts.record.paths.id, sorted(findings, key=order), not_checked)
