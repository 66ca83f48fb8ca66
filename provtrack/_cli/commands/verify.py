"""`provtrack verify`."""

import argparse
import dataclasses
import re
from collections import Counter
from collections.abc import Sequence

from provtrack import BadValueError
from provtrack._api import formatting
from provtrack._api.store import open_store
from provtrack._api.text import short_repr
from provtrack._cli import as_json
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress
from provtrack._cli.screen import Column, Screen, Styled
from provtrack._format.paths import RUN_ID, RunPaths, StorePaths
from provtrack._storage.catalog.lookup import find_run
from provtrack._verify.check import Report, Verifier, has_records, runs_in
from provtrack._verify.findings import Finding
from provtrack._verify.hashing import Hasher

_MAX_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", type=label, nargs="?", help="(default: the whole store)")
    add("--expect", metavar="DIGEST", type=_digest, help="the digest that the run must have")
    add("--store-only", action="store_true", help="leave out the files that are not in the store")


def run(args: argparse.Namespace) -> int:
    store, is_whole_store = open_store(args.store)._paths, args.run is None
    if args.expect and is_whole_store:
        raise BadValueError("A digest is of one run. Name it: provtrack verify RUN --expect DIGEST")
    progress = Progress("Verifying")
    verifier = Verifier(store, Hasher(progress.add_bytes), store_only=args.store_only)
    runs = runs_in(store) if is_whole_store else [_find(store, args.run)]
    reports, others = list[Report](), list[Finding]()
    for paths in progress.through(runs):
        reports.append(verifier.run(paths))
        if is_whole_store and paths == runs[-1]:
            others += verifier.other_objects()
    if is_whole_store and not runs:
        others += verifier.other_objects()
    is_intact = not others and all(report.is_intact for report in reports)
    matches = args.expect and reports[0].digest == args.expect
    if args.json:
        as_json.print_object(
            {
                "intact": is_intact,
                "matches": matches,
                "runs": [
                    {**dataclasses.asdict(each), "intact": each.is_intact} for each in reports
                ],
                "other_objects": [dataclasses.asdict(each) for each in others],
            }
        )
    elif is_whole_store:
        _print_store(Screen(), reports, others)
    else:
        _print_run(Screen(), reports[0], args.expect)
    return int(not is_intact or matches is False)


def _digest(argument: str) -> str:
    digest = argument.strip().lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise argparse.ArgumentTypeError(f"{short_repr(argument)} is not a digest of 64 hex digits")
    return digest


def _find(store: StorePaths, ref: str) -> RunPaths:
    is_id = RUN_ID.fullmatch(ref) and has_records(store.run(ref))
    return store.run(ref) if is_id else find_run(store, ref)


def _print_run(screen: Screen, report: Report, expected: str | None) -> None:
    is_other = report.is_intact and expected not in (None, report.digest)
    other = Styled(", but does not have the digest that was expected" * is_other, "bold red")
    screen.heading(f"Run {report.id} is ", _verdict(report), other)
    counts = (
        formatting.count(n, noun.removesuffix("s")) for noun, n in report.checked.items() if n
    )
    lack = "none yet: the run is live" if report.status == "running" else "none"
    screen.fields({"checked": ", ".join(counts), "digest": report.digest or lack})
    if expected == report.digest is not None:
        screen.paragraph("That is the digest that was expected.", "green")
    elif expected is not None:
        screen.paragraph(f"That is not the digest that was expected, {expected}.", "bold red")
    if report.findings:
        screen.line()
        _print_findings(screen, report.findings)
    _print_hint(screen, [report])


def _print_store(screen: Screen, reports: Sequence[Report], others: Sequence[Finding]) -> None:
    screen.table(
        [
            Column("run", [each.id for each in reports]),
            Column("state", [_verdict(each) for each in reports]),
            Column("digest", [each.digest or "" for each in reports]),
            Column("findings", [_tally(each.findings) for each in reports]),
        ],
        indent=0,
    )
    damaged = [each for each in reports if not each.is_intact]
    for report in damaged:
        screen.heading(f"Run {report.id}")
        _print_findings(screen, [each for each in report.findings if each.is_damage])
    if others:
        screen.heading("Other objects")
        _print_findings(screen, others)
    _print_hint(screen, damaged)
    screen.heading(
        f"Checked {formatting.count(len(reports), 'run')}: {len(damaged) or 'none'} damaged."
    )


def _verdict(report: Report) -> Styled:
    if report.status is None:
        return Styled("unverifiable", "yellow")
    if {each.place for each in report.findings if each.is_damage} == {"disk"}:
        return Styled("intact in the store, but not on disk", "bold red")
    return Styled("intact", "bold green") if report.is_intact else Styled("damaged", "bold red")


def _tally(findings: Sequence[Finding]) -> str:
    counts = Counter(each.state for each in findings)
    return ", ".join(f"{n:,} {state}" for state, n in sorted(counts.items()))


def _print_findings(screen: Screen, findings: Sequence[Finding]) -> None:
    ordered = sorted(findings, key=lambda each: not each.is_damage)
    shown, rest = ordered[:_MAX_LISTED], ordered[_MAX_LISTED:]
    states = [Styled(each.state, "bold red" if each.is_damage else "dim") for each in shown]
    paths, details = [each.path for each in shown], [each.detail for each in shown]
    screen.table([Column("", states), Column("", paths, least=40), Column("", details)])
    if rest:
        screen.paragraph(f"And {_tally(rest)}. --json lists them all.")


def _print_hint(screen: Screen, reports: Sequence[Report]) -> None:
    if {each.place for report in reports for each in report.findings if each.is_damage} == {"disk"}:
        screen.line()
        screen.line("All of that is outside the store. --store-only leaves such files out.")
