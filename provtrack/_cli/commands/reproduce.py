"""`provtrack reproduce`."""

import argparse
import dataclasses
import os
import re
import shlex
from collections import Counter
from typing import Any

from provtrack import RunStateError
from provtrack._api import formatting
from provtrack._api.store import open_store, open_to_change
from provtrack._api.text import short_repr
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run
from provtrack._cli.progress import Progress
from provtrack._cli.screen import Column, Screen, Styled
from provtrack._format.events import Environment
from provtrack._reproduce.compare_options import CompareOptions
from provtrack._reproduce.execute import execute
from provtrack._reproduce.plan import Plan, make_plan
from provtrack._reproduce.scratch import Scratch
from provtrack._reproduce.verdict import DIFFERENT, Verdict, judge
from provtrack._storage.catalog.lookup import find_run
from provtrack._storage.run import RunRecord
from provtrack._verify.files import Hasher

_MAX_LISTED = 12
_ORIGINS = {
    "disk": "as it was",
    "store": "from the store",
    "commit": "from the commit",
    "unchecked": "no digest: taken as it is now",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=False)
    add = parser.add_argument
    add("--execute", action="store_true", help="run the command, and not only show the plan")
    add("--scratch", metavar="DIR", help="a new directory to work in, which is kept")
    for flag, name, value, text in (
        ("--with", "extra", "PATH", "a file or folder that it needs and that is not on record"),
        ("--secret", "secrets", "NAME", "the environment variable for the next redacted secret"),
        ("--ignore", "ignore", "PATTERN", "series or outputs that may differ"),
        ("--compare", "compare", "PATTERN", "series or outputs that only look like timings"),
    ):
        add(flag, dest=name, metavar=value, action="append", default=[], help=f"{text}; repeatable")


def run(args: argparse.Namespace) -> int:
    paths = find_run((open_to_change if args.execute else open_store)(args.store)._paths, args.run)
    progress, screen = Progress("Checking the inputs of"), Screen()
    for each in progress.through([paths]):
        hasher = Hasher(progress.add_bytes)
        plan = make_plan(RunRecord(each), hasher, extra=args.extra, secrets=args.secrets)
    if not args.json:
        _print_plan(screen, plan)
    if not args.execute:
        if args.json:
            as_json.print_object({"plan": _plan_fields(plan), "verdict": None, "scratch": None})
        elif not plan.remarks.obstacles:
            screen.heading(Styled("Nothing was run. If you trust that command, add --execute."))
        return 0
    if obstacles := plan.remarks.obstacles:
        raise RunStateError(f"Nothing was run. {obstacles[0]}")

    scratch = Scratch(args.scratch)
    try:
        replay = execute(plan, scratch)
    except BaseException:
        if args.scratch is None:
            scratch.remove()
        raise
    leniency = CompareOptions(args.ignore, args.compare)
    verdict = judge(plan, replay, Hasher(lambda size_bytes: None), leniency)
    kept: str | None = scratch.mirror(plan.original.cwd)
    if verdict.result == "identical" and args.scratch is None:
        scratch.remove()
        kept = None
    if args.json:
        fields = dataclasses.asdict(verdict)
        as_json.print_object({"plan": _plan_fields(plan), "verdict": fields, "scratch": kept})
    else:
        _print_verdict(screen, verdict, kept)
    return int(verdict.result != "identical")


def _plan_fields(plan: Plan) -> dict[str, Any]:
    original = plan.original
    names = ("name", "path", "sha256", "origin")
    return {
        "run": original.record.paths.id,
        "commands": plan.commands,
        "directory": original.cwd,
        "git": original.git,
        "repository": original.repository and original.repository.top,
        "source_files": [original.shown(path) for path in plan.code.files],
        "edited_since": plan.code.edited,
        "variables": plan.launches[0].variables,
        "packages": next((each.packages for each in original.first.of(Environment)), {}),
        "inputs": [{name: getattr(each, name) for name in names} for each in plan.inputs.inputs],
        "machine": [each._asdict() for each in plan.machine],
        **dataclasses.asdict(plan.remarks),
    }


def _print_plan(screen: Screen, plan: Plan) -> None:
    fields, git = _plan_fields(plan), plan.original.git
    diff = plan.code.diff.read_bytes() if plan.code.diff else b""
    changed = re.findall(r'(?m)^diff --git "?a/(.*?)"? "?b/', os.fsdecode(diff))
    screen.heading(f"Plan for run {fields['run']}")
    screen.fields(
        {
            "command": " && ".join(map(shlex.join, plan.commands)),
            "directory": fields["directory"],
            "variables": " ".join(f"{name}={text}" for name, text in fields["variables"].items()),
            "commit": git.commit if git else None,
            "uncommitted": formatting.abbreviated_list(changed, 5),
            "their diff": str(plan.code.diff) if diff else None,
            "source files": formatting.abbreviated_list(fields["source_files"], 5),
            "edited since": formatting.abbreviated_list(plan.code.edited, 5),
            "packages": f"{len(fields['packages']):,} on record" if fields["packages"] else None,
        }
    )
    if inputs := sorted(plan.inputs.inputs, key=lambda each: each.origin == "disk"):
        screen.heading("Inputs")
        rows = [
            (
                plan.original.shown(each.path or each.name)
                if each.sources
                else each.path or each.name,
                (each.sha256 or "")[:12],
                _ORIGINS.get(each.origin, each.origin),
            )
            for each in inputs
        ]
        _print_rows(screen, ("", "", ""), rows)
    screen.heading("This machine")
    rows = [(each.name, str(each.then or "-"), str(each.now or "-")) for each in plan.machine]
    if rows:
        _print_rows(screen, ("", "then", "now"), rows)
    else:
        screen.paragraph("No difference found.")
    for title, lines, style in (
        ("Caveats", plan.remarks.caveats, "yellow"),
        ("In the way", plan.remarks.obstacles, "red"),
    ):
        if lines:
            screen.heading(title)
            for line in dict.fromkeys(lines):
                screen.paragraph(line, style)


def _print_verdict(screen: Screen, verdict: Verdict, kept: str | None) -> None:
    style = "bold green" if verdict.result == "identical" else "bold red"
    screen.heading("Verdict: ", Styled(verdict.result, style))
    states = Counter(each.state for each in verdict.outputs)
    aside = [each.path for each in verdict.outputs if each.state in ("times only", "ignored")]
    firsts = (f"{d.series} at step {d.step}, on rank {d.rank}" for d in verdict.divergences)
    series = f"{verdict.series:,} series, {formatting.count(verdict.values, 'value')}"
    screen.fields(
        {
            "new run": f"{verdict.run} ({verdict.status})",
            "compared": series if verdict.series else None,
            "outputs": ", ".join(f"{n:,} {state}" for state, n in states.items()),
            "set aside": formatting.abbreviated_list([*verdict.set_aside, *aside], _MAX_LISTED),
            "first differs": next(firsts, None),
            "scratch": kept,
        }
    )
    if verdict.set_aside or states["times only"]:
        screen.paragraph(
            "What is set aside differs, and is not judged. If a result was taken for a timing, "
            "name it with --compare."
        )
    if verdict.result == "inconclusive":
        screen.paragraph("The run has no metric, array, sample or output to compare.")
    if verdict.printed:
        screen.heading("What it printed differs", Styled(" (not judged)", "dim"))
        screen.fields({"then": verdict.printed[0][:200], "now": verdict.printed[1][:200]})
    if verdict.divergences:
        screen.heading("Series that differ")
        rows = [
            (d.series, str(d.rank), str(d.step), _value(d.then), _value(d.now))
            for d in verdict.divergences
        ]
        _print_rows(screen, ("", "rank", "from step", "then", "now"), rows)
    if outputs := [each for each in verdict.outputs if each.state in DIFFERENT]:
        screen.heading("Outputs that differ")
        files = [(each.path, str(each.rank), each.detail or each.state) for each in outputs]
        _print_rows(screen, ("", "rank", ""), files)
    if verdict.causes:
        screen.heading("Likely cause")
        for cause in verdict.causes[:_MAX_LISTED]:
            screen.paragraph(cause)


def _value(value: object) -> str:
    """With all its digits, since the last may be the only one that differs."""
    return "-" if value is None else short_repr(value)


def _print_rows(screen: Screen, headers: tuple[str, ...], rows: list[Any]) -> None:
    cells = zip(*rows[:_MAX_LISTED], strict=True)
    screen.table([Column(h, column, least=24) for h, column in zip(headers, cells, strict=True)])
    if (more := len(rows) - _MAX_LISTED) > 0:
        screen.paragraph(f"And {more:,} more. --json lists them all.")
