"""`provtrack stragglers` names the ranks that hold the others up."""

import argparse
from typing import Any

from provtrack import open_store
from provtrack._api import formatting
from provtrack._api.text import warn
from provtrack._api.timing import MIN_SHARE, StragglerReport, straggler_report
from provtrack._cli import as_json
from provtrack._cli.parsing import add_run
from provtrack._cli.screen import Column, Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def run(args: argparse.Namespace) -> int:
    report = straggler_report(open_store(args.store).run(args.run))
    if args.json:
        if report.why_not:
            warn(report.why_not)
        as_json.print_list(report.rows)
    else:
        _print(Screen(), report)
    return 0


def _print(screen: Screen, report: StragglerReport) -> None:
    rows = report.rows
    if not rows:
        screen.line(
            report.why_not
            or f"No rank lags: of {report.ranks:,}, none clearly costs the job {MIN_SHARE:.0%} "
            "of its time."
        )
        return
    screen.table(
        [
            Column("rank", [str(row["rank"]) for row in rows], right=True),
            Column("host", [row["host"] or "" for row in rows], least=10),
            Column("phase", [row["phase"] for row in rows], least=10),
            Column("cost", [formatting.interval(row["cost_s"]) for row in rows], right=True),
            Column("share", [f"{row['share']:.0%}" for row in rows], right=True),
            Column("peers take", [formatting.interval(row["peer_s"]) for row in rows], right=True),
            Column("it adds", list(map(_added_time, rows)), least=16),
        ],
        indent=0,
    )


def _added_time(row: dict[str, Any]) -> str:
    often = f"in {row['slow_calls']:,} of {row['calls']:,} calls"
    where = " on the device" if row["clock"] == "device" else ""
    when = "a call" if row["pattern"] == "steady" else often
    return f"{formatting.interval(row['excess_s'])} {when}{where}"
