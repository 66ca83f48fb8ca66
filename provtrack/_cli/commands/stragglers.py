"""`provtrack stragglers`."""

import argparse
from typing import Any

from provtrack._analysis.phases.stragglers import MIN_SHARE, StragglerReport, find_stragglers
from provtrack._api import formatting
from provtrack._api.store import open_store
from provtrack._api.text import warn
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run
from provtrack._cli.screen import Column, Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(args: argparse.Namespace) -> int:
    with open_store(args.store).run(args.run)._record() as record:
        verdict = find_stragglers(record)
    if args.json:
        if verdict.why_not:
            warn(verdict.why_not)
        as_json.print_list(verdict.rows)
    else:
        _print(Screen(), verdict)
    return 0


def _print(screen: Screen, verdict: StragglerReport) -> None:
    rows = verdict.rows
    if not rows:
        return screen.line(
            verdict.why_not
            or f"No rank lags: of {verdict.ranks:,}, none clearly costs the job {MIN_SHARE:.0%} "
            "of its time."
        )
    return screen.table(
        [
            Column("rank", [str(row["rank"]) for row in rows], right=True),
            Column("host", [row["host"] or "" for row in rows], least=10),
            Column("phase", [row["phase"] for row in rows], least=10),
            Column("cost", [formatting.interval(row["cost_s"]) for row in rows], right=True),
            Column("share", [f"{row['share']:.0%}" for row in rows], right=True),
            Column("peers take", [formatting.interval(row["peer_s"]) for row in rows], right=True),
            Column("it adds", list(map(_adds, rows)), least=16),
        ],
        indent=0,
    )


def _adds(row: dict[str, Any]) -> str:
    often = f"in {row['slow_calls']:,} of {row['calls']:,} calls"
    where = " on the device" if row["clock"] == "device" else ""
    when = "a call" if row["pattern"] == "steady" else often
    return f"{formatting.interval(row['excess_s'])} {when}{where}"
