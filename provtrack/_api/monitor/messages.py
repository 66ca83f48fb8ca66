"""What there is to tell of a run: its findings, its alerts and its ending."""

from dataclasses import asdict
from typing import Any, NamedTuple

from provtrack._api.diagnosis import RunFinding, diagnose
from provtrack._format.events import Alert, Severity
from provtrack._format.paths import stable_hex
from provtrack._format.quantities import duration
from provtrack._storage.run import RunRecord

# A finding of these kinds is a new one at another step. Any other is one for the whole attempt.
_AT_A_STEP = ("hang", "non_finite", "spike")
_SEVERITY_OF_ENDINGS: dict[str, Severity] = {"finished": "info", "interrupted": "warning"}


class Message(NamedTuple):
    key: str  # equal for the same thing, however its figures change
    run: str
    name: str
    finding: RunFinding

    @property
    def line(self) -> str:
        finding = self.finding
        return f"{self.name} ({self.run}) {finding.severity} {finding.kind}: {finding.summary}"

    def as_fields(self) -> dict[str, Any]:
        return {**asdict(self.finding), "run": self.run, "name": self.name}


def ending_key(run_id: str, attempt: int) -> str:
    return f"{run_id} ended {attempt}"


def read_messages(record: RunRecord, *, is_thorough: bool) -> list[Message]:
    run, attempt = record.summary(), len(record.attempts)
    keyed = list(_alerts(record).items())
    for finding in diagnose(record, is_thorough=is_thorough):
        step = finding.step if finding.kind in _AT_A_STEP else None
        ranks = finding.ranks if finding.kind in ("slow_rank", "throttled") else None
        parts = finding.kind, finding.evidence.get("attempt"), step, ranks
        keyed.append((f"{run.id} {stable_hex(16, *parts)}", finding))
    if run.status != "running":
        summary = f"The run ended as {run.status}, after {duration(run.duration_s)}."
        evidence = {"attempt": attempt, "status": run.status, "duration_s": run.duration_s}
        severity = _SEVERITY_OF_ENDINGS.get(run.status, "error")
        ending = RunFinding("ended", severity, [], None, summary, evidence, "")
        keyed.append((ending_key(run.id, attempt), ending))
    return [Message(key, run.id, run.name, finding) for key, finding in keyed]


def _alerts(record: RunRecord) -> dict[str, RunFinding]:
    """The ranks' k-th calls with one title and text are one alert."""
    alerts: dict[str, RunFinding] = {}
    for attempt in record.attempts:
        for writer in attempt.writers:
            counts: dict[tuple[str, str], int] = {}
            for alert in writer.of(Alert):
                count = counts[alert.title, alert.text] = (
                    counts.get((alert.title, alert.text), 0) + 1
                )
                identity = stable_hex(16, attempt.number, alert.title, alert.text, count)
                summary = f"{alert.title}: {alert.text}" if alert.text else alert.title
                evidence = {"attempt": attempt.number, "title": alert.title, "text": alert.text}
                new = RunFinding("alert", alert.level, [], None, summary, evidence, "")
                alerts.setdefault(f"{record.paths.id} {identity}", new).ranks.append(writer.id.rank)
    return alerts
