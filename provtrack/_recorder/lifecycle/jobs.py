"""Remembers which runs a launcher job started, so that a restart or requeue finds them again.

Each is an empty file, `jobs/<job>/<start number>.<launch>.<signature>.<run id>`. The signature is a
digest of the run's name, params and command, which tells the trials of one job apart.
"""

from pathlib import Path
from typing import NamedTuple

from provtrack._errors import short_repr, warn
from provtrack._format.paths import StorePaths, names_in, stable_hex
from provtrack._storage.run import RunRecord


class _Note(NamedTuple):
    start: int
    is_earlier: bool
    launch: str
    signature: str
    run_id: str
    path: Path

    def looks_like(self, other: "_Note") -> bool:
        """Whether it is another run of the same start, with nothing to tell the two apart."""
        return (
            self.run_id != other.run_id
            and self.signature == other.signature
            and (self.path.parent, self.start) == (other.path.parent, other.start)
        )


class JobRuns:
    def __init__(
        self, store: StorePaths, jobs: dict[str, int], experiment: str, signature: str
    ) -> None:
        self._store = store
        self._signature = signature
        self._starts = {store.jobs / stable_hex(16, job, experiment): n for job, n in jobs.items()}

    def run_for(self, launch: str, *, may_resume: bool) -> str | None:
        """The run that a peer has chosen, else the unfinished one that an earlier start left."""
        notes = self._notes() if any(self._starts.values()) else []
        for note in notes:
            if note.launch == launch:
                return note.run_id
        earlier = [note for note in notes if note.is_earlier and may_resume]
        # A job with a single run resumes it even though its arguments have changed.
        if len({note.run_id for note in earlier}) > 1:
            earlier = [note for note in earlier if note.signature == self._signature]
        earlier.sort(key=lambda note: note.path.stat().st_mtime_ns, reverse=True)
        unclear = set()
        for note in earlier:
            folder = note.path.parent
            if any(
                n.run_id == note.run_id and not n.is_earlier and n.path.parent == folder
                for n in notes
            ):
                continue  # another trial of this start has taken it
            record = RunRecord(self._store.run(note.run_id))
            if record.attempts and record.status != "finished":
                if not any(note.looks_like(other) for other in earlier):
                    return note.run_id
                unclear.add(note.run_id)
        # A peer may have chosen, and even finished, while the runs above were being read.
        for note in self._notes() if notes else []:
            if note.launch == launch:
                return note.run_id
        if unclear:
            warn(
                f"This job left {short_repr(sorted(unclear))} unfinished, among runs with equal names, "
                "params and commands. A new run is started, since it may be another trial. Give "
                "each trial its own name= or params= in start_run, or a run_id."
            )
        return None

    def note(self, launch: str, run_id: str) -> None:
        for folder, number in self._starts.items():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.{launch}.{self._signature}.{run_id}").touch()

    def _notes(self) -> list[_Note]:
        notes = []
        for folder, present in self._starts.items():
            for name in names_in(folder):
                match name.split("."):
                    case [number, launch, signature, run_id] if number.isdecimal():
                        start, path = int(number), folder / name
                        notes.append(_Note(start, start < present, launch, signature, run_id, path))
        return notes
