"""Finds the bytes that the run read, by their digests, and puts them in the scratch directory."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from provtrack._autolog.files.places import is_within
from provtrack._probes.tree import list_tree
from provtrack._reproduce.original import OriginalRun, Problems
from provtrack._reproduce.scratch import Scratch
from provtrack._storage.artifacts import ArtifactPart
from provtrack._verify.files import Hasher, files_of, joined, local_path

# After this many bytes have been copied, a file that the run only read is linked to.
MAX_COPIED_BYTES = 1 << 30
_MAX_UNRECORDED_FILES = 200_000


@dataclass
class Input:
    """An input, with the file or the bytes from which each of its files can be made."""

    name: str
    path: str | None
    sha256: str | None
    origin: str  # See `PlannedInput`.
    sources: dict[str, Path | bytes] = field(default_factory=dict)


class InputPlan:
    """Finds the inputs' bytes. `build` then puts them into a scratch directory."""

    def __init__(self, original: OriginalRun, hasher: Hasher, problems: Problems) -> None:
        self._original, self._hasher, self._problems = original, hasher, problems
        self.inputs = [self._find(part) for part in original.inputs()]

    def add_unrecorded(self, paths: Iterable[str], known: Iterable[str]) -> None:
        """Add the files that the command or the user names, as they are now."""
        taken = {*known, *(path for item in self.inputs for path in item.sources)}
        for path in dict.fromkeys(paths):
            new = {
                file: source
                for file, source in self._current_files(path).items()
                if file not in taken and not self._original.was_written(file)
            }
            if new:
                self.inputs.append(Input(os.path.basename(path), path, None, "unchecked", new))
                taken.update(new)

    def build(self, scratch: Scratch) -> None:
        room_bytes = MAX_COPIED_BYTES
        for item in self.inputs:
            for path, source in item.sources.items():
                if item.sha256 is None and os.path.exists(scratch.mirror(path)):
                    continue  # The commit has it as it was.
                if isinstance(source, bytes):
                    scratch.make_room(path).write_bytes(source)
                elif source.stat().st_size <= room_bytes or self._original.was_written(path):
                    scratch.copy(source, path)
                    room_bytes -= source.stat().st_size
                else:
                    scratch.make_room(path).symlink_to(source)

    def _find(self, part: ArtifactPart) -> Input:
        event, path = part.event, local_path(part.event.path)
        sha256 = part.content.sha256 if part.content else None
        if path is None:
            return Input(event.name, event.path, sha256, "not a file")
        files = files_of(self._original.store, part)
        if files is None:
            item = Input(event.name, path, None, "unchecked", self._current_files(path))
            if not item.sources:
                self._report_lost(item, path, None)
            return item
        item = Input(event.name, path, sha256, "disk")
        for file, digest in files.items():
            located = self._locate(file, digest)
            if located is None:
                self._report_lost(item, file, digest)
                break
            origin, item.sources[file] = located
            if origin != "disk":
                item.origin = origin
        return item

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
        return None

    def _report_lost(self, item: Input, path: str, sha256: str | None) -> None:
        item.origin = "changed" if os.path.exists(path) else "missing"
        how = "is missing" if item.origin == "missing" else "has changed"
        if self._original.was_written(path):
            how = "was written over by the run itself"
        remedy = f"Put it back: its SHA-256 was {sha256}." if sha256 else "Put it back."
        self._problems.obstacles.append(
            f"The input {path} {how}, and the store has no copy. {remedy}"
        )

    def _current_files(self, path: str) -> dict[str, Path | bytes]:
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
