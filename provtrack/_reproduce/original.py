"""Describes the run that is to be made again: where it ran, and what it read and wrote."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.paths import is_within
from provtrack._errors import RunStateError
from provtrack._format.events import Code
from provtrack._format.text import unescape
from provtrack._reproduce.repository import Repository
from provtrack._storage.artifacts import ArtifactPart
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import joined, local_path, parts_of


@dataclass
class Problems:
    """What planning has found. Nothing is run while there is an obstacle."""

    obstacles: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


class OriginalRun:
    """A recorded run that has a command. Its paths are absolute, and as the run had them."""

    def __init__(self, record: RunRecord) -> None:
        self.record, self.store = record, record.paths.store
        start = record.attempts[0].start if record.attempts else None
        cwd = local_path(start.cwd) if start else None
        if start is None or not start.command or cwd is None:
            raise RunStateError(
                f"Run {record.paths.id} has no command on record, so it cannot be made again. An "
                "imported run never has one; for any other, see `provtrack verify`."
            )
        self.first, self.start, self.cwd = record.attempts[0], start, cwd
        # Only under `provtrack run` is every file that was read or written on record.
        self.is_tracked = bool(self.first.supervisors)
        self.was_stopped = record.status != "finished"
        self.parts = parts_of(record)
        written = (part.event.path for part in self.parts if part.event.role == "output")
        self.outputs = set(filter(None, map(local_path, written)))
        self.git = next((code.git for code in self.first.of(Code) if code.git), None)
        self.git_root = local_path(self.git.root) if self.git else None
        roots = filter(None, (local_path(code.root) for code in record.of(Code)))
        self.roots = sorted({cwd, *roots} - {"/"})  # These are the project's folders.
        # An attempt after an unfinished one only took up its work, which now runs to its end.
        pairs = itertools.pairwise(record.attempts)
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
            if part.event.role == "input" and (path is None or seen.isdisjoint(ancestors(path))):
                key = path or part.event.path or part.event.name
                if key not in seen:
                    yield part
                seen.add(key)
            elif path is not None:
                seen.add(path)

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

    def display_path(self, path: str) -> str:
        return os.path.relpath(path, self.cwd) if self.in_project(path) else path


def source_digests(attempts: list[Attempt]) -> dict[str, str]:
    """Return each source file's digest by its path. If the file changed, the first one counts."""
    digests: dict[str, str] = {}
    for code in (code for attempt in attempts for code in attempt.of(Code)):
        root = local_path(code.root)
        if root is not None:
            for name, sha256 in code.files.items():
                digests.setdefault(joined(root, unescape(name)), sha256)
    return digests
