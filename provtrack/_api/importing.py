"""Importing other trackers' logs."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from provtrack._api.formatting import abbreviated_list, count
from provtrack._api.progress import current_listener
from provtrack._errors import BadValueError, NotFoundError, warn
from provtrack._format.paths import StorePaths
from provtrack._importers import FORMATS
from provtrack._importers.publish import ImportedRun, Importer
from provtrack._importers.search import Search
from provtrack._probes.tree import existing_path

__all__ = ["ImportResult", "ImportedRun"]

_MAX_LISTED = 20


@dataclass(frozen=True)
class ImportResult:
    """What `Store.import_logs` did. `str()` gives a count of each outcome.

    Attributes:
        runs: An entry for each run that was found, and for each source that could not be read.
        passed_over: The path of everything that might have been a log and gave no run, with why.
    """

    runs: list[ImportedRun]
    passed_over: dict[str, str] = field(default_factory=dict)

    @property
    def failed(self) -> list[ImportedRun]:
        """The sources that could not be read, each with its `error`."""
        return [run for run in self.runs if run.outcome == "failed"]

    @property
    def ok(self) -> bool:
        """Whether every source could be read."""
        return not self.failed

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        counts = Counter(run.outcome for run in self.runs)
        outcomes = ", ".join(f"{n:,} {outcome}" for outcome, n in sorted(counts.items()))
        return f"{count(len(self.runs), 'run')}: {outcomes}"

    def __repr__(self) -> str:
        return f"<ImportResult {self}>"


def format_titles() -> str:
    """List the formats that can be imported, as `A, B or C`."""
    *others, last = (format.title for format in FORMATS)
    return f"{', '.join(others)} or {last}"


def import_into(store: str | None, paths: Sequence[str]) -> ImportResult:
    """Import as `Store.import_logs` does, into a store that is created only if logs are found."""
    return import_logs(StorePaths.locate(store), paths)


def import_logs(store: StorePaths, paths: Sequence[str | os.PathLike[str]]) -> ImportResult:
    StorePaths.locate(str(store)).check_format()  # `locate` refuses a store in S3.
    if not paths:
        raise BadValueError("No path was given. Name a log, or a folder to search for logs.")
    listener = current_listener()
    runs: list[ImportedRun] = []
    with contextlib.ExitStack() as stack:
        search = Search(FORMATS, store, stack)
        matches = [match for path in paths for match in search.find(_existing(path))]
        reasons = search.reasons()
        if matches:
            importer = Importer(store, [format.name for format in FORMATS], listener.add_bytes)
            for format_name, source in listener.through(matches):
                runs += importer.import_source(format_name, source)
            reasons |= dict.fromkeys(importer.empty_sources, "Passed over, as it holds no values.")
    hints = _grouped(reasons.items(), _MAX_LISTED)
    if not runs:
        if search.other_files:
            more = search.n_other_files - len(search.other_files)
            names = ", ".join(map(str, search.other_files)) + (f" and {more:,} more" * bool(more))
            hints.append(f"{names}: Passed over, being in none of those formats.")
        raise NotFoundError(
            f"Found no {format_titles()} logs in {abbreviated_list(map(os.fsdecode, paths))}. "
            f"{' '.join(hints) or 'Check the path.'}"
        )
    warnings = _grouped((_place(run), message) for run in runs for message in run.warnings)
    for message in hints + warnings + _copies(runs):
        warn(message)
    return ImportResult(runs, {str(path): reason for path, reason in reasons.items()})


def _existing(given: str | os.PathLike[str]) -> Path:
    try:
        return existing_path(given)
    except FileNotFoundError:
        raise NotFoundError(
            f"There is no file or directory {os.fspath(given)!r} (at {os.path.abspath(given)}). "
            "Check the path."
        ) from None


def _copies(runs: Sequence[ImportedRun]) -> list[str]:
    """Name the sources that gave no run of their own, because an equal one came before them."""
    sources = {run.id: run.source for run in runs if run.outcome == "added"}
    return [
        f"{run.source} holds the same log as {sources[run.id]}, so both are run {run.id}."
        for run in runs
        if run.outcome == "unchanged" and sources.get(run.id, run.source) != run.source
    ]


def _place(run: ImportedRun) -> str:
    """Return the source's path, with the run's name unless the path already shows it."""
    path = Path(run.source)
    return str(path) if run.name in (*path.parts, path.stem) else f"{path} (run {run.name})"


def _grouped(messages: Iterable[tuple[object, str]], most: int = 3) -> list[str]:
    """Give each message once, after its places. The rarest come last, where they are seen."""
    places = defaultdict(list)
    for place, message in messages:
        places[message].append(str(place))
    by_count = sorted(places, key=lambda message: -len(places[message]))
    return [f"{abbreviated_list(places[message], most)}: {message}" for message in by_count]
