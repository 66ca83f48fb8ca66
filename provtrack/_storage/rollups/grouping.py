"""Numbers a run's series, and keeps each in the group of those that it is always logged with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from provtrack._storage.rollups.blocks import Block, Key
from provtrack._storage.rollups.group import Group
from provtrack._storage.tables.columns import Ints, group

_NEW, _IRREGULAR = -1, -2
# Each group costs Python's time for each segment, so past this the records are read faster.
MAX_GROUPS = 10_000
_NEVER = np.iinfo(np.int64).max


@dataclass
class Grouping:
    """Groups only ever split. A series that is in none is irregular, and has no rollup."""

    numbers: dict[Key, int] = field(default_factory=dict)  # in the order of the numbers
    groups: dict[int, Group] = field(default_factory=dict)
    # For each series, the call that first logged it: its attempt, rank and seq.
    firsts: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))

    def __post_init__(self) -> None:
        self._group_of = np.full(len(self.firsts), _IRREGULAR)
        for number, each in self.groups.items():
            self._group_of[each.series] = number
        self._next_group = max(self.groups, default=0) + 1

    def find(self, key: Key) -> Group | None:
        number = self.numbers.get(key)
        return None if number is None else self.groups.get(int(self._group_of[number]))

    def in_logging_order(self) -> Ints:
        """List the numbers of the series, by attempt, by rank, and then as they first appear."""
        return np.lexsort(self.firsts[: len(self.numbers)].T[::-1])

    def divide(self, block: Block, attempt: int, rank: int) -> Iterator[tuple[Group, Block]]:
        """Split groups as far as needed, and yield each that the block has with its rows."""
        series = self._numbers_of(block.keys)
        self._note_first(series, attempt, rank, int(block.seq[0]))
        groups = self._group_of[series]
        if (groups == groups[0]).all() and (series[1:] > series[:-1]).all():
            parts = [(int(groups[0]), series, block)]
        else:
            by_series = np.argsort(series)
            order, starts, _ = group(groups[by_series])
            parts = [
                (int(groups[rows[0]]), series[rows], block._replace(values=block.values[rows]))
                for rows in np.split(by_series[order], starts[1:])
            ]
        for number, members, part in parts:
            found = self._group_with_only(number, members)
            if found is not None:
                yield found, part

    def drop(self, irregular: Group) -> None:
        del self.groups[int(self._group_of[irregular.series[0]])]
        self._group_of[irregular.series] = _IRREGULAR

    def _numbers_of(self, keys: Sequence[Key]) -> Ints:
        numbers = self.numbers
        try:
            return np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
        except KeyError:
            series = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        if len(numbers) > len(self._group_of):
            more = 2 * len(numbers) - len(self._group_of)
            self._group_of = np.append(self._group_of, np.full(more, _NEW))
            self.firsts = np.append(self.firsts, np.full((more, 3), _NEVER), axis=0)
        return series

    def _note_first(self, series: Ints, attempt: int, rank: int, seq: int) -> None:
        attempts, ranks = self.firsts[series, 0], self.firsts[series, 1]
        is_earlier = (attempt < attempts) | ((attempt == attempts) & (rank < ranks))
        self.firsts[series[is_earlier]] = attempt, rank, seq

    def _group_with_only(self, number: int, series: Ints) -> Group | None:
        whole = self.groups.get(number)
        if number == _IRREGULAR or (whole is not None and len(whole.series) == len(series)):
            return whole
        if whole is not None:
            self.groups[number] = whole.part(np.setdiff1d(whole.series, series, True))
        if len(self.groups) >= MAX_GROUPS:
            self._group_of[series] = _IRREGULAR
            return None
        number, self._next_group = self._next_group, self._next_group + 1
        self._group_of[series] = number
        self.groups[number] = Group(series) if whole is None else whole.part(series)
        return self.groups[number]
