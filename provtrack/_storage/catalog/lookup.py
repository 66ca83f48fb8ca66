"""Reads runs' summaries, lists the runs of a store, and finds one by its id or name."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable

from provtrack._errors import NotFoundError, short_repr, warn
from provtrack._format.derived import RunSummary
from provtrack._format.events import Process
from provtrack._format.paths import FORMAT, RUN_ID, RunPaths, StorePaths, names_in
from provtrack._format.text import escape
from provtrack._storage import aliases
from provtrack._storage.catalog.indexes import RunIndex
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.stamps import Clock, stamp_events, stamp_points
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.run import RunRecord, fingerprint


@gc_paused()
def cached_summary(paths: RunPaths, sources: str | None = None) -> RunSummary | None:
    """Read run.json. Return None unless it is intact and matches the run's present records.

    `sources` is the run's `fingerprint`, if the caller has just taken it.
    """
    paths.refresh()
    try:
        summary = RunSummary.model_validate_json(paths.summary.read_bytes())
    except (OSError, ValueError):
        return None
    is_current = summary.format == FORMAT and summary.id == paths.id
    return (
        summary if is_current and summary.fingerprint == (sources or fingerprint(paths)) else None
    )


def is_final(summary: RunSummary) -> bool:
    """Tell whether the status rests on end records alone, and so cannot change as time passes."""
    ranks = (rank for attempt in summary.attempts[-1:] for rank in attempt.ranks)
    return summary.status != "running" and all(rank.duration_s is not None for rank in ranks)


class AmbiguousRunError(NotFoundError):
    """A reference fits several runs."""


def read_summary(paths: RunPaths) -> RunSummary:
    """Sum up a run without reading a point: from run.json if that is current, else from events."""
    return _summary_and_record(paths)[0]


def _summary_and_record(paths: RunPaths) -> tuple[RunSummary, RunRecord | None]:
    cached = cached_summary(paths)
    if cached is not None and is_final(cached):
        return cached, None
    record = RunRecord(paths)
    series = None if cached is None else cached.series
    return record.summary().model_copy(update={"series": series}), record


def read_listing(paths: RunPaths, clock: Clock | None = None) -> Listing:
    paths.refresh()
    root = str(paths.root)
    events = stamp_events(root, clock)
    points = None if clock is None else stamp_points(root, clock)
    run, record = _summary_and_record(paths)
    if record is None:
        return Listing.of(run, [], events, points)
    if not all(writer.was_read for writer in record.writers.values()):
        events = None
    sees_heartbeats = points is not None and f"{root}/heartbeats" in points.paths
    return Listing.of(run, _silent_processes(record, sees_heartbeats), events, points)


def _silent_processes(record: RunRecord, sees_heartbeats: bool) -> list[Process] | None:
    """List the processes that left no end, or return None if any reader may think one alive."""
    unended = [w for attempt in record.attempts for w in attempt.processes if w.end is None]
    if any(w.is_running or w.was_seen_lately or not sees_heartbeats for w in unended):
        return None
    return [writer.start.process for writer in unended if writer.start]


_INDEX = RunIndex("runs", 6, read_listing, Listing.to_cells, Listing.if_current)


def listings(store: StorePaths, report: Callable[[str], None] = warn) -> list[Listing]:
    """List the store's runs, newest first."""
    runs = [run for run in _INDEX.rows(store, report).values() if run.attempts]
    return sorted(runs, key=lambda run: (run.last_start_s, run.id), reverse=True)


def children_of(paths: RunPaths) -> list[Listing]:
    """List the runs whose parent this one is, newest first, without reading this one."""
    rows = _INDEX.rows(paths.store, lambda _: None, without=paths.id).values()
    runs = [run for run in rows if run.attempts and run.parent == paths.id]
    return sorted(runs, key=lambda run: (run.last_start_s, run.id), reverse=True)


def existing_run_ids(store: StorePaths, wanted: Iterable[str] | None) -> list[str]:
    """List the ids of all runs, or of those wanted, for which a bucket need not list the others."""
    if wanted is None:
        return store.run_ids()
    run_ids = sorted(filter(RUN_ID.fullmatch, set(wanted)))
    for run_id in run_ids:
        store.run(run_id).refresh()
    present = set(names_in(store.runs))
    return [run_id for run_id in run_ids if run_id in present]


def find_run(store: StorePaths, ref: str) -> RunPaths:
    """Find a run by id, `"latest"`, name, unique id prefix or `@alias`, in that order."""
    if RUN_ID.fullmatch(ref) and store.run(ref).writers():
        return store.run(ref)
    runs = listings(store)
    if ref == "latest":
        matches = runs[:1]
    else:
        name = escape(ref)
        matches = [run for run in runs if ref == run.id or run.name == name]
        matches = matches or [run for run in runs if ref and run.id.startswith(ref)]
    if len(matches) == 1:
        return store.run(matches[0].id)
    if matches:
        listed = ", ".join(f"{run.id} ({run.name}, {run.status})" for run in matches[:10])
        if len(matches) > 10:
            listed += ", ..."
        raise AmbiguousRunError(
            f"{short_repr(ref)} fits {len(matches)} runs in {store}: {listed}. "
            "Use one of their ids."
        )
    if ref.startswith("@"):
        return store.run(aliases.resolve(store, ref).run_id)
    raise NotFoundError(f"No run matches {short_repr(ref)} in {store}. {_hint(ref, runs)}")


def _hint(ref: str, runs: list[Listing]) -> str:
    if not runs:
        return "It has no runs yet: record one with `provtrack.start_run()` or `provtrack demo`."
    counts = Counter(run.name for run in runs) + Counter(run.id for run in runs)
    remedy = "List them with `provtrack runs`."
    closest = difflib.get_close_matches(ref[:200], counts, n=1)
    if not closest:
        return remedy
    how_many = f" ({counts[closest[0]]} runs)" if counts[closest[0]] > 1 else ""
    return f"Closest: {closest[0]!r}{how_many}. {remedy}"
