"""Finds and reads a run's folder from a description of its files, in `formats/layouts.py`."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft, ImportBatch
from provtrack._importers.formats import tensorboard
from provtrack._importers.search import FolderFormat, Search
from provtrack._importers.sniffing import LFS_POINTER, head_text, is_lfs_pointer
from provtrack._importers.source import LogSource, Snapshot, snapshot_files

_MAX_DEPTH = 6


class RunFolder(NamedTuple):
    """What a reader is given beside its files."""

    path: Path
    draft: Draft
    batch: ImportBatch  # This is for a folder that turns out to hold further runs.
    boards: list[LogSource]  # These are the TensorBoard logs that the tool wrote too.


Reader = Callable[[list[Path], RunFolder], None]


@dataclass(frozen=True)
class Layout:
    """The files that a tool leaves in the folder of one run. Globs are relative to that folder.

    Attributes:
        name: As `Format.name`.
        title: As `Format.title`.
        signs: The ways to recognise the folder, of which one is enough. Each maps globs to a
            regular expression that the start of one such file must hold.
        readers: The reader of each group of globs. They are called in order, if they have files.
        usual_name: A folder of this name needs no sign, if it has files for a reader.
        parts: A glob for the folders in a run that pass for runs themselves, as checkpoints do.
        boards: Globs for the folders in which the tool repeats its values for TensorBoard. An
            empty one is the run's own folder.
        outputs: The kind of artifact that the files of each glob are.
        ignored: Globs for files that might pass for logs of their own.
    """

    name: str
    title: str
    signs: tuple[Mapping[str, str], ...]
    readers: Mapping[tuple[str, ...], Reader]
    usual_name: str | None = None
    parts: str | None = None
    boards: tuple[str, ...] = ()
    outputs: Mapping[str, str] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()

    def as_format(self) -> FolderFormat:
        return FolderFormat(self.name, self.title, self._find, True, self._is_run)

    @functools.cached_property
    def _globs(self) -> list[str]:
        return [glob for globs in self.readers for glob in globs]

    def _is_run(self, folder: Path) -> bool:
        if folder.name == self.usual_name and _files(folder, self._globs):
            return True
        return any(all(_holds(folder, *item) for item in sign.items()) for sign in self.signs)

    def _folder_of(self, path: Path, is_named: bool) -> Path | None:
        """Return the folder if it is a run's. A file that the user names stands for its run."""
        if path.is_dir():
            return path if self._is_run(path) else None
        runs = filter(self._is_run, path.parents[:_MAX_DEPTH] if is_named else ())
        return next((folder for folder in runs if path in _files(folder, self._globs)), None)

    def _find(self, path: Path, search: Search) -> list[LogSource] | None:
        found = self._folder_of(path, path == search.named_path)
        if found is None:
            return None
        files = _files(found, self._globs)
        if path != search.named_path and search.claimed_files.issuperset(files):
            return None
        folder = found.parent if self.parts and found.match(self.parts) else found
        outputs = {f: kind for glob, kind in self.outputs.items() for f in _files(folder, [glob])}
        search.claimed_files.update(files, outputs, _files(folder, self.ignored))
        places = [p for g in self.boards for p in (sorted(found.glob(g)) if g else [found])]
        boards = [board for place in places for board in tensorboard.find(place, search) or ()]

        def read(batch: ImportBatch) -> None:
            run = RunFolder(folder, batch.new_draft(), batch, boards)
            run.draft.modified_us = max(file.stat().st_mtime_ns for file in files) // 1000
            self._read(run, set(files))
            for file, kind in outputs.items():
                if is_lfs_pointer(file):
                    run.draft.warn(f"{file.name} is left out. {LFS_POINTER}")
                else:
                    run.draft.add_output(file, file.relative_to(folder).as_posix(), kind)

        return [LogSource(folder, lambda: _snapshot(folder, files, boards, outputs), read)]

    def _read(self, run: RunFolder, wanted: set[Path]) -> None:
        """Call the readers. A damaged file costs only its own part, unless no value is left."""
        errors = []
        for globs, reader in self.readers.items():
            files = [f for f in _files(run.path, globs) if f in wanted and not is_lfs_pointer(f)]
            points = run.draft.points
            try:
                if files:
                    reader(files, run)
            except BadValueError as error:
                if run.draft.points > points:
                    raise
                errors.append(error)
        if errors and not run.draft.points:
            raise errors[0]
        if not run.draft.points:
            run.draft.warn("It holds no logged values.")
        for failure in errors:
            run.draft.warn(f"A file is left out: {failure}")


def _files(folder: Path, globs: Iterable[str]) -> list[Path]:
    found = (sorted(folder.glob(glob)) if "*" in glob else [folder / glob] for glob in globs)
    return [path for paths in found for path in paths if path.is_file()]


def _holds(folder: Path, glob: str, pattern: str) -> bool:
    return any(re.search(pattern, head_text(f), re.IGNORECASE) for f in _files(folder, [glob]))


def _snapshot(
    folder: Path, files: list[Path], boards: list[LogSource], outputs: Iterable[Path]
) -> Snapshot:
    names = [file.relative_to(folder).as_posix() for file in files]
    others = [board.snapshot() for board in boards]
    sizes = [file.stat().st_size for file in outputs]
    own = snapshot_files(files, names, sizes, [other.fingerprint for other in others])
    inputs = [
        artifact.model_copy(update={"name": f"imported/{name}"})
        for artifact, name in zip(own.inputs, names, strict=True)
    ]
    return Snapshot(inputs + [each for other in others for each in other.inputs], own.fingerprint)
