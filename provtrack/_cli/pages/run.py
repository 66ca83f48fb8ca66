"""One run on one page, with whatever went wrong at the top."""

import shlex
from dataclasses import dataclass
from typing import Any

from provtrack._analysis.phases.breakdown import Breakdown
from provtrack._api import formatting
from provtrack._cli.as_json import decoded
from provtrack._cli.pages.energy import print_energy
from provtrack._cli.pages.metrics import print_goals, print_metrics
from provtrack._cli.pages.phases import print_phases
from provtrack._cli.pages.system import print_system
from provtrack._cli.screen import Column, Screen, Styled, status
from provtrack._format.derived import RankSummary, RunSummary
from provtrack._format.events import Git
from provtrack._storage.writers import seconds_in_run

Row = dict[str, Any]
_SHORT_DIGEST = 12
_MAX_UNFOLDED_RANKS = 4
_MAX_FAILURES = 5


@dataclass(frozen=True)
class RunDetails:
    summary: RunSummary
    path: str
    failures: list[RankSummary]  # of the latest attempt, a cause before its effects
    artifacts: list[Row]
    arrays: list[Row]
    texts: list[Row]
    images: list[Row]
    samples: list[Row]
    phases: Breakdown | None
    system: list[Row]
    last_output: str  # of a command that failed with no traceback to show

    @property
    def git(self) -> Git | None:
        return next((each.git for each in self.summary.attempts[-1:]), None)

    @property
    def param_changes(self) -> dict[str, list[Row]]:
        """For each param that changed, its values and the attempt that brought each."""
        history: dict[str, list[Row]] = {}
        for attempt in self.summary.attempts:
            for key, value in decoded(attempt.params).items():
                values = history.setdefault(key, [])
                if not values or formatting.param(values[-1]["value"]) != formatting.param(value):
                    values.append({"attempt": attempt.number, "value": value})
        return {key: values for key, values in history.items() if len(values) > 1}


def print_run(screen: Screen, details: RunDetails) -> None:
    run = details.summary
    _header(screen, details)
    _failures(screen, details.failures)
    if details.last_output:
        screen.heading("Last output")
        screen.paragraph(details.last_output, wrap=False)
    _troubles(screen, run)
    _params(screen, details)
    print_metrics(screen, run.series or [])
    print_goals(screen, run.series or [])
    _other_series(screen, details)
    print_phases(screen, details.phases)
    _artifacts(screen, "Inputs", [row for row in details.artifacts if row["role"] == "input"])
    _artifacts(screen, "Outputs", [row for row in details.artifacts if row["role"] == "output"])
    _models(screen, run)
    _ranks(screen, run)
    print_system(screen, details.system)
    print_energy(screen, run.energy)


def _header(screen: Screen, details: RunDetails) -> None:
    run = details.summary
    screen.heading(run.name, Styled(f"  {run.id}  "), status(run.status))
    screen.fields(
        {
            "experiment": run.experiment if run.experiment != run.name else None,
            "group": run.group,
            "parent": run.parent,
            "tags": ", ".join(run.tags),
            "started": formatting.timestamp(run.started),
            "duration": formatting.duration(run.duration_s),
            "command": next((shlex.join(each.command) for each in run.attempts[-1:]), None),
            "exit code": next((str(a.exit_code) for a in run.attempts[-1:] if a.exit_code), None),
            "git": _git(details.git, short=screen.is_terminal) if details.git else None,
            "path": details.path,
        }
    )


def _git(git: Git, *, short: bool) -> str:
    commit = git.commit[: _SHORT_DIGEST if short else None] if git.commit else "no commit yet"
    return (
        commit + f" on {git.branch}" * bool(git.branch) + ", with uncommitted changes" * git.dirty
    )


def _failures(screen: Screen, ranks: list[RankSummary]) -> None:
    """The cause in full, and the others in a line each."""
    alike: dict[tuple[str, str], list[RankSummary]] = {}
    for rank in ranks:
        alike.setdefault((rank.status, _reason(rank)), []).append(rank)
    for index, ((how, reason), same) in enumerate(list(alike.items())[:_MAX_FAILURES]):
        numbers = [rank.rank for rank in same]
        who = f"Rank{'s' * (len(set(numbers)) > 1)} {formatting.number_ranges(numbers)}"
        hosts = formatting.abbreviated_list(rank.host for rank in same if rank.host)
        title = f"{who} {how}" + f" on {hosts}" * bool(hosts)
        if index == 0:
            screen.heading(Styled(title, "bold red"))
            traceback = same[0].failure and same[0].failure.traceback
            screen.paragraph(traceback or reason, wrap=not traceback)
        else:
            screen.heading(Styled(f"Also: {title}", "red"))
            screen.table([Column("", [reason.partition("\n")[0]], least=20)])
    if len(alike) > _MAX_FAILURES:
        screen.heading(Styled(f"{len(alike) - _MAX_FAILURES} more failures: see --json", "red"))


def _reason(rank: RankSummary) -> str:
    if rank.failure:
        return f"{rank.failure.type}: {rank.failure.message}"
    if rank.status == "crashed":
        return "It left no end record: it was killed, ran out of memory or lost its machine."
    return f"It exited with status {rank.exit_code}." if rank.exit_code else "It gave no reason."


def _troubles(screen: Screen, run: RunSummary) -> None:
    if run.lost_values:
        lost = formatting.count(run.lost_values, "logged value")
        screen.heading(Styled(f"Lost: {lost} could not be saved", "bold red"))
    for title, lines, colour in (("Damage", run.damage, "red"), ("Notices", run.notices, "yellow")):
        if lines:
            screen.heading(Styled(title, f"bold {colour}"))
            for line in lines:
                screen.paragraph(line)


def _params(screen: Screen, details: RunDetails) -> None:
    params, changes = decoded(details.summary.params), details.param_changes

    def told(key: str) -> Styled:
        if key not in changes:
            return Styled(formatting.param(params[key]))
        steps = (f"{formatting.param(c['value'])} (attempt {c['attempt']})" for c in changes[key])
        return Styled(" -> ".join(steps), "yellow")

    if params:
        screen.heading("Params")
        screen.table([Column("", list(params)), Column("", list(map(told, params)), least=20)])


def _other_series(screen: Screen, details: RunDetails) -> None:
    for title in ("Arrays", "Texts", "Images", "Samples"):
        if rows := getattr(details, title.lower()):
            counts = ["about " * row.get("estimated", False) + str(row["count"]) for row in rows]
            screen.heading(title)
            screen.table(
                [
                    Column("context", [row["context"] or "" for row in rows], least=10),
                    Column("name", [row.get("name", "") for row in rows], least=12),
                    Column("count", counts, right=True),
                ]
            )


def _artifacts(screen: Screen, title: str, rows: list[Row]) -> None:
    """A line for each output's name, and for each input's content. It describes the newest."""
    folded: dict[object, list[Row]] = {}
    for row in rows:
        detail = (row["context"], row["sha256"]) if row["role"] == "input" else None
        folded.setdefault((row["name"], row["kind"], detail), []).append(row)
    if not folded:
        return
    newest = [same[-1] for same in folded.values()]
    digits = _SHORT_DIGEST if screen.is_terminal else None
    screen.heading(title)
    screen.table(
        [
            Column("name", [row["name"] for row in newest], least=16),
            Column("kind", [row["kind"] for row in newest], least=10),
            Column("context", [row["context"] or "" for row in newest], least=10),
            Column("step", [formatting.number(row["step"]) for row in newest], right=True),
            Column("size", [formatting.size(row["size_bytes"]) for row in newest], right=True),
            Column("sha256", [(row["sha256"] or "no digest")[:digits] for row in newest]),
            Column("", list(map(_remarks, folded.values())), least=10),
        ]
    )


def _remarks(same: list[Row]) -> str:
    newest, ranks = same[-1], {row["rank"] for row in same} - {None}
    is_output = newest["role"] == "output"
    remarks = [
        is_output and len(same) > 1 and f"newest of {len(same)}",
        len(ranks) > 1 and formatting.count(len(ranks), "rank"),
        newest["n_files"] is not None and formatting.count(newest["n_files"], "file"),
        newest["missing_ranks"]
        and f"lacks rank {formatting.number_ranges(newest['missing_ranks'])}",
        is_output and not newest["stored"] and "not copied",
    ]
    return ", ".join(remark for remark in remarks if remark)


def _models(screen: Screen, run: RunSummary) -> None:
    for model in run.models:
        frozen = model.parameters - model.trainable_parameters
        screen.heading("Model", Styled(f"  {model.name}" * (model.name != "model")))
        screen.paragraph(
            " in ".join([model.class_name, *reversed(model.wrappers)])
            + f": {formatting.count(model.parameters, 'parameter')}"
            + f" ({frozen:,} frozen)" * bool(frozen)
            + f", {', '.join([*model.parameters_by_dtype, formatting.size(model.memory_bytes)])}"
            + (f", {model.forward_flops:,} FLOPs a forward pass" if model.forward_flops else "")
        )


def _ranks(screen: Screen, run: RunSummary) -> None:
    """Many ranks are folded by status, so that the odd one out stands alone."""
    lines: dict[tuple[int, object], list[RankSummary]] = {}
    for attempt in run.attempts:
        fold = len(attempt.ranks) > _MAX_UNFOLDED_RANKS or attempt is not run.attempts[-1]
        for rank in attempt.ranks:
            lines.setdefault((attempt.number, rank.status if fold else rank.writer), []).append(
                rank
            )
    groups = list(lines.values())
    hosts = [
        formatting.abbreviated_list((rank.host for rank in same if rank.host), 2) for same in groups
    ]
    longest = [formatting.duration(max(map(seconds_in_run, same))) for same in groups]
    screen.heading("Ranks")
    screen.table(
        [
            Column("attempt", [str(n) * (len(run.attempts) > 1) for n, _ in lines], right=True),
            Column(
                "rank",
                [formatting.number_ranges(rank.rank for rank in same) for same in groups],
                least=12,
            ),
            Column("status", [status(same[0].status) for same in groups]),
            Column("duration", longest, right=True),
            Column("host", hosts, least=16),
        ]
    )
    for attempt in run.attempts[-1:]:
        joined = len({rank.rank for rank in attempt.ranks})
        if attempt.world_size and joined < attempt.world_size:
            screen.paragraph(f"{joined} of {attempt.world_size} ranks joined the run.", "dim")
