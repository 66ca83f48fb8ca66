"""MLflow's stores: the `mlruns` folder, and the SQLite database."""

from pathlib import Path

from provtrack._importers.formats.mlflow import file_store, sqlite_store
from provtrack._importers.search import Search
from provtrack._importers.source import LogSource

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


def find(path: Path, search: Search) -> list[LogSource] | None:
    if path.is_dir():
        return file_store.find(path) if file_store.is_run(path) else None
    may_be_database = path == search.named_path or path.suffix.lower() in _DATABASE_SUFFIXES
    if may_be_database and sqlite_store.is_database(path):
        return sqlite_store.find(path, search)
    return None
