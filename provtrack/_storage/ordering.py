"""Puts the launches of a run in the order in which they began, and says where that is a guess.

Nodes with stores of their own do not see all earlier launches, and their clocks may differ. So the
order comes first from what the records prove, then from what they suggest, and last from clocks.
"""

import contextlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from provtrack._format.events import Artifact, Digest, Environment, Rewind, Start
from provtrack._storage.writers import E, WriterLog

NEVER = datetime.max.replace(tzinfo=UTC)

Group = Sequence[WriterLog]  # the writers of one launch
# The indices of two groups, of which the first began earlier.
Pairs = Iterator[tuple[int, int]]
# The name of a scale, such as one machine's uptime, and a position on it.
Readings = Iterable[tuple[Hashable, Any]]


class Place(NamedTuple):
    """A group, by its index, and whether it is known to follow the group that is listed before."""

    group: int
    is_known: bool


def in_order(groups: Sequence[Group], *, is_whole_run: bool) -> list[Place]:
    """Order the groups. Generations count only in the whole run, where none is left out."""
    generations = [{writer.id.generation for writer in group} for group in groups]
    is_one_chain = sum(map(len, generations)) == len(groups) == len(set().union(*generations))
    if len(groups) < 2 or (is_whole_run and is_one_chain):
        indices = sorted(range(len(groups)), key=lambda index: max(generations[index]))
        return [Place(index, True) for index in indices]

    clocks = [start_time(group) for group in groups]
    order = _PartialOrder(len(groups))
    order.add(_by_writers_seen(groups))
    if is_whole_run:
        order.add(_by_generation(groups, generations))
    order.add(_by_readings(groups, _launcher_counters))
    order.add(_by_readings(groups, _uptime))
    order.add(_by_checkpoints_read(groups))
    proved = order.copy()

    order.add(_by_readings(groups, _process_start))
    order.add(_by_steps(groups))
    # Jobs need not start in the order of their ids, so those only confirm what the clocks say.
    order.add((a, b) for a, b in _by_readings(groups, _slurm_job_id) if clocks[a] <= clocks[b])

    indices = order.sorted(key=clocks.__getitem__)
    places = [Place(indices[0], True)]
    for a, b in itertools.pairwise(indices):
        is_confirmed = order.has(a, b) and clocks[a] <= clocks[b]
        places.append(Place(b, proved.has(a, b) or is_confirmed))
    return places


def start_time(group: Group) -> datetime:
    """Return the median of the writers' starts, which one wrong clock does not move."""
    times = [writer.start.time for writer in group if writer.start]
    return statistics.median_low(times) if times else NEVER


def rewind_of(group: Group) -> int | None:
    return min((event.step for event in _events(group, Rewind)), default=None)


def first_step(group: Group) -> int | None:
    """Return the step to which the group rewound, or else the first that it logged."""
    rewind = rewind_of(group)
    logged = (writer.step_range[0] for writer in group if writer.step_range)
    return min(logged, default=None) if rewind is None else rewind


def machine_of(start: Start) -> str:
    """Name the boot, which containers on one machine share. A pod's host name moves with it."""
    return start.process.pid_space.partition("/")[0]


class _PartialOrder:
    """What is known to come before what. A pair that contradicts the earlier ones is ignored."""

    def __init__(self, size: int) -> None:
        self._earlier = [0] * size  # for each index, a bit for each one that comes before it

    def copy(self) -> "_PartialOrder":
        copy = _PartialOrder(0)
        copy._earlier = list(self._earlier)
        return copy

    def has(self, a: int, b: int) -> bool:
        return bool(self._earlier[b] >> a & 1)

    def add(self, pairs: Pairs) -> None:
        for a, b in pairs:
            if a == b or self.has(a, b) or self.has(b, a):
                continue
            for later in range(len(self._earlier)):
                if later == b or self.has(b, later):
                    self._earlier[later] |= self._earlier[a] | 1 << a

    def sorted(self, key: Callable[[int], Any]) -> list[int]:
        """List the indices in this order, and by `key` where it leaves a choice."""
        waiting, result, placed = sorted(range(len(self._earlier)), key=key), [], 0
        while waiting:
            index = next(i for i in waiting if not self._earlier[i] & ~placed)
            waiting.remove(index)
            result.append(index)
            placed |= 1 << index
        return result


def _by_writers_seen(groups: Sequence[Group]) -> Pairs:
    """A process began after the writers that it found in its store."""
    group_of = {str(writer.id): index for index, group in enumerate(groups) for writer in group}
    for index, group in enumerate(groups):
        for start in _events(group, Start):
            seen = start.joining.after if start.joining else []
            yield from ((group_of[writer], index) for writer in seen if writer in group_of)


def _by_generation(groups: Sequence[Group], generations: Sequence[set[int]]) -> Pairs:
    """A writer that did not record what it found had still found one of the generation before."""
    having: dict[int, set[int]] = defaultdict(set)
    for index, numbers in enumerate(generations):
        for number in numbers:
            having[number].add(index)
    for index, group in enumerate(groups):
        for number in {w.id.generation for w in group if not (w.start and w.start.joining)}:
            previous = max((other for other in having if other < number), default=None)
            if previous is not None and len(having[previous]) == 1:
                yield min(having[previous]), index


def _by_readings(groups: Sequence[Group], read: Callable[[WriterLog], Readings]) -> Pairs:
    """Order the groups along each scale on which several have a reading."""
    scales: dict[Hashable, dict[int, Any]] = defaultdict(dict)
    for index, group in enumerate(groups):
        for scale, position in itertools.chain.from_iterable(map(read, group)):
            earlier = scales[scale].setdefault(index, position)
            scales[scale][index] = min(position, earlier)
    for positions in scales.values():
        key = positions.__getitem__
        ties = [list(tie) for _, tie in itertools.groupby(sorted(positions, key=key), key)]
        for earlier, later in itertools.pairwise(ties):
            yield from itertools.product(earlier, later)


def slurm_counters(cluster: str, job: str, restarts: int, step: int | None) -> dict[str, int]:
    """Name the counts of a Slurm job's restarts, and of the steps since its last restart."""
    name = f"slurm/{cluster}/{job}"
    return {name: restarts} if step is None else {name: restarts, f"{name}/{restarts}": step}


def _launcher_counters(writer: WriterLog) -> Readings:
    if writer.start and writer.start.joining:
        return writer.start.joining.counters.items()
    # Release 0.1 kept Slurm's counts only among the environment's variables.
    for environment in writer.of(Environment):
        variables = environment.variables
        with contextlib.suppress(KeyError, ValueError):
            cluster, job = variables.get("SLURM_CLUSTER_NAME", ""), variables["SLURM_JOB_ID"]
            restarts = int(variables.get("SLURM_RESTART_COUNT", 0))
            step = int(variables["SLURM_STEP_ID"]) if "SLURM_STEP_ID" in variables else None
            return slurm_counters(cluster, job, restarts, step).items()
    return ()


def _uptime(writer: WriterLog) -> Readings:
    start = writer.start
    if start and start.joining and start.joining.uptime_s is not None:
        yield machine_of(start), start.joining.uptime_s


def _process_start(writer: WriterLog) -> Readings:
    """This is no proof, since a process such as a notebook's may start a run long after itself."""
    if writer.start:
        with contextlib.suppress(ValueError):
            yield machine_of(writer.start), (float(writer.start.process.started), writer.start.time)


def _slurm_job_id(writer: WriterLog) -> Readings:
    for environment in writer.of(Environment):
        with contextlib.suppress(KeyError, ValueError):
            variables = environment.variables
            yield variables.get("SLURM_CLUSTER_NAME"), int(variables["SLURM_JOB_ID"])


def _by_checkpoints_read(groups: Sequence[Group]) -> Pairs:
    """A launch that read a checkpoint began after the only launch that saved those bytes."""
    savers: dict[str, set[int]] = defaultdict(set)
    readers: dict[str, set[int]] = defaultdict(set)
    for index, group in enumerate(groups):
        digests = {event.ticket: event.content for event in _events(group, Digest)}
        for event in _events(group, Artifact):
            content = event.content or digests.get(event.ticket or "")
            if content is not None and event.role == "input":
                readers[content.sha256].add(index)
            elif content is not None and (event.step is not None or event.kind == "checkpoint"):
                savers[content.sha256].add(index)
    for sha256, saved_by in savers.items():
        if len(saved_by) == 1 and not saved_by & readers[sha256]:
            yield from itertools.product(saved_by, sorted(readers[sha256]))


def _by_steps(groups: Sequence[Group]) -> Pairs:
    """A launch that resumed at a step follows the only other launch that can have reached it."""
    first_steps = [first_step(group) or 0 for group in groups]
    last_steps = [max((w.step_range[1] for w in g if w.step_range), default=None) for g in groups]
    saved_steps = [
        {event.step for event in _events(group, Artifact) if event.role == "output"}
        for group in groups
    ]
    for index, step in enumerate(first_steps):
        sources = [other for other, began in enumerate(first_steps) if began < step]
        # A save is given either the last step that was done, or the number of them.
        savers = [other for other in sources if saved_steps[other] & {step - 1, step}]
        reached = [min(last, step - 1) for o in sources if (last := last_steps[o]) is not None]
        if savers:
            sources = savers
        elif reached and len(reached) == len(sources):
            furthest = max(reached)
            sources = [o for o, last in zip(sources, reached, strict=True) if last == furthest]
        if len(sources) == 1:
            yield sources[0], index


def _events(group: Group, kind: type[E]) -> Iterator[E]:
    return (event for writer in group for event in writer.of(kind))
