"""Describes the run that is to be made again: where it ran, and what it read and wrote."""

import heapq
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.paths import is_within
from provtrack._autolog.libraries.datasets import CACHE
from provtrack._errors import RunStateError
from provtrack._format.derived import GapSummary
from provtrack._format.events import Code, RecordPart, Start, Trial
from provtrack._format.text import unescape
from provtrack._probes.program.sources import is_small_file
from provtrack._reproduce.repository import Repository
from provtrack._reproduce.trials import TrialFinder, enclosing_runs, runs_alone, trial_of
from provtrack._storage.artifacts import ArtifactPart
from provtrack._storage.gaps import SOURCE_FILES, read_gaps
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import joined, local_path, parts_of


@dataclass
class Problems:
    """What planning has found. Nothing is run while there is an obstacle."""

    obstacles: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


class OriginalRun:
    """A recorded run that has a command. Its paths are absolute, and as the run had them.

    Attributes:
        record: The run that is to be made again.
        command: The run that has the command. Only for a trial is it another one.
        trials: The trials that lead from `command` to `record`, outermost first.
        compared: `record` and the trials within it.
        runs: All the runs whose work the command will do again.
    """

    def __init__(self, record: RunRecord) -> None:
        self.record, self.store = record, record.paths.store
        enclosing, finder = enclosing_runs(record), TrialFinder(self.store)
        self.command = enclosing[0]
        self.trials = list(filter(None, map(trial_of, enclosing)))
        attempts = _launching_attempts(self.command, record)
        start = attempts[0].start if attempts else None
        cwd = local_path(start.cwd) if start else None
        if start is None or not start.command or cwd is None:
            raise RunStateError(
                f"Run {record.paths.id} has no command on record, or no folder for it, so it "
                "cannot be made again. That is so for an imported run; else see `provtrack verify`."
            )
        self.first, self.start, self.cwd = attempts[0], start, cwd
        self.compared = finder.tree(record)
        runs = [*enclosing, *self.compared.values()]
        for outer, trial in zip(enclosing, self.trials, strict=False):
            for key, sibling in finder.children(outer).items():
                if not runs_alone(trial) or key.sweep < trial.sweep:  # Earlier studies run whole.
                    runs += finder.tree(sibling).values()
        self.runs = list({run.paths.id: run for run in runs}.values())
        # Only under `provtrack run` is every file that was read or written on record.
        self.is_tracked = bool(self.first.supervisors)
        self.was_stopped = record.status != "finished"
        # Merging keeps each run's own order, and goes by the clock only between runs.
        self.parts = list(heapq.merge(*map(parts_of, self.runs), key=lambda part: part.event.time))
        written = (part.event.path for part in self.parts if part.event.role == "output")
        self.outputs = set(filter(None, map(local_path, written)))
        # The trial's own attempts come first, since its version of a source file is the one to use.
        self.attempts = [
            *record.attempts,
            *(attempt for run in self.runs if run is not record for attempt in run.attempts),
        ]
        self.git = next((code.git for code in self.first.of(Code) if code.git), None)
        self.git_root = local_path(self.git.root) if self.git else None
        roots = (local_path(code.root) for run in self.runs for code in run.of(Code))
        self.roots = sorted({cwd, *filter(None, roots)} - {"/"})  # These are the project's folders.
        # An attempt after an unfinished one only took up its work, which now runs to its end.
        pairs = itertools.pairwise(attempts)
        continued = [new for old, new in pairs if old.status == "finished" and new.start]
        self.replayed = [self.first, *continued]
        self.was_resumed = len(self.replayed) < len(record.attempts)

    @cached_property
    def repository(self) -> Repository | None:
        """The repository where it was, or else here: any clone that has the commit will do."""
        if self.git is None or self.git_root is None:
            return None
        return Repository.holding(self.git.commit, [self.git_root, os.getcwd()])

    def in_project(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)

    def was_written(self, path: str) -> bool:
        return not self.outputs.isdisjoint(ancestors(path))

    def inputs(self) -> Iterator[ArtifactPart]:
        """Yield the inputs that came from outside the run, each as it was first read."""
        seen: set[str] = set()
        for part in self.parts:
            path = local_path(part.event.path)
            if part.event.kind == CACHE or part.event.metadata.get(SOURCE_FILES):
                continue  # The script makes these again, from other inputs.
            if part.event.role == "input" and (path is None or seen.isdisjoint(ancestors(path))):
                key = path or part.event.path or part.event.name
                if key not in seen:
                    yield part
                seen.add(key)
            elif path is not None:
                seen.add(path)

    def needs(self, path: str) -> bool:
        """Return whether the compared runs read the path, and not only the runs around them."""
        return not self._own_inputs.isdisjoint(ancestors(path))

    @cached_property
    def _own_inputs(self) -> set[str | None]:
        parts = (part for run in self.compared.values() for part in parts_of(run))
        return {local_path(part.event.path) for part in parts if part.event.role == "input"}

    def candidate_paths(self, path: str) -> list[str]:
        """List where a file may be now: where it was, or in a project that has been moved."""
        places = [path, joined(os.getcwd(), os.path.relpath(path, self.cwd))]
        if self.repository and self.git_root:
            places.append(joined(self.repository.top, os.path.relpath(path, self.git_root)))
        return list(dict.fromkeys(places))

    def committed(self, path: str) -> bytes | None:
        if self.repository is None or self.git_root is None or not is_within(path, self.git_root):
            return None
        return self.repository.read(os.path.relpath(path, self.git_root))

    def other_versions(self, path: str) -> list[bytes]:
        """Return a small file as it is now, and as it was committed."""
        versions = [*read_small_files(self.candidate_paths(path)), self.committed(path)]
        return [data for data in versions if data is not None]

    def display_path(self, path: str) -> str:
        return os.path.relpath(path, self.cwd) if self.in_project(path) else path


def read_small_files(paths: list[str]) -> Iterator[bytes]:
    readable = (Path(path) for path in paths if os.access(path, os.R_OK))
    return (path.read_bytes() for path in readable if is_small_file(path))


def _launching_attempts(command: RunRecord, record: RunRecord) -> list[Attempt]:
    """Return the command's attempts, or for a trial the one in which that began."""
    if record is command:
        return command.attempts
    began = min([start.time for start in record.of(Start)] or [t.time for t in record.of(Trial)])
    earlier = [a for a in command.attempts if any(start.time <= began for start in a.of(Start))]
    return earlier[-1:] or command.attempts[:1]


def gaps_in(runs: Iterable[RunRecord], *parts: RecordPart) -> list[GapSummary]:
    """List the runs' gaps that affect any of these parts. One that they share is listed once."""
    gaps: dict[tuple[str, str], GapSummary] = {}
    for gap in (gap for run in runs for gap in read_gaps(run)):
        if not set(parts).isdisjoint(gap.affects):
            gaps.setdefault((gap.kind, gap.message), gap)
    return list(gaps.values())


def source_digests(attempts: list[Attempt]) -> dict[str, str]:
    """Return each source file's digest by its path. If the file changed, the first one counts."""
    digests: dict[str, str] = {}
    for code in (code for attempt in attempts for code in attempt.of(Code)):
        root = local_path(code.root)
        if root is not None:
            for name, sha256 in code.files.items():
                digests.setdefault(joined(root, unescape(name)), sha256)
    return digests
