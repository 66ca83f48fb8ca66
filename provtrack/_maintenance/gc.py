"""Frees the space of objects that no run refers to."""

import contextlib
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from provtrack._format.paths import StorePaths, names_in
from provtrack._maintenance.edit import REMOVED_PREFIX
from provtrack._storage.references import read_event_files, referenced_digests
from provtrack._storage.run import RunRecord

GRACE_S = 24 * 3600


@dataclass
class Collected:
    trashed: int = 0
    trashed_bytes: int = 0
    purged: int = 0
    purged_bytes: int = 0
    waiting_bytes: int = 0
    held_by: str | None = None  # a run whose writer may yet refer to something in the trash


def collect_garbage(store: StorePaths, *, now: bool = False, dry_run: bool = False) -> Collected:
    """Move unreferenced objects to the trash, look again, and purge what has lain there a day.

    A writer records its reference before it checks that the object is there, so either the
    second look sees the reference or the writer sees the object gone, and takes it back.
    """
    result = Collected()
    objects = list(store.objects.glob("??/[0-9a-f]*"))
    wanted = _wanted(store)
    moved = {}
    for path in objects:
        if path.name not in wanted and path == store.object(path.name):
            with contextlib.suppress(FileNotFoundError):
                size = path.stat().st_size
                if not dry_run:
                    store.trash.mkdir(exist_ok=True)
                    os.replace(path, store.trashed_object(path.name))
                moved[path.name] = size

    # Before the second look: a writer that ends in between has by then recorded its references.
    result.held_by = _run_with_a_writer(store) if now else None
    wanted = _wanted(store)
    for name in names_in(store.trash):
        path = store.trashed_object(name)
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if name in wanted:
                if not dry_run:
                    store.object(name).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(path, store.object(name))
            elif _is_old(status) or (now and result.held_by is None):
                if not dry_run:
                    path.unlink()
                result.purged += 1
                result.purged_bytes += status.st_size
            else:
                result.waiting_bytes += status.st_size
    sizes = [size for name, size in moved.items() if name not in wanted]
    result.trashed, result.trashed_bytes = len(sizes), sum(sizes)
    if not dry_run:
        _sweep(store, wanted)
    return result


def damaged_runs(store: StorePaths) -> list[str]:
    """Runs that have lost events, and with them perhaps the only reference to an object."""
    records = (RunRecord(store.run(run_id)) for run_id in sorted(names_in(store.runs)))
    return [
        record.paths.id
        for record in records
        if any(w.damage or (w.id.role != "e" and not w.start) for w in record.writers.values())
    ]


def _wanted(store: StorePaths) -> set[str]:
    digests: set[str] = set()
    for run_id in names_in(store.runs):
        digests |= referenced_digests(store, read_event_files(store.run(run_id)).values())
    return digests


def _run_with_a_writer(store: StorePaths) -> str | None:
    for run_id in names_in(store.runs):
        record = RunRecord(store.run(run_id))
        for writer in (writer for attempt in record.attempts for writer in attempt.writers):
            if writer.is_running or (
                writer.end and store.run(run_id).heartbeat(writer.id).exists()
            ):
                return run_id
    return None


def _is_old(status: os.stat_result) -> bool:
    return time.time() - status.st_ctime > GRACE_S  # a rename sets ctime


def _sweep(store: StorePaths, wanted: set[str]) -> None:
    """Delete what interrupted work left behind, and what only removed runs needed."""
    runs = set(names_in(store.runs))
    own = store.runs, store.objects, store.jobs, store.cache  # the user's may lie beside these
    temporary = (
        path for top in own for depth in range(3) for path in top.glob("*/" * depth + ".*.tmp")
    )
    notes = (path for path in store.jobs.glob("*/*") if path.suffix[1:] not in runs)
    for path in (*temporary, *notes):
        with contextlib.suppress(FileNotFoundError):
            if _is_old(path.stat()):
                _delete(path)
    for path in store.runs.glob(f"{REMOVED_PREFIX}*"):
        _delete(path)
    for name in names_in(store.cache / "directories"):
        if name not in wanted and _is_old((path := store.cache / "directories" / name).stat()):
            _delete(path)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
