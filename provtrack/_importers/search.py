"""The two kinds of log format, and the search for their sources under a path."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn

from provtrack._errors import BadValueError, ProvtrackError
from provtrack._format.decoding import NotTextError
from provtrack._format.paths import StorePaths
from provtrack._importers.draft import ImportBatch
from provtrack._importers.publish import workspace
from provtrack._importers.source import HPARAMS_FILE, LogSource, entries, snapshot_files

_MLFLOW_ARTIFACTS = re.compile(r"(m-)?[0-9a-f]{32}/artifacts")
_TENSORBOARD_EMBEDDINGS = ("[0-9]*/*/tensors.tsv", "[0-9]*/*/metadata.tsv")
_UNSUPPORTED = {
    "*.wandb": "W&B's own format is not supported. Import the run's history as CSV instead.",
    "trainer_state.json": "The format of trainer_state.json is not supported. Import what "
    "`jq -c '.log_history[]' trainer_state.json > log.jsonl` writes instead.",
}


@dataclass(frozen=True)
class Format:
    name: str  # This starts the ids of its runs, so it can never change.
    title: str  # This is for help text and messages.


@dataclass(frozen=True)
class FileFormat(Format):
    """A format whose logs are single files.

    Attributes:
        patterns: Globs for its files' names, in lower case.
        is_log: Tells whether a file is such a log. A file that the user names is read if either
            its name or this says so. In a folder, both must.
        read: Reads a file into one or more drafts from `ImportBatch.new_draft`.
    """

    patterns: tuple[str, ...]
    is_log: Callable[[Path], bool]
    read: Callable[[Path, ImportBatch], None]

    def source(self, path: Path) -> LogSource:
        files = [path, path.with_name(HPARAMS_FILE)]
        return LogSource(path, lambda: snapshot_files(files), lambda batch: self.read(path, batch))


@dataclass(frozen=True)
class FolderFormat(Format):
    """A format whose runs are spread over several files, or lie in a database.

    Attributes:
        find: Is given each file and folder, and returns its sources, or None if it is not of this
            format.
        holds_other_logs: Whether to go on searching inside a folder that `find` has accepted.
    """

    find: Callable[[Path, "Search"], list[LogSource] | None]
    holds_other_logs: bool = False


Match = tuple[str, LogSource]  # The string is the format's name.


class Search:
    """One import's walk through the paths that it was given."""

    def __init__(
        self, formats: Sequence[Format], store: StorePaths, stack: contextlib.ExitStack
    ) -> None:
        self._file_formats = [row for row in reversed(formats) if isinstance(row, FileFormat)]
        self._folder_formats = [row for row in reversed(formats) if isinstance(row, FolderFormat)]
        self._store = store
        self._visited: set[Path] = set()
        self.stack = stack  # This holds open what the sources need, until they have been read.
        self.named_path: Path | None = None  # This is the user's path that is being searched.
        self.claimed_folders: set[Path] = set()  # These are parts of a run in a folder above.
        self.passed_over: list[Path] = []  # These tables have no steps, and are more likely data.
        self.unsupported: list[tuple[Path, str]] = []  # These are in other forms, with a remedy.

    def find(self, path: Path) -> list[Match]:
        """Return the sources in a file or under a folder that the user has named."""
        self.named_path = path
        return list(self._in_folder(path)) if path.is_dir() else self._in_file(path)

    def temporary_folder(self) -> Path:
        """Make a folder inside the store that lasts until the sources have been read."""
        return self.stack.enter_context(workspace(self._store))

    def _in_folder(self, folder: Path) -> Iterator[Match]:
        if folder.resolve() in self._visited:
            return
        self._visited.add(folder.resolve())
        try:
            for format in self._folder_formats:
                sources = format.find(folder, self)
                yield from ((format.name, source) for source in sources or ())
                if sources is not None and not format.holds_other_logs:
                    return
            children = [path for path in entries(folder) if not path.name.startswith(".")]
        except OSError as error:
            yield "folder", _failing_source(folder, error)
            return
        store = StorePaths(folder)
        if store.marker in children:  # Old logs may lie beside a store's own folders.
            of_store = store.runs, store.objects, store.trash, store.jobs, store.cache
            children = [path for path in children if path not in of_store]
        for path in children:
            try:
                if path.is_file():
                    yield from self._in_file(path)
                elif path.is_dir() and not _MLFLOW_ARTIFACTS.fullmatch(
                    f"{folder.name}/{path.name}"
                ):
                    yield from self._in_folder(path)
            except (ProvtrackError, OSError) as error:
                yield "file", _failing_source(path, error)

    def _in_file(self, path: Path) -> list[Match]:
        for folder_format in self._folder_formats:
            sources = folder_format.find(path, self)
            if sources is not None:
                return [(folder_format.name, source) for source in sources]
        is_named, name = path == self.named_path, path.name.lower()
        by_name = [f for f in self._file_formats if any(fnmatchcase(name, p) for p in f.patterns)]
        for pattern, remedy in _UNSUPPORTED.items():
            if not by_name and fnmatchcase(name, pattern):
                self.unsupported.append((path, remedy))
                return []
        candidates = self._file_formats if is_named and not by_name else by_name
        for format in candidates:
            try:
                if format.is_log(path):
                    return [(format.name, format.source(path))]
            except NotTextError as error:
                if not by_name:
                    self.unsupported.append((path, str(error)))
                break
            except BadValueError:
                continue  # The file is text, but not of this format.
        if by_name and is_named:
            return [(by_name[-1].name, by_name[-1].source(path))]
        if by_name and not any(map(path.match, _TENSORBOARD_EMBEDDINGS)):
            self.passed_over.append(path)
        return []


def _failing_source(path: Path, error: Exception) -> LogSource:
    """Stand in for a path that could not even be listed, so that it fails in its turn."""

    def fail(*_: object) -> NoReturn:
        raise error

    return LogSource(path, fail, fail)
