"""A run's findings, in full for `diagnose` and in a line each for `show`, and its goodput."""

from typing import Any

from provtrack._api import formatting
from provtrack._api.diagnosis import Diagnosis, Goodput, RunFinding
from provtrack._cli.screen import Column, Screen, Styled

_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}
_MAX_GROUPS = 5
_MAX_SAMPLES = 16
_MAX_FINDINGS = 20
_PART_NAMES = {
    "useful": "useful steps",
    "startup": "start-up",
    "data_wait": "waiting for data",
    "evaluation": "evaluation",
    "checkpoint": "checkpoints",
    "lost": "lost to restarts",
    "down": "down between attempts",
    "other": "the rest",
}


def print_diagnosis(screen: Screen, diagnosis: Diagnosis) -> None:
    if not diagnosis.findings:
        screen.line(f"Nothing was found wrong with run {diagnosis.run}.")
    for finding in diagnosis.findings[:_MAX_FINDINGS]:
        screen.heading(Styled(_title(finding), _STYLES[finding.severity]))
        screen.paragraph(finding.summary)
        _evidence(screen, finding.evidence)
        screen.paragraph(finding.remedy, "dim")
    if len(diagnosis) > _MAX_FINDINGS:
        screen.heading(Styled(f"{len(diagnosis) - _MAX_FINDINGS:,} more: see --json", "dim"))
    if diagnosis.not_checked:
        screen.heading("Not checked")
    for each in diagnosis.not_checked:
        screen.paragraph(f"{', '.join(each.kinds)}: {each.reason} {each.remedy}", "dim")


def print_findings(
    screen: Screen, run_id: str, findings: list[RunFinding], *, only_errors: bool
) -> None:
    """Print the findings that the rest of `show` does not: it has a crash's traceback already."""
    shown = [each for each in findings if each.severity != "info" and each.kind != "crash"]
    if shown:
        screen.heading(Styled("Findings", _STYLES[shown[0].severity]))
        for finding in shown[:_MAX_GROUPS]:
            screen.paragraph(f"{_title(finding)}: {finding.summary}")
        screen.paragraph(f"`provtrack diagnose {run_id}` has the evidence.", "dim")
    if only_errors:
        if not shown:
            screen.heading("Findings")
        screen.paragraph(
            f"This run is long, so only errors were looked for. `provtrack diagnose {run_id}` also "
            "finds spikes, NaNs that passed, and what slows it.",
            "dim",
        )


def print_goodput(screen: Screen, goodput: Goodput | None) -> None:
    if goodput is None or not goodput.steps or not goodput.wall_s:
        return
    facts = [formatting.duration(goodput.wall_s)]
    if goodput.tokens_per_s:
        facts.append(f"{goodput.tokens_per_s:,.0f} tokens/s")
    if goodput.mfu:
        facts.append(f"MFU {goodput.mfu:.1%}")
    if goodput.imbalance_slowdown:
        facts.append(f"unequal work makes the steps {goodput.imbalance_slowdown:.2f} times as long")
    parts = {name: seconds for name, seconds in goodput.parts.items() if seconds}
    screen.heading("Wall time", Styled(f"  {', '.join(facts)}"))
    screen.table(
        [
            Column("", [_PART_NAMES[name] for name in parts]),
            Column("", [f"{each / goodput.wall_s:.1%}" for each in parts.values()], right=True),
            Column("", list(map(formatting.interval, parts.values())), right=True),
        ]
    )


def _title(finding: RunFinding) -> str:
    title = f"{finding.severity} {finding.kind}"
    is_past = finding.severity == "info"
    return f"{title}, in attempt {finding.evidence['attempt']}" if is_past else title


def _evidence(screen: Screen, evidence: dict[str, Any]) -> None:
    fields = {}
    groups = sorted(evidence.get("stacks", []), key=lambda group: group["is_waiting"])
    for group in groups[:_MAX_GROUPS]:
        state = "waiting at " if group["is_waiting"] else ""
        fields[formatting.ranks_phrase(group["ranks"])] = f"{state}{group['line']}"
    if evidence.get("line") and not any(evidence["line"] in line for line in fields.values()):
        fields["line"] = evidence["line"]
    if samples := evidence.get("samples"):
        fields["samples"] = formatting.abbreviated_list(map(str, samples), _MAX_SAMPLES)
    if (checkpoint := evidence.get("checkpoint")) is not None:
        step = "" if checkpoint["step"] is None else f", at step {checkpoint['step']}"
        fields["checkpoint"] = checkpoint["name"] + step
    screen.fields(fields, indent=4)
