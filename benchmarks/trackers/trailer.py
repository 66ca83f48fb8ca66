"""trailer-sdk on local SQLite, with its hardware monitor off. A call only joins a queue."""

import contextlib
import sqlite3
from pathlib import Path

import trailer

from benchmarks.workload import Series


class Tracker:
    stored_as = "float64"

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._database = folder / "trailer.db"
        self._run = trailer.Tracker("bench", db_path=str(self._database), auto_collect=False)
        self.log = self._run.log

    def log_one(self, name: str, value: float, step: int) -> None:
        self._run.log({name: value}, step)

    def finish(self) -> None:
        self._run.finish()

    def read(self, name: str) -> Series:
        """Its own reader is a client of its web server, so this asks the database."""
        query = "SELECT step, value FROM metrics WHERE run_id = ? AND key = ? ORDER BY step"
        with contextlib.closing(sqlite3.connect(self._database)) as connection:
            rows = connection.execute(query, (self._run.run_id, name)).fetchall()
        return [step for step, _ in rows], [value for _, value in rows]
