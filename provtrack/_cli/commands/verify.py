"""`provtrack verify`: checks a run, or the whole store, against its digests."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from provtrack import BadValueError, open_store
from provtrack._api.formatting import count
from provtrack._api.progress import reporting_to
from provtrack._api.verify import Finding, VerifiedRun, VerifyResult, find_run_to_verify
from provtrack._cli import as_json
from provtrack._cli.pages.gaps import print_gaps
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress
from provtrack._cli.screen import Column, Screen, Styled

_MAX_PRUNED_LISTED = 3
_MAX_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", type=label, nargs="?", help="the run (default: the whole store)")
    add("--expect", metavar="DIGEST", help="the digest that the run must have, or its start")
    add("--store-only", action="store_true", help="leave out the files that are not in the store")


def run(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    with reporting_to(Progress("Verifying")):
        if args.run is not None:
            view = find_run_to_verify(store, args.run)
            result = view.verify(expect=args.expect, store_only=args.store_only)
        elif args.expect is None:
            result = store.verify(store_only=args.store_only)
        else:
            raise BadValueError(
                "A digest is of one run. Name it: provtrack verify RUN --expect DIGEST"
            )
    if args.json:
        as_json.print_object(
            {
                "intact": result.is_intact,
                "matches": result.matches,
                "runs": [{**asdict(run), "intact": run.is_intact} for run in result.runs],
                "other_objects": result.other_objects,
            }
        )
    elif args.run is None:
        _print_store(Screen(), result)
    else:
        _print_run(Screen(), result)
    return 0 if result.ok else 1


def _print_run(screen: Screen, result: VerifyResult) -> None:
    (run,) = result.runs
    heading = [_state(run)]
    if run.is_intact and result.matches is False:
        heading.append(Styled(", but does not have the digest that was expected", "bold red"))
    screen.heading(f"Run {run.id} is ", *heading)
    counts = [count(n, noun.removesuffix("s")) for noun, n in run.checked.items() if n]
    no_digest = "none yet: the run is live" if run.status == "running" else "none"
    digest = screen.digests(run.digest or no_digest)
    screen.fields({"checked": ", ".join(counts), "digest": digest})
    if run.digest and digest != run.digest and not result.expected:
        screen.paragraph("To cite it, take the whole digest from a pipe or from --json.", "dim")
    if result.matches and result.expected != run.digest:
        screen.paragraph("That digest starts with the digits that were expected.", "green")
    elif result.matches:
        screen.paragraph("That is the digest that was expected.", "green")
    elif result.expected:
        screen.paragraph(
            f"That is not the digest that was expected, {result.expected}.", "bold red"
        )
    if run.findings:
        screen.line()
        _print_findings(screen, run.findings)
    print_gaps(screen, "Gaps, which no check can vouch for", run.gaps)
    _print_hint(screen, result.runs)


def _print_store(screen: Screen, result: VerifyResult) -> None:
    runs = result.runs
    columns = [
        Column("run", [run.id for run in runs]),
        Column("state", [_state(run) for run in runs]),
        Column("digest", [screen.digests(run.digest or "") for run in runs]),
        Column("findings", [_count_by_state(run.findings) for run in runs]),
        Column("gaps", [str(len(run.gaps) or "") for run in runs], right=True),
    ]
    screen.table(columns, indent=0)
    damaged = [run for run in runs if not run.is_intact]
    for run in damaged:
        screen.heading(f"Run {run.id}")
        _print_findings(screen, [finding for finding in run.findings if finding.is_damage])
    if result.other_objects:
        screen.heading("Other objects")
        _print_findings(screen, result.other_objects)
    _print_hint(screen, damaged)
    screen.heading(f"Checked {count(len(runs), 'run')}: {len(damaged) or 'none'} damaged.")
    n_with_gaps = sum(bool(run.gaps) for run in runs)
    if n_with_gaps:
        screen.line(
            f"{count(n_with_gaps, 'run')} had gaps, which no check can vouch for. "
            "`provtrack verify RUN` lists them."
        )


def _state(run: VerifiedRun) -> Styled:
    if run.status is None:
        return Styled("unverifiable", "yellow")
    if _is_damaged_only_on_disk([run]):
        return Styled("intact in the store, but not on disk", "bold red")
    return Styled("intact", "bold green") if run.is_intact else Styled("damaged", "bold red")


def _count_by_state(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.state for finding in findings)
    return ", ".join(f"{n:,} {state}" for state, n in sorted(counts.items()))


def _print_findings(screen: Screen, findings: Sequence[Finding]) -> None:
    ordered = sorted(
        findings, key=lambda finding: (not finding.is_damage, finding.state == "pruned")
    )
    n_unpruned = sum(finding.state != "pruned" for finding in findings)
    n_shown = min(n_unpruned + _MAX_PRUNED_LISTED, _MAX_LISTED)
    shown, rest = ordered[:n_shown], ordered[n_shown:]
    states = [Styled(row.state, "bold red" if row.is_damage else "dim") for row in shown]
    paths, details = [row.path for row in shown], [row.detail for row in shown]
    screen.table([Column("", states), Column("", paths, least=40), Column("", details)])
    if rest:
        screen.paragraph(f"And {_count_by_state(rest)}. --json lists them all.")


def _print_hint(screen: Screen, runs: Sequence[VerifiedRun]) -> None:
    if _is_damaged_only_on_disk(runs):
        screen.line()
        screen.line("All of that is outside the store. --store-only leaves such files out.")


def _is_damaged_only_on_disk(runs: Sequence[VerifiedRun]) -> bool:
    places = {finding.place for run in runs for finding in run.findings if finding.is_damage}
    return places == {"disk"}
