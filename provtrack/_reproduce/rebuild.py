"""Finds the run's code and inputs by their digests, and puts them in the scratch directory.

The code is the commit, then the uncommitted changes, then the files that the run imported.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from provtrack._autolog.files.paths import is_within
from provtrack._errors import warn
from provtrack._probes.redaction import REDACTED, Redactor
from provtrack._probes.tree import list_tree
from provtrack._reproduce.original import OriginalRun, Problems, read_small_files, source_digests
from provtrack._reproduce.redacted import RedactedTexts
from provtrack._reproduce.repository import apply_diff
from provtrack._reproduce.scratch import Scratch
from provtrack._verify.files import Hasher, files_of, joined, local_path

_REDACTED_BYTES = REDACTED.encode()
# After this many bytes have been copied, a file that the run only read is linked to.
MAX_COPIED_BYTES = 1 << 30
_MAX_UNRECORDED_FILES = 200_000
_Sources = dict[str, Path | bytes]  # For each file's path, this has what to make it from.


class CodePlan:
    """Finds the code's bytes. `build` then writes them into a scratch directory."""

    def __init__(
        self, original: OriginalRun, hasher: Hasher, texts: RedactedTexts, problems: Problems
    ) -> None:
        self._original, self._hasher, self._problems = original, hasher, problems
        self._texts = texts
        self.files: dict[str, bytes] = {}
        self.edited_since: list[str] = []
        digests = source_digests(original.attempts)
        for path, sha256 in digests.items():
            data = self._find_source(path, sha256)
            if data is not None:
                self.files[path] = data
                if next(read_small_files([path]), data) != data:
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
        restored = self._texts.restored(path, self._texts.real_digest(sha256))
        if restored is not None:
            return restored
        # A copy that redacts to the same bytes is the same file, with its secrets.
        for copy in self._original.other_versions(path):
            if hashlib.sha256(Redactor().source(copy)).hexdigest() == sha256:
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
                reason = "are damaged or missing in the store" if git.diff else "are not on record"
                caveats.append(f"The uncommitted changes {reason}, so of those {only}.")
            elif _REDACTED_BYTES in diff.read_bytes():
                caveats.append("A secret was taken out of the uncommitted changes.")
            return diff
        return None


@dataclass(frozen=True)
class PlannedInput:
    """An input of the run, and where a reproduction gets it.

    Attributes:
        name: The artifact's name.
        path: The absolute path or the URL that it had.
        sha256: Its digest, if one is on record.
        origin: `disk`, `store` or `commit`; `redacted` if only the store's text without its
            secrets is left; `unchecked` if it is taken as it is now; or else `changed`, `missing`
            or `not a file`.
        label: A short form of its path, for display.
    """

    name: str
    path: str | None
    sha256: str | None
    origin: str
    label: str


class InputPlan:
    """Finds the inputs' bytes. `build` then puts them into a scratch directory."""

    def __init__(
        self, original: OriginalRun, hasher: Hasher, texts: RedactedTexts, problems: Problems
    ) -> None:
        self._original, self._hasher, self._problems = original, hasher, problems
        self._texts = texts
        self.inputs: list[PlannedInput] = []
        self._sources: list[_Sources] = []  # These are in the order of `inputs`.
        for part in original.inputs():
            path = local_path(part.event.path)
            sha256 = part.content.sha256 if part.content else None
            files = files_of(original.store, part)
            if path is None:
                self._add(part.event.name, part.event.path, sha256, "not a file", {})
            elif files is None:
                sources = self._current_files(path)
                origin = "unchecked" if sources else self._report_lost(path, None)
                self._add(part.event.name, path, None, origin, sources)
            else:
                self._add(part.event.name, path, sha256, *self._locate_all(files))

    def add_unrecorded(self, paths: Iterable[str], known: Iterable[str]) -> None:
        """Add the files that the command or the user names, as they are now."""
        taken = set(known).union(*self._sources)
        for path in dict.fromkeys(paths):
            new = {
                file: source
                for file, source in self._current_files(path).items()
                if file not in taken and not self._original.was_written(file)
            }
            if new:
                self._add(os.path.basename(path), path, None, "unchecked", new)
                taken.update(new)

    def build(self, scratch: Scratch) -> None:
        room_bytes = MAX_COPIED_BYTES
        for item, sources in zip(self.inputs, self._sources, strict=True):
            for path, source in sources.items():
                if item.sha256 is None and os.path.exists(scratch.mirror(path)):
                    continue  # The commit has it as it was.
                if isinstance(source, bytes):
                    scratch.make_room(path).write_bytes(source)
                elif source.stat().st_size <= room_bytes or self._original.was_written(path):
                    scratch.copy(source, path)
                    room_bytes -= source.stat().st_size
                else:
                    scratch.make_room(path).symlink_to(source)

    def _add(
        self, name: str, path: str | None, sha256: str | None, origin: str, sources: _Sources
    ) -> None:
        label = self._original.display_path(path) if path and sources else path
        self.inputs.append(PlannedInput(name, path, sha256, origin, label or name))
        self._sources.append(sources)

    def _locate_all(self, digests: dict[str, str]) -> tuple[str, _Sources]:
        """Return the origin of one input, which is `disk` only if all of its files are there."""
        origin, sources = "disk", _Sources()
        for path, sha256 in digests.items():
            located = self._locate(path, sha256)
            if located is None:
                return self._report_lost(path, sha256), sources
            place, sources[path] = located
            if place != "disk" and origin != "redacted":
                origin = place
        return origin, sources

    def _locate(self, path: str, sha256: str) -> tuple[str, Path | bytes] | None:
        original = self._original
        if self._hasher.matches(path, sha256):
            return "disk", Path(path)
        stored = self._hasher.intact_object(original.store, sha256)
        if stored is not None:
            return "store", stored
        for place in original.candidate_paths(path):
            if self._hasher.matches(place, sha256):
                return "disk", Path(place)
        data = original.committed(path)
        if data is not None and hashlib.sha256(data).hexdigest() == sha256:
            return "commit", data
        data = self._texts.restored(path, sha256)
        if data is not None:
            return "store", data
        data = self._texts.kept(sha256)
        if data is None:
            return None
        self._problems.caveats.append(
            f"The store's text of {original.display_path(path)} is redacted, and no copy with its "
            f"secrets is left. It is used with {REDACTED} in their place. To put one back, set an "
            "environment variable to it and pass --secret NAME."
        )
        return "redacted", data

    def _report_lost(self, path: str, sha256: str | None) -> str:
        """Report a file whose bytes are nowhere, and return its origin."""
        origin = "changed" if os.path.exists(path) else "missing"
        how = "has changed" if origin == "changed" else "is missing"
        if self._original.was_written(path):
            how = "was written over by the run itself"
        remedy = f"Put it back: its SHA-256 was {sha256}." if sha256 else "Put it back."
        problem = f"The input {path} {how}, and the store has no copy."
        if self._original.trials and not self._original.needs(path):
            self._problems.caveats.append(f"{problem} The trial itself did not read it.")
        else:
            self._problems.obstacles.append(f"{problem} {remedy}")
        return origin

    def _current_files(self, path: str) -> _Sources:
        store = os.path.realpath(self._original.store.root)
        place = next(filter(os.path.exists, self._original.candidate_paths(path)), None)
        if place is None or is_within(os.path.realpath(place), store):
            return {}
        if not os.path.isdir(place):
            return {path: Path(place)} if os.path.isfile(place) else {}
        tree = list_tree(Path(place), store, max_files=_MAX_UNRECORDED_FILES)
        if not tree.is_complete:
            self._problems.caveats.append(
                f"{path} has no digest and over {_MAX_UNRECORDED_FILES:,} files: it is left out."
            )
            return {}
        names = (name for name in tree.files if ".git" not in name.split("/"))
        return {joined(path, name): Path(place, name) for name in names}
