"""Knows which runs may have missed a file, by its path, without reading them."""

import bisect
from collections.abc import Iterable, Mapping

from provtrack._format.derived import GapSummary
from provtrack._format.paths import WriterId
from provtrack._storage.gaps import read_gaps
from provtrack._storage.run import RunRecord

ANY_FILE = ""
Places = list[list[str]]  # pairs of `inputs` or `outputs`, and a path or `ANY_FILE`

_SIGNS_OF_GAPS = (b'"type":"gap"', b'"type":"notice"', b'"content":null', b'"may_be_apart":true')
# With these gaps every file is on record, though perhaps at the wrong step or attempt.
_ABOUT_ORDER = ("unknown_step", "unknown_order", "unknown_attempt")


class GapPlaces:
    def __init__(self, by_run: Mapping[str, Places]) -> None:
        self.run_ids = by_run.keys()
        self._runs: dict[tuple[str, str], list[str]] = {}
        for run_id in sorted(by_run):
            for part, path in by_run[run_id]:
                self._runs.setdefault((part, path), []).append(run_id)
        self._sorted = sorted(self._runs)

    def runs(self, part: str, paths: Iterable[str]) -> list[str]:
        """List the runs with a gap at, above or inside each of these paths."""
        places: list[tuple[str, str]] = []
        for path in paths if self._runs else ():
            places.append((part, path))
            if path != ANY_FILE:
                places += [(part, path[:at] or "/") for at, char in enumerate(path) if char == "/"]
                # "0" is the character after "/".
                first, last = (bisect.bisect_left(self._sorted, (part, path + c)) for c in "/0")
                places += self._sorted[first:last]
        return [run_id for place in places for run_id in self._runs.get(place, ())]


def may_have_gaps(event_files: Mapping[str, bytes]) -> bool:
    """Tell, without parsing an event, whether `places_of` could find anything in a run."""
    roles = {name: writer.role for name in event_files if (writer := WriterId.of(name))}
    is_supervised = "s" in roles.values()
    for name, role in roles.items():
        data = event_files[name]
        is_unended = role in "rs" and b'"type":"end"' not in data
        may_lack_ranks = is_supervised and role == "r" and b'"world_size":1,' not in data
        if is_unended or may_lack_ranks or any(sign in data for sign in _SIGNS_OF_GAPS):
            return True
    return False


def places_of(record: RunRecord) -> Places:
    # Under `provtrack run`, the files that a data set reads are seen however it is described.
    is_supervised = all(attempt.supervisors for attempt in record.attempts)
    places = set()
    for gap in filter(hides_files, read_gaps(record)):
        is_described = gap.kind == "described_only" and gap.path is None
        if "inputs" in gap.affects and not (is_supervised and is_described):
            places.add(("inputs", gap.path or ANY_FILE))
        if "outputs" in gap.affects:  # an output whose bytes are not known may have been renamed
            places |= {("outputs", gap.path or ANY_FILE), ("outputs", ANY_FILE)}
    return [list(place) for place in sorted(places)]


def hides_files(gap: GapSummary) -> bool:
    return gap.kind not in _ABOUT_ORDER


def overlap(a: str, b: str) -> bool:
    """Tell whether two paths are the same, or one lies inside the other."""
    a, b = a.rstrip("/") + "/", b.rstrip("/") + "/"
    return a.startswith(b) or b.startswith(a)
