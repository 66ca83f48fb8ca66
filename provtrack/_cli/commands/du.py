"""`provtrack du`: says where the space of a store has gone."""

import argparse
import dataclasses

from provtrack import DiskUsage, open_store
from provtrack._api.disk_usage import RunUsage
from provtrack._api.formatting import count, size
from provtrack._api.progress import reporting_to
from provtrack._cli import as_json
from provtrack._cli.parsing import label
from provtrack._cli.progress import Progress
from provtrack._cli.screen import Column, Screen

_MAX_RUNS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "runs whose saves to list (default: sum up the store)"
    parser.add_argument("runs", metavar="RUN", type=label, nargs="*", help=meaning)


def run(args: argparse.Namespace) -> int:
    with reporting_to(Progress("Measuring")):
        usage = open_store(args.store).du(*args.runs)
    if args.json:
        as_json.print_object({"total_bytes": usage.total_bytes} | dataclasses.asdict(usage))
    elif args.runs:
        screen = Screen()
        for each in usage.runs:
            _print_run(screen, each)
    else:
        _print_store(Screen(), usage)
    return 0


def _print_store(screen: Screen, usage: DiskUsage) -> None:
    screen.heading(f"The store takes {size(usage.total_bytes)}.")
    unneeded = f"{size(usage.unneeded_bytes)}, which `provtrack gc` frees"
    cache = f"{size(usage.cache_bytes)}, in the store's cache/ folder, which is safe to delete"
    screen.fields(
        {
            "saves and code": size(usage.files_bytes),
            "metrics and events": size(usage.records_bytes),
            "no longer needed": unneeded if usage.unneeded_bytes else None,
            "cache": cache if usage.cache_bytes else None,
        }
    )
    runs, rest = usage.runs[:_MAX_RUNS], usage.runs[_MAX_RUNS:]
    if not runs:
        return
    screen.line()
    screen.table(
        [
            Column("run", [run.id for run in runs]),
            Column("name", [run.name for run in runs], least=12),
            Column("files", [size(run.files_bytes) for run in runs], right=True),
            Column("shared", [size(run.shared_bytes or None) for run in runs], right=True),
            Column("records", [size(run.records_bytes) for run in runs], right=True),
            Column("largest", list(map(_largest, runs)), least=12),
        ],
        indent=0,
    )
    if rest:
        screen.line(f"And {count(len(rest), 'smaller run')}. --json lists them all.")
    if any(series.saves > 1 for run in runs for series in run.series):
        screen.line()
        screen.line("`provtrack prune --keep-last N` releases old saves, and keeps their lineage.")


def _largest(run: RunUsage) -> str:
    return f"{count(run.series[0].saves, 'save')} of {run.series[0].name}" if run.series else ""


def _print_run(screen: Screen, run: RunUsage) -> None:
    screen.heading(f"Run {run.id} ({run.name}) takes {size(run.files_bytes + run.records_bytes)}.")
    shared = f", of which other runs share {size(run.shared_bytes)}" if run.shared_bytes else ""
    files = size(run.files_bytes) + shared
    screen.fields({"saves and code": files, "metrics and events": size(run.records_bytes)})
    if run.series:
        screen.line()
        screen.table(
            [
                Column("artifact", [series.name for series in run.series], least=16),
                Column("saves", [f"{series.saves:,}" for series in run.series], right=True),
                Column("pruned", [str(series.pruned or "") for series in run.series], right=True),
                Column("size", [size(series.size_bytes) for series in run.series], right=True),
            ]
        )
