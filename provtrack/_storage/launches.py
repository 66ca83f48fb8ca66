"""Works out which of a run's writers were launched together, and in what order.

The launch in a writer's name usually says so. But ranks that have no token from a launcher name
their launch by counting those in their store, so nodes with stores of their own can give two
launches one name, and one launch two. Such ranks are matched again here.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from provtrack._format.paths import stable_hex
from provtrack._storage.ordering import (
    NEVER,
    first_step,
    in_order,
    machine_of,
    rewind_of,
    start_time,
)
from provtrack._storage.writers import WriterLog


class Launch(NamedTuple):
    """The writers of one attempt."""

    writers: list[WriterLog]
    is_order_known: bool  # whether it is known to follow the launch that is listed before it
    is_grouping_known: bool  # whether its ranks are known to be of one launch


def counted_launch(world_size: int | None, generation: int) -> str:
    """Name the launch of ranks that have no token from a launcher."""
    return stable_hex(10, "no token", world_size, generation)


def find_launches(writers: Sequence[WriterLog]) -> list[Launch]:
    """Group a run's ranks, workers and supervisors into launches, oldest first."""
    if len(writers) == 1:
        return [Launch(list(writers), True, True)]
    pools: dict[Hashable, list[_Tree]] = defaultdict(list)
    trees = _trees(writers)
    for tree in trees:
        pools[tree.pool].append(tree)
    # In one store, each generation is one launch.
    names = {(tree.root.id.generation, tree.root.id.launch) for tree in trees}
    has_rivals = len(names) > len({generation for generation, _ in names})
    teams = [team for pool in pools.values() for team in _teams(pool, has_rivals=has_rivals)]

    launches = []
    for place in in_order([team.writers for team in teams], is_whole_run=True):
        team = teams[place.group]
        for number, restart in enumerate(_restarts(team)):
            launches.append(Launch(restart, place.is_known or number > 0, team.is_known))
    return launches


@dataclass(eq=False)
class _Tree:
    """A process that joined the run by itself, and then every writer that descends from it."""

    writers: list[WriterLog]

    @property
    def root(self) -> WriterLog:
        return self.writers[0]

    @cached_property
    def is_counted(self) -> bool:
        start, writer = self.root.start, self.root.id
        return bool(start and writer.launch == counted_launch(start.world_size, writer.generation))

    @property
    def pool(self) -> Hashable:
        """A value that is equal for all trees that may be of one launch."""
        start = self.root.start
        return start.world_size if start and self.is_counted else self.root.id.launch

    @cached_property
    def position(self) -> Hashable:
        """A value that no two trees of one launch share: usually the rank."""
        root = self.root
        if root.start is None or root.start.started_by is not None:
            return root.id
        if not (self.is_counted and root.id.role == "s" and root.start.world_size == 1):
            return root.id.role, root.id.rank
        # The supervisors of a job's nodes have no numbers, but each node has its first rank.
        ranks = [
            (writer.start.time, writer.id.rank - (writer.start.local_rank or 0))
            for writer in self.writers
            if writer.start and (writer.start.world_size or 0) > 1
        ]
        return min(ranks)[1] if ranks else root.id

    @cached_property
    def rewind(self) -> int | None:
        return rewind_of([w for w in self.writers if w.id.launch == self.root.id.launch])

    @cached_property
    def first_step(self) -> int | None:
        return first_step(self.writers)

    @cached_property
    def span(self) -> tuple[datetime, datetime]:
        began = start_time([self.root])
        return began, self.root.last_seen or began

    def overlaps(self, other: "_Tree") -> bool:
        """Tell whether they shared most of the shorter one's time, which a small skew survives."""
        (start, end), (other_start, other_end) = self.span, other.span
        shared = min(end, other_end) - max(start, other_start)
        return 2 * shared > min(end - start, other_end - other_start)

    def has_met(self, other: "_Tree") -> bool:
        """Tell whether they ran at one time, or one found the other in its store."""
        return self.overlaps(other) or self._found(other) or other._found(self)

    def resumed_elsewhere(self, other: "_Tree") -> bool:
        both_resumed = self.rewind is not None and other.rewind is not None
        return both_resumed and self.rewind != other.rewind and not self.overlaps(other)

    def _found(self, other: "_Tree") -> bool:
        joining = self.root.start.joining if self.root.start else None
        return joining is not None and str(other.root.id) in joining.after


@dataclass(eq=False)
class _Team:
    """The trees that were launched together. Others are compared with the first."""

    trees: list[_Tree] = field(default_factory=list)
    is_known: bool = True

    @property
    def writers(self) -> list[WriterLog]:
        return [writer for tree in self.trees for writer in tree.writers]


def _trees(writers: Sequence[WriterLog]) -> list[_Tree]:
    by_id = {str(writer.id): writer for writer in writers}
    by_launch: dict[str, dict[int, list[WriterLog]]] = defaultdict(lambda: defaultdict(list))
    for writer in writers:
        if writer.start and writer.id.role != "w":
            by_launch[writer.id.launch][writer.id.rank].append(writer)

    def parent_of(writer: WriterLog) -> WriterLog | None:
        if writer.start and writer.id.role != "w":
            return by_id.get(writer.start.started_by or "")
        # A worker, or a writer that has lost its start, has only its name to go by.
        ranks = by_launch[writer.id.launch]
        return _likeliest_parent(
            writer, ranks.get(writer.id.rank) or next(iter(ranks.values()), [])
        )

    trees: dict[WriterLog, _Tree] = {}
    for writer in writers:
        line = [writer]
        while (parent := parent_of(line[-1])) is not None and parent not in line:
            line.append(parent)
        root = line[-1] if parent is None else writer  # only damage makes a loop
        tree = trees.setdefault(root, _Tree([root]))
        if writer is not root:
            tree.writers.append(writer)
    return list(trees.values())


def _likeliest_parent(worker: WriterLog, ranks: list[WriterLog]) -> WriterLog | None:
    """Choose the last rank that started before the worker, on the worker's machine."""

    def fit(rank: WriterLog) -> tuple[bool, bool, datetime]:
        if worker.start is None or rank.start is None:
            return False, False, NEVER
        is_same_machine = machine_of(rank.start) == machine_of(worker.start)
        return is_same_machine, rank.start.time <= worker.start.time, rank.start.time

    return max(ranks, key=fit, default=None)


def _teams(pool: list[_Tree], *, has_rivals: bool) -> list[_Team]:
    """Keep the launches that the writers named, unless the records speak against them."""
    named: dict[str, _Team] = defaultdict(_Team)
    for tree in pool:
        named[tree.root.id.launch].trees.append(tree)
    teams = list(named.values())
    positions = {frozenset(tree.position for tree in team.trees) for team in teams}
    # One store never gives a rank twice to one launch.
    is_merged = any(len({t.position for t in team.trees}) < len(team.trees) for team in teams)
    strangers = [
        (team, tree)
        for team in teams
        for tree in team.trees[1:]
        if tree.is_counted
        and not any(tree.has_met(peer) for peer in team.trees if peer is not tree)
    ]
    is_merged = is_merged or (has_rivals and len(positions) > 1)
    is_merged = is_merged or any(tree.resumed_elsewhere(team.trees[0]) for team, tree in strangers)
    if is_merged or len(positions) > 1:
        return _match(pool, is_merged=is_merged)
    for team, tree in strangers:
        # A rank that finished, long after another was stopped, is more likely the next launch.
        statuses = {tree.root.summary.status, team.trees[0].root.summary.status}
        if "finished" in statuses and not statuses <= {"finished", "running"}:
            team.is_known = False
    return teams


def _match(pool: list[_Tree], *, is_merged: bool) -> list[_Team]:
    """Put the starts of each rank in order, and match them with those of the ranks so far."""
    by_position: dict[Hashable, list[_Tree]] = defaultdict(list)
    for tree in pool:
        by_position[tree.position].append(tree)
    histories = []
    for trees in by_position.values():
        places = in_order([tree.writers for tree in trees], is_whole_run=False)
        is_known = all(place.is_known for place in places)
        histories.append(([trees[place.group] for place in places], is_known))
    histories.sort(key=lambda history: (len(history[0]), history[1]), reverse=True)

    (longest, is_longest_known), *others = histories
    teams = [_Team([tree]) for tree in longest]
    for trees, is_known in others:
        # If no start was lost, the n-th of one rank goes with the n-th of another.
        in_turn: dict[_Tree, _Team] = {}
        if is_merged and len(trees) == len(teams) == len(longest):
            in_turn = dict(zip(trees, teams, strict=True))
        if any(tree.resumed_elsewhere(team.trees[0]) for tree, team in in_turn.items()):
            in_turn = {}
        if in_turn and is_known and is_longest_known:
            for tree, team in in_turn.items():
                if any(tree.overlaps(other.trees[0]) for other in teams if other is not team):
                    team.is_known = team.is_known and tree.overlaps(team.trees[0])
                team.trees.append(tree)
        else:
            teams += _match_by_likeness(trees, teams, in_turn, is_merged=is_merged)
    return teams


class _Likeness(NamedTuple):
    """The signs that a tree is of a team, strongest first."""

    has_same_first_step: bool
    overlaps: bool
    has_same_steps: bool
    is_in_turn: bool
    has_same_launch: bool
    nearness_s: float


def _match_by_likeness(
    trees: list[_Tree], teams: list[_Team], in_turn: dict[_Tree, _Team], *, is_merged: bool
) -> list[_Team]:
    """Add each of one rank's trees to the likeliest team. Return new teams for those left over."""
    pairs = []
    for tree, team in itertools.product(trees, teams):
        first = team.trees[0]
        likeness = _Likeness(
            overlaps=tree.overlaps(first),
            has_same_first_step=is_merged and _agree(tree.first_step, first.first_step),
            has_same_steps=is_merged and _agree(tree.root.step_range, first.root.step_range),
            is_in_turn=in_turn.get(tree) is team,
            has_same_launch=tree.root.id.launch == first.root.id.launch and not is_merged,
            nearness_s=-abs((tree.span[0] - first.span[0]).total_seconds()),
        )
        has_a_sign = likeness.overlaps or likeness.has_same_launch
        is_possible = not tree.resumed_elsewhere(first) if is_merged else has_a_sign
        if is_possible:
            pairs.append((likeness, tree, team))

    matched: set[_Tree | _Team] = set()
    for likeness, tree, team in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if tree not in matched and team not in matched:
            matched |= {tree, team}
            rivals = [other for other in teams if other.trees[0].first_step == tree.first_step]
            is_only_one = likeness.has_same_first_step and len(rivals) == 1
            is_known = likeness.overlaps or is_only_one or likeness.has_same_launch
            team.is_known = team.is_known and is_known
            team.trees.append(tree)
    return [_Team([tree]) for tree in trees if tree not in matched]


def _agree(value: object, other: object) -> bool:
    return value is not None and value == other


def _restarts(team: _Team) -> Iterable[list[WriterLog]]:
    """Split a launch where a launcher under `provtrack run` started its ranks again."""
    is_named = len({tree.root.id.launch for tree in team.trees}) == 1
    restarts: dict[Hashable, list[WriterLog]] = defaultdict(list)
    for tree in team.trees:
        numbers: dict[str, int] = {}
        for writer in sorted(tree.writers, key=lambda writer: writer.id.generation):
            number = numbers.setdefault(writer.id.launch, len(numbers))
            restarts[writer.id.launch if is_named else number].append(writer)

    def began(writers: list[WriterLog]) -> tuple[bool, int, datetime]:
        is_restart = team.trees[0].root not in writers
        return is_restart, max(writer.id.generation for writer in writers), start_time(writers)

    return sorted(restarts.values(), key=began)
