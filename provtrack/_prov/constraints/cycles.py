"""Cycles in a directed graph, in linear time and without recursion."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from provtrack._prov.constraints.statements import Statement


class Edge(NamedTuple):
    tail: int
    head: int
    constraint: int
    origin: Statement


def cycles(edges: list[Edge], through: int) -> Iterator[list[Edge]]:
    """One cycle for each knot that has an edge of that constraint, with such an edge first."""
    leaving = defaultdict(list)
    for edge in edges:
        leaving[edge.tail].append(edge)
    component = _components(leaving)
    told = set()
    for edge in edges:
        knot = component[edge.tail]
        if edge.constraint == through and component[edge.head] == knot and knot not in told:
            told.add(knot)
            yield [edge, *_way_back(edge, leaving, component)]


def _components(leaving: Mapping[int, list[Edge]]) -> dict[int, int]:
    """Tarjan's strongly connected components."""
    component: dict[int, int] = {}
    low: dict[int, int] = {}
    open_nodes: list[int] = []
    for root in leaving:
        if root in low:
            continue
        low[root] = len(low)
        open_nodes.append(root)
        path = [(root, low[root], iter(leaving[root]))]
        while path:
            node, index, onward = path[-1]
            for edge in onward:
                if (head := edge.head) not in low:
                    low[head] = len(low)
                    open_nodes.append(head)
                    path.append((head, low[head], iter(leaving.get(head, ()))))
                    break
                if head not in component:
                    low[node] = min(low[node], low[head])
            else:
                path.pop()
                if low[node] == index:
                    while node not in component:
                        component[open_nodes.pop()] = node
                else:
                    low[path[-1][0]] = min(low[path[-1][0]], low[node])
    return component


def _way_back(
    first: Edge, leaving: Mapping[int, list[Edge]], component: Mapping[int, int]
) -> list[Edge]:
    reached = {first.head: first}
    queue = [first.head]
    for node in queue:
        for edge in leaving[node]:
            if edge.head not in reached and component[edge.head] == component[node]:
                reached[edge.head] = edge
                queue.append(edge.head)
    way, node = [], first.tail
    while node != first.head:
        way.append(reached[node])
        node = reached[node].tail
    return way[::-1]
