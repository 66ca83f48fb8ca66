"""Reads W&B's run folders and `.wandb` files, under the names that the drop-in gives to things.

Each `wandb.init` leaves a folder, with a log of records and a subfolder `files/`. The folders that
share a run's id are its attempts.
"""

import tempfile
from pathlib import Path

from provtrack._errors import BadValueError
from provtrack._importers.draft import ImportBatch
from provtrack._importers.formats.wandb_files import folders
from provtrack._importers.formats.wandb_files.attempt import AttemptReader, RunState
from provtrack._importers.formats.wandb_files.folders import Attempt
from provtrack._importers.search import Search
from provtrack._importers.source import LogSource, Snapshot, snapshot_files

_DESCRIBING_FILES = (folders.CONFIG, folders.SUMMARY, folders.METADATA, folders.OUTPUT)


def find(path: Path, search: Search) -> list[LogSource] | None:
    """Return the run of a folder or a log, unless an earlier one of that run has returned it."""
    attempts = folders.attempts_at(path, is_named=path == search.named_path)
    if attempts is None:
        return None
    runs = [folders.join_run(attempt, search) for attempt in attempts]
    return [_source(run, search) for run in runs if run]


def _source(attempts: list[Attempt], search: Search) -> LogSource:
    def scratch() -> Path:
        return Path(search.stack.enter_context(tempfile.TemporaryDirectory()))

    def read(batch: ImportBatch) -> None:
        draft = batch.new_draft()
        state = RunState(draft, scratch)
        for number, attempt in enumerate(attempts):
            AttemptReader(state, attempt, number).read()
        if not (draft.points or state.has_config or draft.artifacts):
            if state.is_damaged:
                raise BadValueError(" ".join(draft.warnings))
            batch.drafts.remove(draft)  # The import then lists it as a source with no values.

    return LogSource(attempts[0].path, lambda: _snapshot(attempts), read)


def _snapshot(attempts: list[Attempt]) -> Snapshot:
    paths = [attempt.log for attempt in attempts if attempt.log]
    # A Git LFS pointer is no log, but is reported as one of the source's files.
    paths += [path for a in attempts if not a.log for path in a.path.glob("*.wandb")]
    paths += [a.files / name for a in attempts if a.files for name in _DESCRIBING_FILES]
    facts = [(sorted(attempt.identity_keys), attempt.file_sizes()) for attempt in attempts]
    return snapshot_files(paths, facts)
