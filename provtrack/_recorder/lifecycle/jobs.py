"""Remembers which runs a launcher job started, so that a restart or requeue finds them again.

Each is an empty file, `jobs/<job>/<start number>.<launch>.<signature>.<run id>`. The signature is a
digest of the run's name, params and command, which tells the trials of one job apart.
"""

from pathlib import Path
from typing import NamedTuple

from provtrack._errors import short_repr, warn
from provtrack._format.paths import StorePaths, names_in, stable_hex
from provtrack._storage.run import RunRecord


class _Marker(NamedTuple):
    """One of those files. `is_earlier` says that an earlier start of the job left it."""

    start: int
    is_earlier: bool
    launch: str
    signature: str
    run_id: str
    path: Path

    def looks_like(self, other: "_Marker") -> bool:
        """Return whether `other` is another run of this start, with nothing to tell them apart."""
        return (
            self.run_id != other.run_id
            and self.signature == other.signature
            and (self.path.parent, self.start) == (other.path.parent, other.start)
        )


class JobRuns:
    """The runs of one experiment in the jobs that this process belongs to."""

    def __init__(
        self, store: StorePaths, jobs: dict[str, int], experiment: str, signature: str
    ) -> None:
        self._store = store
        self._signature = signature
        self._starts = {store.jobs / stable_hex(16, job, experiment): n for job, n in jobs.items()}

    def run_for(self, launch: str, *, may_resume: bool) -> str | None:
        """Return the run that a peer has chosen, else an unfinished one of an earlier start."""
        markers = self._markers() if any(self._starts.values()) else []
        if not markers:
            return None
        for marker in markers:
            if marker.launch == launch:
                return marker.run_id
        earlier = [marker for marker in markers if marker.is_earlier and may_resume]
        # A job with a single run resumes it even though its arguments have changed.
        if len({marker.run_id for marker in earlier}) > 1:
            earlier = [marker for marker in earlier if marker.signature == self._signature]
        earlier.sort(key=lambda marker: marker.path.stat().st_mtime_ns, reverse=True)
        taken = {(marker.path.parent, marker.run_id) for marker in markers if not marker.is_earlier}
        unclear = set()
        for marker in earlier:
            if (marker.path.parent, marker.run_id) in taken:
                continue  # another trial of this start has taken it
            record = RunRecord(self._store.run(marker.run_id))
            if record.attempts and record.status != "finished":
                if not any(marker.looks_like(other) for other in earlier):
                    return marker.run_id
                unclear.add(marker.run_id)
        # A peer may have chosen, and even finished, while the runs above were being read.
        for marker in self._markers():
            if marker.launch == launch:
                return marker.run_id
        if unclear:
            warn(
                f"This job left {short_repr(sorted(unclear))} unfinished, among runs with equal "
                "names, params and commands. A new run is started, since it may be another trial. "
                "Give each trial its own name= or params= in start_run, or a run_id."
            )
        return None

    def remember(self, launch: str, run_id: str) -> None:
        for folder, number in self._starts.items():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.{launch}.{self._signature}.{run_id}").touch()

    def _markers(self) -> list[_Marker]:
        markers = []
        for folder, current_start in self._starts.items():
            for name in names_in(folder):
                match name.split("."):
                    case [number, launch, signature, run_id] if number.isdecimal():
                        start, path = int(number), folder / name
                        markers.append(
                            _Marker(start, start < current_start, launch, signature, run_id, path)
                        )
        return markers
