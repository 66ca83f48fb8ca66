"""One run on one page, with whatever went wrong at the top."""

import shlex
from dataclasses import asdict
from typing import Any

from provtrack._api import formatting
from provtrack._api.details import (
    Git,
    RankSummary,
    RunDetails,
    RunSummary,
    failure_groups,
    seconds_in_run,
)
from provtrack._api.diagnosis import Health
from provtrack._cli.as_json import decoded
from provtrack._cli.pages.diagnosis import print_findings, print_goodput
from provtrack._cli.pages.gaps import print_gaps
from provtrack._cli.pages.labels import print_aliases, print_notes
from provtrack._cli.pages.machines import print_energy, print_system
from provtrack._cli.pages.runs import print_trials
from provtrack._cli.pages.training import print_goals, print_metrics, print_phases
from provtrack._cli.screen import Column, Screen, Styled, status

Row = dict[str, Any]
_MAX_UNFOLDED_RANKS = 4
_MAX_FAILURES = 5


def print_run(screen: Screen, details: RunDetails, health: Health) -> None:
    run = details.summary
    _header(screen, details)
    if details.fork:
        screen.paragraph(f"{details.fork.message}.")
    print_findings(screen, run.id, health.findings, only_errors=health.only_errors)
    if details.latest_attempt:
        _failures(screen, failure_groups(details.latest_attempt))
    if details.last_output:
        screen.heading("Last output")
        screen.paragraph(details.last_output, wrap=False)
    _warnings(screen, run)
    print_notes(screen, run.notes)
    print_trials(screen, details.trials)
    _params(screen, details)
    print_metrics(screen, run.series or [])
    print_goals(screen, run.series or [])
    _other_series(screen, details)
    print_phases(screen, details.breakdown)
    print_goodput(screen, health.goodput)
    _artifacts(screen, "Inputs", [row for row in details.artifacts if row["role"] == "input"])
    _artifacts(screen, "Outputs", [row for row in details.artifacts if row["role"] == "output"])
    print_aliases(screen, details.aliases)
    _models(screen, run)
    _ranks(screen, run)
    print_system(screen, details.system)
    print_energy(screen, run.energy)


def _header(screen: Screen, details: RunDetails) -> None:
    run, latest, trial = details.summary, details.latest_attempt, details.trial
    screen.heading(run.name, Styled(f"  {run.id}  "), status(run.status))
    screen.fields(
        {
            "formerly": ", ".join(run.former_names),
            "experiment": run.experiment if run.experiment != run.name else None,
            "group": run.group if run.group != run.parent else None,
            "parent": None if trial else run.parent,
            "trial": f"{trial.source} trial {trial.number} of {run.parent}" if trial else None,
            "overrides": " ".join(trial.overrides) if trial else None,
            "tags": ", ".join(run.tags),
            "started": formatting.timestamp(run.started),
            "duration": formatting.duration(run.duration_s),
            "command": shlex.join(latest.command) if latest else None,
            "exit code": str(latest.exit_code) if latest and latest.exit_code else None,
            "git": _git(screen, latest.git) if latest and latest.git else None,
            "path": details.path,
        }
    )


def _git(screen: Screen, git: Git) -> str:
    text = screen.digests(git.commit) if git.commit else "no commit yet"
    if git.branch:
        text += f" on {git.branch}"
    return f"{text}, with uncommitted changes" if git.dirty else text


def _failures(screen: Screen, groups: list[list[RankSummary]]) -> None:
    """Print the cause in full, and the other failures in a line each."""
    for index, ranks in enumerate(groups[:_MAX_FAILURES]):
        first, numbers = ranks[0], {rank.rank for rank in ranks}
        noun = "Ranks" if len(numbers) > 1 else "Rank"
        title = f"{noun} {formatting.number_ranges(numbers)} {first.status}"
        hosts = formatting.abbreviated_list(rank.host for rank in ranks if rank.host)
        if hosts:
            title += f" on {hosts}"
        if index == 0:
            screen.heading(Styled(title, "bold red"))
            traceback = first.failure.traceback if first.failure else None
            screen.paragraph(traceback or _reason(first), wrap=not traceback)
        else:
            screen.heading(Styled(f"Also: {title}", "red"))
            screen.table([Column("", [_reason(first).partition("\n")[0]], least=20)])
    if len(groups) > _MAX_FAILURES:
        screen.heading(Styled(f"{len(groups) - _MAX_FAILURES} more failures: see --json", "red"))


def _reason(rank: RankSummary) -> str:
    if rank.failure:
        return f"{rank.failure.type}: {rank.failure.message}"
    if rank.status == "crashed":
        return (
            "It left no end record: it was killed, ran out of memory or lost its machine, or it "
            "had its hooks off and was not ended."
        )
    return f"It exited with status {rank.exit_code}." if rank.exit_code else "It gave no reason."


def _warnings(screen: Screen, run: RunSummary) -> None:
    if run.lost_values:
        lost = formatting.count(run.lost_values, "logged value")
        screen.heading(Styled(f"Lost: {lost} could not be saved", "bold red"))
    gaps = [gap for gap in run.gaps or [] if gap.kind != "values_lost"]
    print_gaps(screen, "Gaps", gaps)
    said = {gap.message for gap in gaps}
    notices = [notice for notice in run.notices if notice not in said]
    for title, lines, colour in (("Damage", run.damage, "red"), ("Notices", notices, "yellow")):
        if lines:
            screen.heading(Styled(title, f"bold {colour}"))
            for line in lines:
                screen.paragraph(line)


def _params(screen: Screen, details: RunDetails) -> None:
    params, changes = decoded(details.summary.params), details.param_changes

    def value_cell(key: str) -> Styled:
        if key not in changes:
            return Styled(formatting.param(params[key]))
        steps = (f"{formatting.param(new.value)} (attempt {new.attempt})" for new in changes[key])
        return Styled(" -> ".join(steps), "yellow")

    if params:
        screen.heading("Params")
        screen.table(
            [Column("", list(params)), Column("", list(map(value_cell, params)), least=20)]
        )


def _other_series(screen: Screen, details: RunDetails) -> None:
    for title in ("Arrays", "Texts", "Images", "Samples"):
        rows = list(map(asdict, getattr(details, title.lower())))
        if rows:
            counts = [f"{'about ' if row.get('estimated') else ''}{row['count']}" for row in rows]
            screen.heading(title)
            screen.table(
                [
                    Column("context", [row["context"] or "" for row in rows], least=10),
                    Column("name", [row.get("name", "") for row in rows], least=12),
                    Column("count", counts, right=True),
                ]
            )


def _artifacts(screen: Screen, title: str, rows: list[Row]) -> None:
    """Print the newest artifact for each output's name, and for each input's content."""
    folded: dict[object, list[Row]] = {}
    for row in rows:
        detail = (row["context"], row["sha256"]) if row["role"] == "input" else None
        folded.setdefault((row["name"], row["kind"], detail), []).append(row)
    if not folded:
        return
    # A name of which nothing is left takes no line, or 200 numbered checkpoints would take 200.
    gone = [
        folded.pop(key) for key, group in list(folded.items()) if all(r["pruned"] for r in group)
    ]
    newest = [group[-1] for group in folded.values()]
    screen.heading(title)
    screen.table(
        [
            Column("name", [row["name"] for row in newest], least=16),
            Column("kind", [row["kind"] for row in newest], least=10),
            Column("context", [row["context"] or "" for row in newest], least=10),
            Column("step", [formatting.number(row["step"]) for row in newest], right=True),
            Column("size", [formatting.size(row["size_bytes"]) for row in newest], right=True),
            Column("sha256", [screen.digests(row["sha256"] or "no digest") for row in newest]),
            Column("", list(map(_remarks, folded.values())), least=10),
        ]
    )
    if gone:
        names = formatting.abbreviated_list(group[0]["name"] for group in reversed(gone))
        screen.paragraph(f"Pruned: {names}.", "dim")


def _remarks(rows: list[Row]) -> str:
    newest, ranks = rows[-1], {row["rank"] for row in rows} - {None}
    is_output = newest["role"] == "output"
    remarks = []
    if is_output and len(rows) > 1:
        remarks.append(f"newest of {len(rows)}")
    if len(ranks) > 1:
        remarks.append(formatting.count(len(ranks), "rank"))
    if newest["n_files"] is not None:
        remarks.append(formatting.count(newest["n_files"], "file"))
    if newest["missing_ranks"]:
        remarks.append(f"lacks rank {formatting.number_ranges(newest['missing_ranks'])}")
    if isinstance(newest["metadata"].get("inferred"), str):
        remarks.append("inferred")
    n_pruned = sum(row["pruned"] for row in rows)
    if n_pruned:
        remarks.append(f"{n_pruned} pruned")
    if is_output and not (newest["stored"] or newest["pruned"]):
        remarks.append("not copied")
    return ", ".join(remarks)


def _models(screen: Screen, run: RunSummary) -> None:
    for model in run.models:
        classes = " in ".join([model.class_name, *reversed(model.wrappers)])
        parameters = formatting.count(model.parameters, "parameter")
        if model.trainable_parameters != model.parameters:
            parameters += f" ({model.parameters - model.trainable_parameters:,} frozen)"
        facts = [parameters, *model.parameters_by_dtype, formatting.size(model.memory_bytes)]
        if model.forward_flops:
            facts.append(f"{model.forward_flops:,} FLOPs a forward pass")
        screen.heading("Model", Styled("" if model.name == "model" else f"  {model.name}"))
        screen.paragraph(f"{classes}: {', '.join(facts)}")


def _ranks(screen: Screen, run: RunSummary) -> None:
    """Many ranks are folded by status, so that the odd one out stands alone."""
    lines: dict[tuple[int, str], list[RankSummary]] = {}
    for attempt in run.attempts:
        fold = len(attempt.ranks) > _MAX_UNFOLDED_RANKS or attempt is not run.attempts[-1]
        for rank in attempt.ranks:
            key = (attempt.number, rank.status if fold else rank.writer)
            lines.setdefault(key, []).append(rank)
    groups = list(lines.values())
    attempts = [str(number) if len(run.attempts) > 1 else "" for number, _ in lines]
    numbers = [formatting.number_ranges(rank.rank for rank in ranks) for ranks in groups]
    longest = [formatting.duration(max(map(seconds_in_run, ranks))) for ranks in groups]
    hosts = [[rank.host for rank in ranks if rank.host] for ranks in groups]
    screen.heading("Ranks")
    screen.table(
        [
            Column("attempt", attempts, right=True),
            Column("rank", numbers, least=12),
            Column("status", [status(ranks[0].status) for ranks in groups]),
            Column("duration", longest, right=True),
            Column("host", [formatting.abbreviated_list(names, 2) for names in hosts], least=16),
        ]
    )
    for attempt in run.attempts[-1:]:
        joined = len({rank.rank for rank in attempt.ranks})
        if attempt.world_size and joined < attempt.world_size:
            screen.paragraph(f"{joined} of {attempt.world_size} ranks joined the run.", "dim")
