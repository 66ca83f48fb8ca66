"""`provtrack show` describes one run, or follows it while it runs."""

import argparse
from dataclasses import asdict
from typing import Any

from provtrack import BadValueError, open_store
from provtrack._api.details import RunDetails, follow_progress, frozen, gc_paused, read_details
from provtrack._api.diagnosis import read_health
from provtrack._api.live import status_of
from provtrack._api.query import Overview
from provtrack._api.run_labels import label_of
from provtrack._api.timing import SECTIONS, Breakdown, Timing
from provtrack._api.trials import Trial, command_of
from provtrack._cli import as_json
from provtrack._cli.pages.live import print_progress
from provtrack._cli.pages.run import print_run
from provtrack._cli.parsing import label
from provtrack._cli.screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "an id, the start of one, a name, or 'latest' (default: the latest, or its sweep)"
    parser.add_argument("run", metavar="RUN", type=label, nargs="?", help=meaning)
    parser.add_argument("--follow", action="store_true", help="watch it until it ends")


def run(args: argparse.Namespace) -> int:
    if args.follow and args.json:
        raise BadValueError("--follow draws for people, and has no --json. Leave one of them out.")
    store = open_store(args.store)
    view = store.run("latest" if args.run is None else args.run)
    if args.run is None and not args.follow:
        view = command_of(view)
    if args.follow:
        print_progress(follow_progress(view))
    with gc_paused():
        snapshot = frozen(view)
        details = read_details(snapshot)
        health = read_health(snapshot, details.summary.series)
    if args.json:
        live = status_of(view)
        as_listed = {
            "errors": health.errors,
            "label": label_of(store, details.summary),
            "progress": asdict(live) if live else None,
        }
        as_json.print_object(_as_json(details) | as_listed | health._asdict())
    else:
        print_run(Screen(), details, health)
    return 0


def _as_json(details: RunDetails) -> dict[str, Any]:
    summary, latest = details.summary, details.latest_attempt
    return {
        **as_json.run_fields(summary),
        "path": details.path,
        "command": latest.command if latest else None,
        "git": latest.git if latest else None,
        "trial": _trial_as_json(details.trial) if details.trial else None,
        "fork": asdict(details.fork) if details.fork else None,
        "trials": [_row_as_json(details.trials, i) for i in range(len(details.trials.runs))],
        "failures": details.failures,
        "lost_values": summary.lost_values,
        "gaps": summary.gaps,
        "notices": summary.notices,
        "damage": summary.damage,
        "param_changes": details.param_changes,
        "arrays": details.arrays,
        "texts": details.texts,
        "images": details.images,
        "samples": details.samples,
        "phases": _breakdown_as_json(details.breakdown) if details.breakdown else None,
        "artifacts": details.artifacts,
        "aliases": {alias.name: as_json.save(alias.save) for alias in details.aliases},
        "former_names": summary.former_names,
        "models": summary.models,
        "system": details.system,
        "energy": summary.energy,
        "attempt_details": [
            dict(attempt) | {"params": as_json.decoded(attempt.params)}
            for attempt in summary.attempts
        ],
    }


def _trial_as_json(trial: Trial) -> dict[str, Any]:
    fields = trial.model_dump(include={"source", "number", "overrides", "pruned_at"})
    return fields | {"values": as_json.decoded(trial.values)}


def _row_as_json(trials: Overview, index: int) -> dict[str, Any]:
    """Give a trial with the params that tell it from the others."""
    run, params = trials.runs[index], trials.params[index]
    return {
        **{field: getattr(run, field) for field in ("id", "name", "status", "tags", "duration_s")},
        "params": {name: params[name] for name in trials.varying_params if name in params},
    }


def _breakdown_as_json(breakdown: Breakdown) -> dict[str, Any]:
    def figures(timing: Timing) -> dict[str, Any]:
        return {"count": timing.count, **asdict(timing.host), "device": timing.device}

    sections: dict[str, list[dict[str, Any]]] = {section: [] for section in SECTIONS}
    for phase in breakdown.phases:
        row = phase.label._asdict() | {"part": phase.part}
        if phase.share is not None:
            row["share"] = phase.share
        sections[phase.section].append(row | figures(phase.timing))
    return {
        "steps": breakdown.steps,
        "steps_per_s": breakdown.steps_per_s,
        "samples_per_s": breakdown.samples_per_s,
        "step": figures(breakdown.step) if breakdown.step else None,
        **sections,
        "estimated": breakdown.estimated,
    }
