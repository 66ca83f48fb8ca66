"""The run that is to be made again: where it lay, and what it read and wrote."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from provtrack._autolog.files.folding import ancestors
from provtrack._autolog.files.places import is_within
from provtrack._errors import RunStateError
from provtrack._format.events import Code, Git
from provtrack._format.text import unescape
from provtrack._reproduce.repository import Repository
from provtrack._storage.artifacts import ArtifactPart
from provtrack._storage.run import Attempt, RunRecord
from provtrack._verify.files import joined, local_path, parts_of


@dataclass
class Remarks:
    obstacles: list[str] = field(default_factory=list)  # nothing is run while there is one
    caveats: list[str] = field(default_factory=list)


class Original:
    def __init__(self, record: RunRecord) -> None:
        self.record, self.store = record, record.paths.store
        start = record.attempts[0].start if record.attempts else None
        if start is None or not start.command or (cwd := local_path(start.cwd)) is None:
            raise RunStateError(
                f"Run {record.paths.id} has no command on record, so it cannot be made again. An "
                "imported run never has one; for any other, see `provtrack verify`."
            )
        self.first, self.start, self.cwd = record.attempts[0], start, cwd
        self.is_tracked = bool(self.first.supervisors)  # and so with every file on record
        self.parts = list(parts_of(record))
        self.outputs = {
            path
            for part in self.parts
            if part.event.role == "output" and (path := local_path(part.event.path))
        }

    @cached_property
    def replayed(self) -> list[Attempt]:
        """An attempt after an unfinished one only took up its work, and that now runs through."""
        pairs = itertools.pairwise(self.record.attempts)
        return [self.first, *(new for old, new in pairs if old.status == "finished" and new.start)]

    @cached_property
    def git(self) -> Git | None:
        return next((code.git for code in self.first.of(Code) if code.git), None)

    @cached_property
    def git_root(self) -> str | None:
        return local_path(self.git.root) if self.git else None

    @cached_property
    def repository(self) -> Repository | None:
        """Where it was, else here: any clone that has the commit will do."""
        if self.git is None or self.git_root is None:
            return None
        return Repository.holding(self.git.commit, [self.git_root, os.getcwd()])

    @cached_property
    def roots(self) -> list[str]:
        """The project's folders."""
        roots = (local_path(code.root) for code in self.record.of(Code))
        return sorted({self.cwd, *filter(None, roots)} - {"/"})

    def in_project(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)

    def was_written(self, path: str) -> bool:
        return not self.outputs.isdisjoint(ancestors(path))

    def inputs(self) -> Iterator[ArtifactPart]:
        """Those from outside the run, each as it was first read."""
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

    def places_of(self, path: str) -> list[str]:
        """Where the file may be now: where it was, or in a project that has been moved."""
        places = [path, joined(os.getcwd(), os.path.relpath(path, self.cwd))]
        if self.repository and self.git_root:
            places.append(joined(self.repository.top, os.path.relpath(path, self.git_root)))
        return list(dict.fromkeys(places))

    def committed(self, path: str) -> bytes | None:
        if self.repository is None or self.git_root is None or not is_within(path, self.git_root):
            return None
        return self.repository.read(os.path.relpath(path, self.git_root))

    def shown(self, path: str) -> str:
        return os.path.relpath(path, self.cwd) if self.in_project(path) else path


def sources_of(attempts: list[Attempt]) -> dict[str, str]:
    """Digests by absolute path. Of a file that changed between captures, the first."""
    found: dict[str, str] = {}
    for code in (code for attempt in attempts for code in attempt.of(Code)):
        if (root := local_path(code.root)) is not None:
            for name, sha256 in code.files.items():
                found.setdefault(joined(root, unescape(name)), sha256)
    return found
