"""Walks from a target to all that lies upstream or downstream of it."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from provtrack._errors import BadValueError, short_repr
from provtrack._format.derived import GapSummary

Direction = Literal["why", "impact"]


@dataclass(slots=True)
class Node:
    """One thing on the way: a target, run, save, input or use, or a PROV entity or activity."""

    key: Hashable  # nodes with equal keys are one node
    kind: str
    title: str
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # JSON values, as `to_dict` gives them
    is_hop: bool = False  # whether it counts towards the depth
    expand: Callable[[], Iterable["Link"]] = tuple  # finds the nodes that come next
    gaps: list[tuple[str, GapSummary]] = field(default_factory=list)  # each with its run's id
    possible_runs: list[str] = field(default_factory=list)  # that may have made or used it
    cautions: list[str] = field(default_factory=list)  # the two fields above, in words
    own_params: dict[str, Any] | None = None  # of a save, if its run ended with other params


class Link(NamedTuple):
    node: Node
    ambiguous: bool = False
    relation: str = ""  # in a PROV document, the words that lead from the result to its source


class Walk:
    """The nodes that were reached, numbered from the target's 0, and the links between them."""

    def __init__(self, root: Node, direction: Direction, depth: int | None) -> None:
        if depth is not None and (type(depth) is not int or depth < 0):
            raise BadValueError(
                f"depth={short_repr(depth)} cannot be used. Pass a count of runs, or None."
            )
        self.direction = direction
        self.nodes = [root]
        # Each node's links are plain tuples, for speed: a node's number, `ambiguous`, `relation`.
        self.links: list[list[tuple[int, bool, str]]] = [[]]
        self.truncated: set[int] = set()  # the nodes that lead on, past the depth

        numbers = {root.key: 0}
        # The walk is breadth first, with no recursion. A node that is no hop jumps the queue.
        pending, expanded = deque([(0, 0)]), set()
        while pending:
            number, hops = pending.popleft()
            if number in expanded:
                continue
            expanded.add(number)
            expand = self.nodes[number].expand
            self.nodes[number].expand = tuple  # or the result would keep the store's index alive
            for node, ambiguous, relation in expand():
                if depth is not None and hops + node.is_hop > depth:
                    self.truncated.add(number)
                    continue
                if node.key not in numbers:
                    numbers[node.key] = len(self.nodes)
                    self.nodes.append(node)
                    self.links.append([])
                self.links[number].append((numbers[node.key], ambiguous, relation))
                if node.is_hop:
                    pending.append((numbers[node.key], hops + 1))
                else:
                    pending.appendleft((numbers[node.key], hops))
