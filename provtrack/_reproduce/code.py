"""Rebuilds the run's code: its commit, its uncommitted changes, and the files it imported."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from provtrack._errors import warn
from provtrack._probes.program.sources import is_small_file
from provtrack._probes.redaction import REDACTED, Redactor
from provtrack._reproduce.original import OriginalRun, Problems, source_digests
from provtrack._reproduce.repository import apply_diff
from provtrack._reproduce.scratch import Scratch
from provtrack._verify.files import Hasher

_REDACTED_BYTES = REDACTED.encode()


class CodePlan:
    """Finds the code's bytes. `build` then writes them into a scratch directory."""

    def __init__(self, original: OriginalRun, hasher: Hasher, problems: Problems) -> None:
        self._original, self._hasher, self._problems = original, hasher, problems
        self.files: dict[str, bytes] = {}
        self.edited_since: list[str] = []
        digests = source_digests(original.record.attempts)
        for path, sha256 in digests.items():
            data = self._find_source(path, sha256)
            if data is not None:
                self.files[path] = data
                if next(_read_small_files([path]), data) != data:
                    self.edited_since.append(original.display_path(path))
        self.diff = self._find_diff()
        for attempt in original.record.attempts[1:]:
            other = [p for p, sha256 in source_digests([attempt]).items() if digests[p] != sha256]
            if other:
                problems.caveats.append(
                    f"Attempt {attempt.number} ran another {original.display_path(other[0])}. The "
                    "code of the first attempt is used."
                )

    def uncommitted_files(self) -> list[str]:
        diff = os.fsdecode(self.diff.read_bytes()) if self.diff else ""
        return re.findall(r'(?m)^diff --git "?a/(.*?)"? "?b/', diff)

    def build(self, scratch: Scratch) -> None:
        repository, root = self._original.repository, self._original.git_root
        if repository is not None and root is not None:
            folder = scratch.folder(root)
            repository.check_out(folder)
            if self.diff is not None and not apply_diff(folder, self.diff):
                warn("Some uncommitted changes do not fit the commit, and are left out.")
            scratch.redirect_links(root)
        for path, data in self.files.items():
            place = scratch.make_room(path)
            place.write_bytes(data)
            if data.startswith(b"#!"):
                place.chmod(0o755)

    def _find_source(self, path: str, sha256: str) -> bytes | None:
        stored = self._hasher.intact_object(self._original.store, sha256)
        data = stored.read_bytes() if stored else None
        if data is not None and _REDACTED_BYTES not in data:
            return data
        # A copy that redacts to the same bytes is the same file, with its secrets.
        for copy in (
            *_read_small_files(self._original.candidate_paths(path)),
            self._original.committed(path),
        ):
            if copy is not None and hashlib.sha256(Redactor().source(copy)).hexdigest() == sha256:
                return copy
        name = self._original.display_path(path)
        if data is None:
            self._problems.obstacles.append(
                f"The store's copy of {name} is damaged or missing, and there is no other. Restore "
                "the store's objects/ folder."
            )
        else:
            self._problems.caveats.append(
                f"A secret was taken out of {name}, and no copy of that version is left. It runs "
                f"with {REDACTED} in its place."
            )
        return data

    def _find_diff(self) -> Path | None:
        git, caveats = self._original.git, self._problems.caveats
        only = "only the source files and inputs on record are rebuilt"
        if git is None or git.commit is None:
            caveats.append(f"No commit is on record, so {only}. Add others with --with PATH.")
        elif self._original.repository is None:
            clone = f"a clone of {git.remote}" if git.remote else "a clone"
            caveats.append(
                f"Commit {git.commit[:12]} is neither in {git.root} nor here, so {only}. For the "
                f"rest, run this in {clone} that has it."
            )
        elif git.dirty:
            diff = self._hasher.intact_object(self._original.store, git.diff) if git.diff else None
            if diff is None:
                reason = "are damaged or missing in the store" if git.diff else "were too large"
                caveats.append(f"The uncommitted changes {reason}, so of those {only}.")
            elif _REDACTED_BYTES in diff.read_bytes():
                caveats.append("A secret was taken out of the uncommitted changes.")
            return diff
        return None


def _read_small_files(paths: list[str]) -> Iterator[bytes]:
    readable = (Path(path) for path in paths if os.access(path, os.R_OK))
    return (path.read_bytes() for path in readable if is_small_file(path))
