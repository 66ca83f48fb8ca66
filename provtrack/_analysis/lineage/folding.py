"""Makes a lineage small enough to read, by showing things that are alike as one."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from provtrack._analysis.lineage.graph import Edge, FileNode, Graph, RunNode

T = TypeVar("T")
_MAX_USED_FILES_APART = 3
_MAX_RUNS_APART = 6
_MAX_NAMES = 5


class Traits(NamedTuple):
    """What decides whether two things are alike."""

    name: Hashable = None
    kind: Hashable = None
    own_group: Hashable = None  # if given, it is alike only to things with the same value here


class Stack(NamedTuple):
    """One or more nodes that are drawn as one box."""

    title: str
    members: list[RunNode | FileNode]


def group_by(items: list[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    if len(items) == 1:  # as at each step of a long chain
        return [items]
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def group_alike(
    items: list[T], traits_of: Callable[[T], Traits], max_names: float = math.inf
) -> list[list[T]]:
    """Group the items of one name and kind, or of one kind if there are over `max_names` names."""
    by_kind = len(items) > max_names and len({traits_of(item).name for item in items}) > max_names

    def key(item: T) -> Traits:
        name, kind, own_group = traits_of(item)
        if own_group is not None:
            return Traits(own_group=own_group)
        return Traits(None if by_kind else name, kind)

    return group_by(items, key)


def fold(graph: Graph) -> tuple[dict[str, Stack], dict[tuple[str, str], Edge]]:
    """Return the stacks, by the id of their first member, and the edges between them.

    Many runs that read the same stacks become one, and then so do the files that they saved.
    A target always stays apart.
    """
    sources: dict[str, list[str]] = defaultdict(list)
    results: dict[str, list[str]] = defaultdict(list)
    for source, result in graph.edges:
        sources[result].append(source)
        results[source].append(result)

    file_stack_of = _stack_files(graph, sources, results, {})

    def run_traits(run: str) -> Traits:
        if run in graph.targets or not sources[run]:
            return Traits(own_group=run)
        return Traits(frozenset(file_stack_of.get(source, source) for source in sources[run]))

    runs = [node.id for node in graph.nodes.values() if node.type == "run"]
    stack_of: dict[str, str] = {}
    for group in group_alike(runs, run_traits):
        stack_of |= {run: group[0] if len(group) > _MAX_RUNS_APART else run for run in group}
    stack_of |= _stack_files(graph, sources, results, stack_of)

    groups = group_by(list(graph.nodes.values()), lambda node: stack_of[node.id])
    edges = {
        (stack_of[source], stack_of[result]): edge
        for (source, result), edge in graph.edges.items()
        if stack_of[source] != stack_of[result]
    }
    return {nodes[0].id: Stack(_title(nodes), nodes) for nodes in groups}, edges


def _stack_files(
    graph: Graph,
    sources: Mapping[str, list[str]],
    results: Mapping[str, list[str]],
    run_stack_of: Mapping[str, str],
) -> dict[str, str]:
    """Map each file to its stack. Files are compared if they have one maker, or else one user."""

    def owners(file: FileNode) -> Hashable:
        makers = sources[file.id]
        runs = frozenset(run_stack_of.get(run, run) for run in makers or results[file.id])
        return bool(makers), runs

    def traits(file: FileNode) -> Traits:
        return Traits(_pattern(file.name), file.kind, file.id if file.id in apart else None)

    apart = set(graph.targets)
    stack_of: dict[str, str] = {}
    for files in group_by([node for node in graph.nodes.values() if node.type == "file"], owners):
        used = [file.id for file in files if sources[file.id] and results[file.id]]
        if len(used) <= _MAX_USED_FILES_APART:
            apart.update(used)
        for group in group_alike(files, traits, _MAX_NAMES):
            stack_of |= {file.id: group[0].id for file in group}
    return stack_of


def _pattern(name: str) -> str:
    return re.sub("[0-9]+", "*", name)


def _title(members: Sequence[RunNode | FileNode]) -> str:
    first, names = members[0].name, {member.name for member in members}
    if len(names) == 1:
        return first
    return _pattern(first) if len(set(map(_pattern, names))) == 1 else f"{first} and others"
