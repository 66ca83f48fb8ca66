"""The answer to `why` and `impact`, and the walk that finds it."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# Deeper than this the tree is not indented further, or a long chain would print as a triangle.
_MAX_INDENTS = 12
_MAX_ALIKE = 3


@dataclass(slots=True)
class Node:
    key: Hashable
    kind: str
    title: str
    notes: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    is_hop: bool = False  # counts towards the depth
    alike: Hashable = None  # leaves that share this are folded in the tree
    next: Callable[[], Iterable["Link"]] = tuple


class Link(NamedTuple):
    node: Node
    ambiguous: bool = False


class Lineage:
    """What `why` or `impact` found. `str()` gives a tree, and `to_dict()` all the facts."""

    def __init__(self, root: Node, direction: str, depth: int | None) -> None:
        self._direction = direction
        self._nodes = [root]
        self._links: list[list[tuple[int, bool]]] = [[]]
        self._cut: set[int] = set()
        numbers = {root.key: 0}
        # Breadth first and with no recursion; a step that is no hop jumps the queue.
        pending, done = deque([(0, 0)]), set()
        while pending:
            number, hops = pending.popleft()
            if number in done:
                continue
            done.add(number)
            # The step is dropped once taken, or the answer would keep the store's index alive.
            step, self._nodes[number].next = self._nodes[number].next, tuple
            for node, ambiguous in step():
                if depth is not None and hops + node.is_hop > depth:
                    self._cut.add(number)
                    continue
                if node.key not in numbers:
                    numbers[node.key] = len(self._nodes)
                    self._nodes.append(node)
                    self._links.append([])
                self._links[number].append((numbers[node.key], ambiguous))
                add = pending.append if node.is_hop else pending.appendleft
                add((numbers[node.key], hops + node.is_hop))

    @property
    def runs(self) -> list[str]:
        """The ids of the runs that were reached, the nearest first."""
        return list(dict.fromkeys(n.facts["run_id"] for n in self._nodes if "run_id" in n.facts))

    @property
    def found(self) -> bool:
        """False for a target that nothing in the record refers to."""
        return self._nodes[0].facts.get("known", True) is True

    def to_dict(self) -> dict[str, Any]:
        """Flat `nodes` and `edges`. Node 0 is the target, and edges point away from it."""
        return {
            "direction": self._direction,
            "found": self.found,
            "runs": self.runs,
            "nodes": [
                {"id": number, "type": node.kind, "title": node.title, "notes": node.notes}
                | node.facts
                | ({"truncated": True} if number in self._cut else {})
                for number, node in enumerate(self._nodes)
            ],
            "edges": [
                {"from": number, "to": to, "ambiguous": ambiguous}
                for number, links in enumerate(self._links)
                for to, ambiguous in links
            ],
        }

    def _lines(self) -> Iterator[tuple[str, str, str]]:
        """Each line of the tree: its branches, its text, and the kind of that text."""
        shown: set[int] = set()
        stack: list[tuple[int | str, bool, str, str]] = [(0, False, "", "")]
        while stack:
            number, ambiguous, branch, indent = stack.pop()
            if isinstance(number, str):
                yield branch, number, "note"
                continue
            node = self._nodes[number]
            is_repeat = number in shown and bool(self._links[number] or node.notes)
            marks = "  [ambiguous]" * ambiguous + "  (see above)" * is_repeat
            yield branch, node.title + marks, node.kind
            if is_repeat:
                continue
            shown.add(number)
            children = self._children(number)
            for note in node.notes:
                yield indent + ("│  " if children else "   "), note, "note"
            if len(indent) > 3 * _MAX_INDENTS:
                indent = "⋮  " + indent[6:]
            for place, (child, ambiguous) in reversed(list(enumerate(children, 1))):
                elbow, below = ("└─ ", "   ") if place == len(children) else ("├─ ", "│  ")
                stack.append((child, ambiguous, indent + elbow, indent + below))

    def _children(self, number: int) -> list[tuple[int | str, bool]]:
        groups: dict[Hashable, list[tuple[int, bool]]] = {}
        for link in self._links[number]:
            is_leaf = not self._links[link[0]] and link[0] not in self._cut
            alike = self._nodes[link[0]].alike if is_leaf else None
            groups.setdefault(link if alike is None else (alike,), []).append(link)
        children: list[tuple[int | str, bool]] = []
        for links in groups.values():
            if len(links) > _MAX_ALIKE:
                children += [
                    links[0],
                    (f"and {len(links) - 2:,} more like these", False),
                    links[-1],
                ]
            else:
                children += links
        return children + [("more, past the depth that was asked for", False)] * (
            number in self._cut
        )

    def __str__(self) -> str:
        return "\n".join(branch + text for branch, text, _ in self._lines())

    __repr__ = __str__
