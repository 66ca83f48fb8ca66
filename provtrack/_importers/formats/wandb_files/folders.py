"""Finds W&B's run folders, and tells which of them belong to one run."""

import contextlib
import itertools
import os
import re
import weakref
from dataclasses import dataclass
from pathlib import Path

from provtrack._errors import BadValueError
from provtrack._format.paths import stable_hex
from provtrack._importers.formats.wandb_files import records
from provtrack._importers.search import Search
from provtrack._importers.sniffing import is_lfs_pointer
from provtrack._importers.source import entries

CONFIG, SUMMARY, METADATA = "config.yaml", "wandb-summary.json", "wandb-metadata.json"
OUTPUT, REQUIREMENTS = "output.log", "requirements.txt"
_FOLDER_NAME = re.compile(r"(?:offline-)?run-(?P<stamp>[0-9]{8}_[0-9]{6})-(?P<id>.+)")
_FIRST_RECORDS = 5  # The record that names the run is among these.


@dataclass(frozen=True)
class Attempt:
    """What one `wandb.init` left: a folder, a log, or both."""

    path: Path  # This is the folder, or else the log.
    log: Path | None
    files: Path | None
    run_id: str | None
    project: str | None
    stamp: str  # This is the local time in the folder's name, if it has one.
    started_us: int | None
    # A folder has both keys. So it is matched to its log alone, and to itself without the log.
    identity_keys: frozenset[str]

    def is_of_same_run(self, other: "Attempt") -> bool:
        if self.project and other.project:
            return self.project == other.project
        return self.path.parent == other.path.parent

    def file_sizes(self) -> dict[str, int | None]:
        """Return the size of each file in `files/` by its relative name, or None for a link."""
        if self.files is None:
            return {}
        paths = (Path(top, name) for top, _, names in os.walk(self.files) for name in names)
        return {
            path.relative_to(self.files).as_posix(): path.stat().st_size
            if not path.is_symlink()
            else None
            for path in sorted(paths)
        }


# The runs that each search has found so far, by W&B's id. Each run is a list of its attempts.
_found: weakref.WeakKeyDictionary[Search, dict[str, list[list[Attempt]]]] = (
    weakref.WeakKeyDictionary()
)


def attempts_at(path: Path, *, is_named: bool) -> list[Attempt] | None:
    """Return what a run folder or a log holds, or None if the path is neither.

    A path that the user named stands for its whole run, with the other folders beside its own.
    """
    is_log = records.is_log(path)
    if is_named and (is_log or path.name == "files") and _is_run_folder(path.parent):
        path = path.parent
    elif is_log:
        return [_attempt(path, path)]
    elif not _is_run_folder(path):
        return None
    folder = path.resolve() if path.is_symlink() else path
    attempts = _attempts_in(folder)
    if is_named:
        for other in entries(folder.parent):
            name = _FOLDER_NAME.fullmatch(other.name)
            if name and name["id"] == attempts[0].run_id and _is_run_folder(other):
                attempts += filter(attempts[0].is_of_same_run, _attempts_in(other))
    elif folder.name == "latest-run" and attempts[0].run_id is None:
        # Copying can turn the link into a second folder, which has no log to be recognised by.
        return [] if any(map(_FOLDER_NAME.fullmatch, os.listdir(folder.parent))) else attempts
    return attempts


def join_run(attempt: Attempt, search: Search) -> list[Attempt] | None:
    """Add an attempt to its run, and return the run if it is new. Later finds may add to it."""
    runs = _found.setdefault(search, {}).setdefault(attempt.run_id or str(attempt.path), [])
    for run in runs:
        copies = [other for other in run if other.identity_keys & attempt.identity_keys]
        if copies or any(map(attempt.is_of_same_run, run)):
            run[:] = [other for other in run if other not in copies]
            run.append(max([*copies, attempt], key=_completeness))
            # A resumed run's start is set back by its runtime so far, so the stamp is preferred.
            has_stamps = all(other.stamp for other in run)
            run.sort(key=lambda other: (other.stamp if has_stamps else "", other.started_us or 0))
            return None
    runs.append([attempt])
    return runs[-1]


def _completeness(attempt: Attempt) -> tuple[int, bool, bool]:
    size = attempt.log.stat().st_size if attempt.log else 0
    return size, attempt.files is not None, bool(attempt.stamp)


def _is_run_folder(path: Path) -> bool:
    if not path.is_dir():
        return False
    files = path / "files"
    if _FOLDER_NAME.fullmatch(path.name):
        return files.is_dir() or any(map(records.is_log, entries(path)))
    if not files.is_dir():
        return False
    return (files / SUMMARY).exists() or (files / METADATA).exists() or any(path.glob("*.wandb"))


def _attempts_in(folder: Path) -> list[Attempt]:
    logs = [path for path in entries(folder) if records.is_log(path) and not is_lfs_pointer(path)]
    return [_attempt(folder, log) for log in logs] or [_attempt(folder, None)]


def _attempt(path: Path, log: Path | None) -> Attempt:
    first = []
    with contextlib.suppress(BadValueError):  # It is reported when the log is read.
        first = list(itertools.islice(records.Log(log), _FIRST_RECORDS)) if log else []
    run = next((message for kind, message in first if kind == "run"), None)
    name = _FOLDER_NAME.fullmatch(path.name) if path != log else None
    run_id = run.id if run else name and name["id"]
    started_us = records.time_us(run.start) if run else None
    stamp = name["stamp"] if name else ""
    keys = {f"{run_id} {time}" for time in (stamp, started_us) if time}
    if not keys:
        keys = {stable_hex(16, [message.SerializeToString() for _, message in first] or str(path))}
    files = path / "files" if (path / "files").is_dir() else None
    project = run.project if run else None
    return Attempt(path, log, files, run_id, project, stamp, started_us, frozenset(keys))
