"""The run's code: its commit, then its uncommitted changes, then the files that it imported."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from provtrack._errors import warn
from provtrack._probes.program.sources import is_small_file
from provtrack._probes.redaction import REDACTED, Redactor
from provtrack._reproduce.original import Original, Remarks, sources_of
from provtrack._reproduce.repository import apply_diff
from provtrack._reproduce.scratch import Scratch
from provtrack._verify.files import Hasher

_MARK = REDACTED.encode()


class CodePlan:
    def __init__(self, original: Original, hasher: Hasher, remarks: Remarks) -> None:
        self._original, self._hasher, self._remarks = original, hasher, remarks
        self.files: dict[str, bytes] = {}
        self.edited: list[str] = []  # since the run
        digests = sources_of(original.record.attempts)
        for path, sha256 in digests.items():
            if (data := self._source(path, sha256)) is not None:
                self.files[path] = data
                if next(_on_disk([path]), data) != data:
                    self.edited.append(original.shown(path))
        self.diff = self._diff()
        for attempt in original.record.attempts[1:]:
            if other := [p for p, sha256 in sources_of([attempt]).items() if digests[p] != sha256]:
                remarks.caveats.append(
                    f"Attempt {attempt.number} ran another {original.shown(other[0])}. The code of "
                    "the first attempt is used."
                )

    def build(self, scratch: Scratch) -> None:
        repository, root = self._original.repository, self._original.git_root
        if repository is not None and root is not None:
            repository.check_out(folder := scratch.folder(root))
            if self.diff is not None and not apply_diff(folder, self.diff):
                warn("Some uncommitted changes do not fit the commit, and are left out.")
            scratch.turn_links_inward(root)
        for path, data in self.files.items():
            (place := scratch.vacancy(path)).write_bytes(data)
            if data.startswith(b"#!"):
                place.chmod(0o755)

    def _source(self, path: str, sha256: str) -> bytes | None:
        stored = self._hasher.intact_object(self._original.store, sha256)
        data, name = stored.read_bytes() if stored else None, self._original.shown(path)
        if data is not None and _MARK not in data:
            return data
        # A copy that redacts to the same bytes is the same file, with its secrets.
        for copy in (*_on_disk(self._original.places_of(path)), self._original.committed(path)):
            if copy is not None and hashlib.sha256(Redactor().source(copy)).hexdigest() == sha256:
                return copy
        if data is None:
            self._remarks.obstacles.append(
                f"The store's copy of {name} is damaged or missing, and there is no other. Restore "
                "the store's objects/ folder."
            )
        else:
            self._remarks.caveats.append(
                f"A secret was taken out of {name}, and no copy of that version is left. It runs "
                f"with {REDACTED} in its place."
            )
        return data

    def _diff(self) -> Path | None:
        git, caveats = self._original.git, self._remarks.caveats
        only = "only the source files and inputs on record are rebuilt"
        if git is None or git.commit is None:
            caveats.append(f"No commit is on record, so {only}. Add others with --with PATH.")
        elif self._original.repository is None:
            caveats.append(
                f"Commit {git.commit[:12]} is neither in {git.root} nor here, so {only}. For the "
                f"rest, run this in a clone{f' of {git.remote}' * bool(git.remote)} that has it."
            )
        elif git.dirty:
            diff = self._hasher.intact_object(self._original.store, git.diff) if git.diff else None
            if diff is None:
                lack = "are damaged or missing in the store" if git.diff else "were too large"
                caveats.append(f"The uncommitted changes {lack}, so of those {only}.")
            elif _MARK in diff.read_bytes():
                caveats.append("A secret was taken out of the uncommitted changes.")
            return diff
        return None


def _on_disk(paths: list[str]) -> Iterator[bytes]:
    readable = (Path(path) for path in paths if os.access(path, os.R_OK))
    return (path.read_bytes() for path in readable if is_small_file(path))
