"""Finds the sources under a path."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from provtrack._errors import BadValueError, ProvtrackError
from provtrack._format.paths import StorePaths
from provtrack._importers import (
    csv_log,
    jsonl_log,
    mlflow_files,
    mlflow_run,
    mlflow_sqlite,
    prov4ml,
    tensorboard,
)
from provtrack._importers.publish import workspace
from provtrack._importers.source import LogSource, NewDraft, entries, refused, survey_files
from provtrack._importers.text_files import NotTextError

FORMATS = tuple(each.FORMAT for each in (tensorboard, mlflow_run, prov4ml, csv_log, jsonl_log))
_DATABASES = (".db", ".sqlite", ".sqlite3")
_MLFLOW_ARTIFACTS = re.compile(r"(m-)?[0-9a-f]{32}/artifacts")
_EMBEDDINGS = ("[0-9]*/*/tensors.tsv", "[0-9]*/*/metadata.tsv")  # TensorBoard's
_UNSUPPORTED = {
    "*.wandb": "W&B's own format is not supported. Import the run's history as CSV instead.",
    "trainer_state.json": "The format of trainer_state.json is not supported. Import what "
    "`jq -c '.log_history[]' trainer_state.json > log.jsonl` writes instead.",
}


class Finder:
    """`stack` holds open what the sources need, until they have been read."""

    def __init__(self, store: StorePaths, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._scratch = lambda: stack.enter_context(workspace(store))
        self._seen: set[Path] = set()
        self._claimed: set[Path] = set()  # folders whose event files belong to a run above them
        self.passed_over: list[Path] = []  # tables with no steps, which are more likely data
        self.unsupported: list[tuple[Path, str]] = []  # logs in other forms, each with a remedy

    def find(self, path: Path) -> list[LogSource]:
        return list(self._in_folder(path)) if path.is_dir() else self._named_file(path)

    def _is_unsupported(self, path: Path) -> bool:
        found = [(path, remedy) for name, remedy in _UNSUPPORTED.items() if path.match(name)]
        self.unsupported += found
        return bool(found)

    def _named_file(self, path: Path) -> list[LogSource]:
        if self._is_unsupported(path):
            return []
        if tensorboard.is_event_file(path) and (found := tensorboard.find(path.parent)):
            return [found[0]]
        if prov4ml.is_document(path) and (source := prov4ml.find(path.parent)):
            return [source]
        if mlflow_sqlite.is_database(path):
            return mlflow_sqlite.find(path, self._stack, self._scratch)
        suffix = path.suffix.lower()
        for module in (csv_log, jsonl_log):
            if suffix in module.SUFFIXES:
                return [_table(module.FORMAT, module.read, path)]
        try:
            for module in (jsonl_log, csv_log):
                if module.is_log(path):
                    return [_table(module.FORMAT, module.read, path)]
        except NotTextError as error:
            self.unsupported.append((path, str(error)))
        except BadValueError:
            pass  # text, but no table
        return []

    def _in_folder(self, folder: Path) -> Iterator[LogSource]:
        if (real := folder.resolve()) in self._seen:
            return
        self._seen.add(real)
        try:
            if mlflow_files.is_run(folder):
                yield from mlflow_files.find(folder)
                return
            if source := prov4ml.find(folder):
                yield source
                return
            if folder not in self._claimed and (found := tensorboard.find(folder)):
                yield found[0]
                self._claimed.update(found[1])
            children = [path for path in entries(folder) if not path.name.startswith(".")]
        except OSError as error:
            yield refused("folder", folder, error)
            return
        if (store := StorePaths(folder)).marker in children:  # old logs may lie beside its own
            own = store.runs, store.objects, store.trash, store.jobs, store.cache
            children = [path for path in children if path not in own]
        for path in children:
            try:
                if not path.is_dir():
                    yield from self._met_file(path)
                elif not _MLFLOW_ARTIFACTS.fullmatch(f"{folder.name}/{path.name}"):
                    yield from self._in_folder(path)
            except (ProvtrackError, OSError) as error:
                yield refused("file", path, error)

    def _met_file(self, path: Path) -> list[LogSource]:
        suffix = path.suffix.lower()
        if not path.is_file() or self._is_unsupported(path):
            return []
        if suffix in _DATABASES and mlflow_sqlite.is_database(path):
            return mlflow_sqlite.find(path, self._stack, self._scratch)
        for module in (csv_log, jsonl_log):
            if suffix in module.SUFFIXES:
                with contextlib.suppress(BadValueError):
                    if module.is_log(path):
                        return [_table(module.FORMAT, module.read, path)]
                if not any(map(path.match, _EMBEDDINGS)):
                    self.passed_over.append(path)
        return []


def _table(format: str, read: Callable[[Path, NewDraft], None], path: Path) -> LogSource:
    survey = functools.partial(survey_files, [path, path.with_name("hparams.yaml")])
    return LogSource(format, path, survey, functools.partial(read, path))
