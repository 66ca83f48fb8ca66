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
from provtrack._importers.sniffing import LFS_POINTER, is_data, is_lfs_pointer, mentions
from provtrack._importers.source import HPARAMS_FILE, LogSource, entries, snapshot_files
from provtrack._importers.table import Row

_MLFLOW_ARTIFACTS = re.compile(r"(m-)?[0-9a-f]{32}/artifacts")
_TENSORBOARD_EMBEDDINGS = ("[0-9]*/*/tensors.tsv", "[0-9]*/*/metadata.tsv")
_UNSUPPORTED = {
    "*.[ct]sv.gz": "It is compressed. Unpack it with gunzip.",
    "*.jsonl.gz": "It is compressed. Unpack it with gunzip.",
}
_NO_STEPS = "Passed over, having no step column. Name it to import it."
_DATA = "Passed over, as its rows look like data and not a log. Name it to import it."
_PACKAGES = "Passed over, as it holds installed packages. Name it to search it."
_UNKNOWN = "Passed over, as it is in no known format. Convert it to CSV if it is a log."
_STEP_WORDS = (b"step", b"epoch", b"iter")
_LIKELY_LOGS = (".log", ".out", ".txt", ".json")
# Prose and code may quote a table. They are read only if the user names them.
_NEVER_LOGS = (".md", ".rst", ".tex", ".html", ".ipynb", ".py", ".js", ".sh", ".yaml", ".yml")


@dataclass(frozen=True)
class Format:
    name: str  # This starts the ids of its runs, so it can never change.
    title: str  # This is for help text and messages.


@dataclass(frozen=True)
class FileFormat(Format):
    """A format whose logs are single files.

    Attributes:
        patterns: Globs for its files' usual names, in lower case. Such a file is read if the user
            names it, and is listed if a search passes over it.
        is_log: Tells whether a file is such a log, whatever its name. Of files with other names,
            a search asks only about text that has a word such as `step` near its start.
        read: Reads a file into one or more drafts from `ImportBatch.new_draft`.
        sample: Returns a file's first rows, by which a search tells a data set from a log.
    """

    patterns: tuple[str, ...]
    is_log: Callable[[Path], bool]
    read: Callable[[Path, ImportBatch], None]
    sample: Callable[[Path], list[Row]] | None = None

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
        is_run: Tells whether a folder is one of its runs. No other format may then take that
            folder as a part of its parent, as TensorBoard would one that is named `train`.
    """

    find: Callable[[Path, "Search"], list[LogSource] | None]
    holds_other_logs: bool = False
    is_run: Callable[[Path], bool] | None = None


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
        self.claimed_files: set[Path] = set()  # So are these.
        self.passed_over: list[Path] = []  # These tables have no steps, and are more likely data.
        self.unsupported: list[tuple[Path, str]] = []  # These are not read either, with the reason.
        self.other_files: list[Path] = []  # These are the first few that are nothing like a log.
        self.n_other_files = 0

    def find(self, path: Path) -> list[Match]:
        """Return the sources in a file or under a folder that the user has named."""
        self.named_path = path
        return list(self._in_folder(path)) if path.is_dir() else self._in_file(path)

    def reasons(self) -> dict[Path, str]:
        """Return what might have been a log and was not read, each with the reason."""
        return dict.fromkeys(self.passed_over, _NO_STEPS) | dict(self.unsupported)

    def temporary_folder(self) -> Path:
        """Make a folder inside the store that lasts until the sources have been read."""
        return self.stack.enter_context(workspace(self._store))

    def _in_folder(self, folder: Path) -> Iterator[Match]:
        if folder.resolve() in self._visited:
            return
        self._visited.add(folder.resolve())
        try:
            for format in self._folder_formats:
                sources = self._find_in(folder, format)
                yield from ((format.name, source) for source in sources or ())
                if sources is not None and not format.holds_other_logs:
                    return
            children = [path for path in entries(folder) if not path.name.startswith(".")]
        except OSError as error:
            yield "folder", _failing_source(folder, error)
            return
        holds_packages = folder.name == "node_modules" or folder / "pyvenv.cfg" in children
        if holds_packages and folder != self.named_path:
            self.unsupported.append((folder, _PACKAGES))
            return
        store = StorePaths(folder)
        if store.marker in children:  # Old logs may lie beside a store's own folders.
            of_store = store.runs, store.objects, store.trash, store.jobs, store.cache
            children = [path for path in children if path not in of_store]
        for path in children:
            try:
                if path in self.claimed_files:
                    continue
                if path.is_file():
                    yield from self._in_file(path)
                elif path.is_dir() and not _MLFLOW_ARTIFACTS.fullmatch(
                    f"{folder.name}/{path.name}"
                ):
                    yield from self._in_folder(path)
            except (ProvtrackError, OSError) as error:
                yield "file", _failing_source(path, error)

    def _find_in(self, folder: Path, format: FolderFormat) -> list[LogSource] | None:
        """Ask a format about a folder, unless it would make a run of other formats' runs."""
        before = set(self.claimed_folders)
        sources = format.find(folder, self)
        parts = self.claimed_folders - before if sources else set()
        tests = [row.is_run for row in self._folder_formats if row.is_run and not format.is_run]
        if folder not in parts and any(is_run(part) for part in parts for is_run in tests):
            self.claimed_folders -= parts
            return None
        return sources

    def _in_file(self, path: Path) -> list[Match]:
        if is_lfs_pointer(path):
            self.unsupported.append((path, LFS_POINTER))
            return []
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
        candidates = list(by_name)
        if is_named or (not name.endswith(_NEVER_LOGS) and mentions(path, *_STEP_WORDS)):
            candidates += [format for format in self._file_formats if format not in by_name]
        for format in candidates:
            try:
                if not format.is_log(path):
                    continue
            except NotTextError as error:
                if is_named and not by_name:
                    self.unsupported.append((path, str(error)))
                    return []
                break
            except BadValueError:
                continue  # The file is text, but not of this format.
            if is_named or not _holds_data(path, format, format in by_name):
                return [(format.name, format.source(path))]
            self.unsupported.append((path, _DATA))
            return []
        if by_name and is_named:
            return [(by_name[-1].name, by_name[-1].source(path))]
        self._pass_over(path, bool(by_name))
        return []

    def _pass_over(self, path: Path, is_table: bool) -> None:
        if is_table and not any(map(path.match, _TENSORBOARD_EMBEDDINGS)):
            self.passed_over.append(path)
        elif path.suffix.lower() in _LIKELY_LOGS and mentions(path, b"loss", b"reward"):
            self.unsupported.append((path, _UNKNOWN))
        else:
            self.other_files = [*self.other_files, path][:3]
            self.n_other_files += 1


def _holds_data(path: Path, format: FileFormat, has_usual_name: bool) -> bool:
    try:
        return format.sample is not None and is_data(format.sample(path))
    except BadValueError:
        return not has_usual_name  # A log with a fault is read, so that the fault is reported.


def _failing_source(path: Path, error: Exception) -> LogSource:
    """Stand in for a path that could not even be listed, so that it fails in its turn."""

    def fail(*_: object) -> NoReturn:
        raise error

    return LogSource(path, fail, fail)
