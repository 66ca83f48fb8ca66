"""What a diagnosis consists of."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from provtrack._format.events import Severity
from provtrack._format.quantities import interval

# Below this, a share of a very short run is noise and a fix is not worth making.
MIN_SAVED_S = 0.25


@dataclass(frozen=True)
class RunFinding:
    """One thing that is wrong with a run.

    Attributes:
        kind: Such as `hang`, `crash`, `non_finite` or `slow_rank`.
        severity: `error` if the run is stuck, dead or wrong; `warning` if it is slow, at risk, or
            has recovered; and `info` if it ended an attempt that a later one has replaced.
        ranks: The ranks at fault, and not those that waited. It is empty if no rank is.
        step: Where it began, if that is known.
        summary: What happened, in a sentence or two.
        evidence: What that rests on, as JSON values. A slowness has `saved_s`, the time that a fix
            would have saved, and `share`, which is that as a part of the training time.
        remedy: What to try.
    """

    kind: str
    severity: Severity
    ranks: list[int]
    step: int | None
    summary: str
    evidence: dict[str, Any]
    remedy: str


@dataclass(frozen=True)
class NotChecked:
    """Kinds of finding that the run's records can neither show nor rule out.

    Attributes:
        kinds: Those kinds.
        reason: What the run lacks.
        remedy: The call that would record it.
    """

    kinds: list[str]
    reason: str
    remedy: str


@dataclass(frozen=True)
class Diagnosis:
    """What `RunView.diagnose` found. Iterating or indexing it gives its findings.

    Attributes:
        run: The run's id.
        findings: The findings, worst first.
        not_checked: What could not be checked.
    """

    run: str
    findings: list[RunFinding]
    not_checked: list[NotChecked]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    def __iter__(self) -> Iterator[RunFinding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, index: int) -> RunFinding:
        return self.findings[index]


def slowness(
    kind: str,
    ranks: list[int],
    what: str,
    remedy: str,
    *,
    saved_s: float,
    training_s: float,
    **evidence: Any,
) -> RunFinding:
    """Make the finding of something that costs time."""
    share = min(saved_s / training_s, 1.0)
    summary = f"{what} A fix would save about {interval(saved_s)}, or {share:.0%} of training."
    evidence = {"saved_s": float(saved_s), "share": float(share), **evidence}
    return RunFinding(kind, "warning", ranks, None, capitalised(summary), evidence, remedy)


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
