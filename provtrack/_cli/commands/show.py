"""`provtrack show`."""

import argparse
import json
from collections import Counter
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from provtrack import BadValueError
from provtrack._analysis.excerpts import count_images, count_samples
from provtrack._analysis.phases.breakdown import break_down
from provtrack._api.run_view import RunView
from provtrack._api.store import open_store
from provtrack._cli import as_json
from provtrack._cli.pages.live import follow
from provtrack._cli.pages.run import RunDetails, print_run
from provtrack._cli.parsing import add_run
from provtrack._cli.screen import Screen
from provtrack._format.derived import RankSummary, RunSummary
from provtrack._storage.tables.columns import codes, from_numpy, group, to_numpy
from provtrack._storage.writers import by_first_failure

_LAST_LINES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--follow", action="store_true", help="watch it until it ends")


def run(args: argparse.Namespace) -> int:
    if args.follow and args.json:
        raise BadValueError("--follow draws for people, and has no --json. Leave one of them out.")
    view = open_store(args.store).run(args.run)
    if args.follow:
        follow(view._paths)
    details = _read(view)
    if args.json:
        as_json.print_object(_as_json(details))
    else:
        print_run(Screen(), details)
    return 0


def _read(view: RunView) -> RunDetails:
    summary = RunSummary.model_validate(view.describe())
    ranks = by_first_failure(rank for attempt in summary.attempts[-1:] for rank in attempt.ranks)
    artifacts = view.artifacts().to_pylist()
    with view._record() as record:
        images, samples = count_images(record), count_samples(record)
        phases = break_down(record, samples)
    return RunDetails(
        summary=summary,
        path=f"{view._paths.store}/runs/{view.id}",
        failures=[rank for rank in ranks if rank.failure or rank.status in ("failed", "crashed")],
        artifacts=[a | {"metadata": as_json.decoded(json.loads(a["metadata"]))} for a in artifacts],
        arrays=_counts(view.arrays()),
        texts=_counts(view.texts()),
        images=images,
        samples=samples,
        phases=phases,
        system=_system(view.system()),
        last_output=_last_output(view, ranks[0]) if summary.status != "finished" and ranks else "",
    )


def _last_output(view: RunView, blamed: RankSummary) -> str:
    is_explained = blamed.failure and blamed.failure.traceback and blamed.exit_code is None
    if blamed.status == "running" or is_explained:
        return ""
    rows = view.texts(context="console")
    texts = rows.slice(max(rows.num_rows - _LAST_LINES, 0))["value"].to_pylist()
    return "\n".join("\n".join(texts).split("\n")[-_LAST_LINES:])


def _counts(rows: pa.Table) -> list[dict[str, Any]]:
    counts = Counter(zip(rows["name"].to_pylist(), rows["context"].to_pylist(), strict=True))
    return [{"name": name, "context": context, "count": n} for (name, context), n in counts.items()]


def _system(rows: pa.Table) -> list[dict[str, Any]]:
    """Each stat over all samples, ranks and devices."""
    if rows.num_rows == 0:
        return []
    order, starts, sizes = group(codes(rows["name"], rows["scope"]))
    labels = rows.select(["name", "scope"]).take(from_numpy(order[starts])).to_pylist()
    values = to_numpy(rows["value"])[order]
    parts = (values[start : start + size] for start, size in zip(starts, sizes, strict=True))
    return [
        label | {"count": len(part), "mean": float(part.mean()), "max": float(part.max())}
        for label, part in zip(labels, parts, strict=True)
    ]


def _as_json(details: RunDetails) -> dict[str, Any]:
    summary = details.summary
    latest = summary.attempts[-1] if summary.attempts else None
    return {
        **as_json.run_fields(summary),
        "path": details.path,
        "command": latest and latest.command,
        "git": details.git,
        "failures": details.failures,
        "lost_values": summary.lost_values,
        "notices": summary.notices,
        "damage": summary.damage,
        "param_changes": details.param_changes,
        "arrays": details.arrays,
        "texts": details.texts,
        "images": details.images,
        "samples": details.samples,
        "phases": details.phases and asdict(details.phases),
        "artifacts": details.artifacts,
        "models": summary.models,
        "system": details.system,
        "energy": summary.energy,
        "attempt_details": [
            dict(attempt) | {"params": as_json.decoded(attempt.params)}
            for attempt in summary.attempts
        ],
    }
