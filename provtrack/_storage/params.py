"""The params that were in force at each save of a run."""

import bisect
import itertools
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from provtrack._format.events import Artifact, Params
from provtrack._format.paths import WriterId
from provtrack._storage.artifacts import ArtifactEntry
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.writers import WriterLog

ParamValues = dict[str, Any]  # as events hold them


def params_at_saves(record: RunRecord, saves: Sequence[ArtifactEntry]) -> list[ParamValues]:
    """Return the params of each save. Saves with no change between them share one dict.

    These are the params that the saving process had logged by then. For any other names,
    they are those of the processes beside it, and then those of earlier attempts.
    """
    attempts: list[_AttemptParams] = []
    earlier: ParamValues = {}
    for attempt in record.attempts:
        attempts.append(_AttemptParams(attempt, earlier))
        earlier = earlier | attempt.params
    return [attempts[save.attempt - 1].at(save.parts[0].writer, save.event) for save in saves]


def differences(params: ParamValues, last: ParamValues) -> tuple[ParamValues, list[str]]:
    """Return the params that have another value in `last`, and the names that only it has."""
    changed = {
        name: value
        for name, value in params.items()
        # By their text, since 1, 1.0 and True are equal.
        if name not in last or (value is not last[name] and repr(value) != repr(last[name]))
    }
    return changed, [name for name in last if name not in params]


def is_path(value: object) -> bool:
    """Tell whether a param is an absolute path, which seldom says much about a run."""
    return isinstance(value, str) and value.startswith("/")


class _History:
    """One writer's params events."""

    def __init__(self, writer: WriterLog) -> None:
        self.writer, self.events = writer, writer.of(Params)
        self.names = frozenset(name for event in self.events for name in event.values)
        self._seqs = [event.seq for event in self.events]
        self._times = list(itertools.accumulate((event.time for event in self.events), max))
        # What it logged up to its first save or its first change of a value, it began with.
        saves = (event.seq for event in writer.of(Artifact) if event.role == "output")
        self._n_initial = min(self.count_before(next(saves, math.inf)), self._count_unchanged())
        self._count, self._values = 0, dict[str, Any]()

    def count_before(self, seq: float) -> int:
        return bisect.bisect_left(self._seqs, seq)

    def count_at(self, time: datetime) -> int:
        """Count the events that another process's save comes after. Only clocks can tell."""
        return max(bisect.bisect_right(self._times, time), self._n_initial)

    def values_after(self, count: int) -> ParamValues:
        """Return the params after `count` events. It goes on from the last call, where it can."""
        if count < self._count:
            self._count, self._values = 0, {}
        for event in self.events[self._count : count]:
            self._values = self._values | event.values
        self._count = count
        return self._values

    def _count_unchanged(self) -> int:
        values: ParamValues = {}
        for count, event in enumerate(self.events):
            if any(values.setdefault(name, value) != value for name, value in event.values.items()):
                return count
        return len(self.events)


class _AttemptParams:
    def __init__(self, attempt: Attempt, earlier: ParamValues) -> None:
        self._earlier = earlier
        self._histories = {writer.id: _History(writer) for writer in attempt.writers}
        # Thousands of ranks log the same names, and the lowest of them speaks for all.
        self._by_names: dict[frozenset[str], list[_History]] = {}
        for history in self._histories.values():
            self._by_names.setdefault(history.names, []).append(history)
        self._known: dict[object, ParamValues] = {}

    def at(self, writer: WriterId, save: Artifact) -> ParamValues:
        own = self._histories[writer]
        n_own = own.count_before(save.seq)
        others = [(other, other.count_at(save.time)) for other in self._beside(own)]
        key = (own, n_own, *others)
        if key not in self._known:
            beside: ParamValues = {}
            for other, count in others:
                for name, value in other.values_after(count).items():
                    beside.setdefault(name, value)
            self._known[key] = self._earlier | beside | own.values_after(n_own)
        return self._known[key]

    def _beside(self, own: _History) -> list[_History]:
        """List the writers that add names to this one's. The lowest rank comes first."""
        chosen: list[_History] = []
        for names, histories in self._by_names.items():
            if not names <= own.names:
                related = (h for h in histories if not _are_separate_programs(h.writer, own.writer))
                chosen += itertools.islice(related, 1)
        return chosen


def _are_separate_programs(a: WriterLog, b: WriterLog) -> bool:
    """Tell whether a tracked shell script ran one of the two to its end, and then the other."""
    if not (a.start and b.start and a.start.started_by and b.start.started_by):
        return False
    if str(a.id) == b.start.started_by or str(b.id) == a.start.started_by:
        return False
    first, second = (a, b.start) if a.start.time < b.start.time else (b, a.start)
    return first.end is not None and first.end.time <= second.time
