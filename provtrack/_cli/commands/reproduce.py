"""`provtrack reproduce`: shows how a run would be made again, and does so with `--execute`."""

import argparse
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from provtrack._api.formatting import abbreviated_list, count
from provtrack._api.progress import reporting_to
from provtrack._api.reproduce import (
    Divergence,
    ReproducePlan,
    ReproduceResult,
    Reproduction,
    Verdict,
)
from provtrack._api.store import open_store, open_to_change
from provtrack._api.text import short_repr
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run
from provtrack._cli.progress import Progress
from provtrack._cli.screen import Column, Screen, Styled

_MAX_LISTED = 12
_ORIGINS = {
    "disk": "as it was",
    "store": "from the store",
    "commit": "from the commit",
    "redacted": "from the store, with its secrets redacted",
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
    store = open_to_change(args.store) if args.execute else open_store(args.store)
    with reporting_to(Progress("Checking the inputs of")):
        reproduction = Reproduction(store.run(args.run), extra=args.extra, secrets=args.secrets)
    screen, result = Screen(), ReproduceResult(reproduction.plan)
    if not args.json:
        _print_plan(screen, result.plan)
    if args.execute:
        result = reproduction.execute(args.scratch, args.ignore, args.compare)
    if args.json:
        _print_json(result)
    elif result.verdict is not None:
        _print_verdict(screen, result.verdict, result.scratch)
    elif result.ok:
        screen.heading(Styled("Nothing was run. If you trust that command, add --execute."))
    return 1 if args.execute and not result.ok else 0


def _print_json(result: ReproduceResult) -> None:
    fields = asdict(result)
    # These only repeat, for display, what the other fields hold or point to.
    del fields["plan"]["uncommitted"], fields["plan"]["diff_path"]
    for planned_input in fields["plan"]["inputs"]:
        del planned_input["label"]
    as_json.print_object(fields)


def _print_plan(screen: Screen, plan: ReproducePlan) -> None:
    screen.heading(f"Plan for run {plan.run}")
    screen.fields(
        {
            "command": " && ".join(map(shlex.join, plan.commands)),
            "trial": plan.trial,
            "directory": plan.directory,
            "variables": " ".join(f"{name}={value}" for name, value in plan.variables.items()),
            "commit": screen.digests(plan.git["commit"] or "") if plan.git else None,
            "uncommitted": abbreviated_list(plan.uncommitted, 5),
            "their diff": plan.diff_path,
            "source files": abbreviated_list(plan.source_files, 5),
            "edited since": abbreviated_list(plan.edited_since, 5),
            "packages": f"{len(plan.packages):,} on record" if plan.packages else None,
        }
    )
    if plan.inputs:
        screen.heading("Inputs")
        rows = [
            (item.label, screen.digests(item.sha256 or ""), _ORIGINS.get(item.origin, item.origin))
            for item in sorted(plan.inputs, key=lambda item: item.origin == "disk")
        ]
        _print_rows(screen, ("", "", ""), rows)
    screen.heading("This machine")
    rows = [(row.name, str(row.then or "-"), str(row.now or "-")) for row in plan.machine]
    if rows:
        _print_rows(screen, ("", "then", "now"), rows)
    else:
        screen.paragraph("No difference found.")
    _print_gaps(screen, "the plan may lack what the run needs", [g.message for g in plan.gaps])
    for title, lines, style in (
        ("Caveats", plan.caveats, "yellow"),
        ("In the way", plan.obstacles, "red"),
    ):
        if lines:
            screen.heading(title)
            for line in dict.fromkeys(lines):
                screen.paragraph(line, style)


def _print_verdict(screen: Screen, verdict: Verdict, scratch_path: str | None) -> None:
    style = "bold green" if verdict.result == "identical" else "bold red"
    screen.heading("Verdict: ", Styled(verdict.result, style))
    states = Counter(output.state for output in verdict.outputs)
    aside = [out.path for out in verdict.outputs if out.state in ("times only", "ignored")]
    firsts = (f"{_series(d)} at step {d.step}, on rank {d.rank}" for d in verdict.divergences)
    series = f"{verdict.series:,} series, {count(verdict.values, 'value')}"
    screen.fields(
        {
            "new run": f"{verdict.run} ({verdict.status})",
            "compared": series if verdict.series else None,
            "outputs": ", ".join(f"{n:,} {state}" for state, n in states.items()),
            "set aside": abbreviated_list([*verdict.set_aside, *aside], _MAX_LISTED),
            "first differs": next(firsts, None),
            "scratch": scratch_path,
        }
    )
    if verdict.set_aside or states["times only"]:
        screen.paragraph(
            "What is set aside differs, and is not judged. If a result was taken for a timing, "
            "name it with --compare."
        )
    if verdict.result == "inconclusive":
        screen.paragraph("The run has no metric, array, sample or output to compare.")
    _print_gaps(screen, "not all could be compared", [gap.message for gap in verdict.gaps])
    if verdict.printed:
        screen.heading("What it printed differs", Styled(" (not judged)", "dim"))
        screen.fields({"then": verdict.printed[0][:200], "now": verdict.printed[1][:200]})
    if verdict.divergences:
        screen.heading("Series that differ")
        rows = [
            (_series(d), str(d.rank), str(d.step), _value(d.then), _value(d.now))
            for d in verdict.divergences
        ]
        _print_rows(screen, ("", "rank", "from step", "then", "now"), rows)
    outputs = [output for output in verdict.outputs if output.differs]
    if outputs:
        screen.heading("Outputs that differ")
        files = [(out.path, str(out.rank), out.detail or out.state) for out in outputs]
        _print_rows(screen, ("", "rank", ""), files)
    if verdict.causes:
        screen.heading("Likely cause")
        for cause in verdict.causes[:_MAX_LISTED]:
            screen.paragraph(cause)


def _print_gaps(screen: Screen, effect: str, messages: list[str]) -> None:
    if messages:
        screen.heading("Gaps in the record", Styled(f" ({effect})", "dim"))
    for message in messages[:_MAX_LISTED]:
        screen.paragraph(message, "yellow")
    if len(messages) > _MAX_LISTED:
        screen.paragraph(f"And {len(messages) - _MAX_LISTED:,} more. --json lists them all.")


def _series(divergence: Divergence) -> str:
    return f"{divergence.series} of {divergence.trial}" if divergence.trial else divergence.series


def _value(value: object) -> str:
    """Show a value with all its digits, since the last may be the only one that differs."""
    return "-" if value is None else short_repr(value)


def _print_rows(screen: Screen, headers: tuple[str, ...], rows: Sequence[Sequence[str]]) -> None:
    cells = zip(*rows[:_MAX_LISTED], strict=True)
    screen.table([Column(h, column, least=24) for h, column in zip(headers, cells, strict=True)])
    if len(rows) > _MAX_LISTED:
        screen.paragraph(f"And {len(rows) - _MAX_LISTED:,} more. --json lists them all.")
