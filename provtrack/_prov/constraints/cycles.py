"""Finds cycles in a directed graph, in linear time and without recursion."""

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
    """Yield a cycle for each component that has an edge of the constraint, with that edge first."""
    leaving = defaultdict(list)
    for edge in edges:
        leaving[edge.tail].append(edge)
    component = _components(leaving)
    reported = set()
    for edge in edges:
        root = component[edge.tail]
        if edge.constraint == through and component[edge.head] == root and root not in reported:
            reported.add(root)
            yield [edge, *_path_back(edge, leaving, component)]


def _components(leaving: Mapping[int, list[Edge]]) -> dict[int, int]:
    """Map each node to the root of its strongly connected component, by Tarjan's algorithm."""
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
                head = edge.head
                if head not in low:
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


def _path_back(
    first: Edge, leaving: Mapping[int, list[Edge]], component: Mapping[int, int]
) -> list[Edge]:
    reached = {first.head: first}
    queue = [first.head]
    for node in queue:
        for edge in leaving[node]:
            if edge.head not in reached and component[edge.head] == component[node]:
                reached[edge.head] = edge
                queue.append(edge.head)
    path, node = [], first.tail
    while node != first.head:
        path.append(reached[node])
        node = reached[node].tail
    return path[::-1]
