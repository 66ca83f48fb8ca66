"""Folds a lineage and lays it out: as SVG or DOT, or as a diagram for the viewer to draw."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from provtrack._analysis.lineage.folding import Stack, fold
from provtrack._analysis.lineage.graph import Edge, FileNode, Graph, RunNode
from provtrack._analysis.lineage.targets import Recorded, Walker
from provtrack._analysis.lineage.walk import Direction, Walk
from provtrack._api.formatting import count, param
from provtrack._api.run_view import RunView
from provtrack._api.store import Store
from provtrack._exporters.pictures.dot import draw_dot
from provtrack._exporters.pictures.layout import lay_out
from provtrack._exporters.pictures.svg import Arrow, Box, draw_svg, first_lines
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.params import differences

__all__ = ["Diagram", "Direction", "Recorded", "Tracer", "draw"]

_MAX_LINES = 5  # of params, or of the names in a stack


@dataclass(frozen=True)
class PlacedBox:
    """A stack of nodes, with the id of the first, and the centre of its box."""

    id: str
    title: str
    members: list[str]
    x: float
    y: float


@dataclass(frozen=True)
class PlacedArrow:
    """An edge between two boxes, and the points at which it passes the rows between them."""

    source: str
    result: str
    note: str
    via: list[tuple[float, float]]


@dataclass(frozen=True)
class Diagram:
    """The lineage of some runs, with sources above their results."""

    nodes: list[RunNode | FileNode]
    edges: dict[tuple[str, str], Edge]
    reached: dict[str, list[str]]  # for each run that was asked about, the ids of its nodes
    boxes: list[PlacedBox]
    arrows: list[PlacedArrow]


@dataclass(frozen=True)
class Trace:
    """What `why` or `impact` finds from one target."""

    diagram: Diagram
    root: str  # the id of the target's node
    notes: list[str]  # on the target, such as that no run made it
    cautions: list[str]  # why the answer may be incomplete


class Tracer:
    """Draws the lineage of a store as it is now, for any thread."""

    def __init__(self, store: Store, box_size: tuple[float, float]) -> None:
        self._store, self._box_size = store, box_size
        self._walker, self._lock = Walker(store._paths), threading.Lock()

    @gc_paused()
    def around(self, run_ids: Sequence[str]) -> Diagram:
        """Merge all that lies upstream and downstream of these runs."""
        directions: tuple[Direction, ...] = ("why", "impact")
        questions = [(view, way) for view in map(self._store.run, run_ids) for way in directions]
        with self._lock:
            walks = self._walker.walk(questions)
        graph = Graph()
        reached: dict[str, list[str]] = {}
        for (view, _), walk in zip(questions, walks, strict=True):
            reached.setdefault(view.id, []).extend(graph.add(walk))
        return _placed(graph, reached, self._box_size)

    @gc_paused()
    def trace(self, target: RunView | Recorded, direction: Direction) -> Trace:
        with self._lock:
            (walk,) = self._walker.walk([(target, direction)])
        graph = Graph()
        root = graph.add(walk)[0]
        notes = walk.nodes[0].notes if isinstance(target, Recorded) else []
        cautions = list(dict.fromkeys(line for node in walk.nodes for line in node.cautions))
        return Trace(_placed(graph, {}, self._box_size), root, notes, cautions)


def _placed(graph: Graph, reached: dict[str, list[str]], box_size: tuple[float, float]) -> Diagram:
    stacks, edges = fold(graph)
    number = {key: position for position, key in enumerate(stacks)}
    ends = [(number[source], number[result]) for source, result in edges]
    layout = lay_out([box_size] * len(stacks), ends, [(0, 0)] * len(ends))
    slots = dict(zip(stacks, layout.nodes, strict=True))
    boxes = [
        PlacedBox(key, title, [node.id for node in members], slots[key].x, slots[key].y)
        for key, (title, members) in stacks.items()
    ]
    arrows = []
    for ((source, result), edge), route in zip(edges.items(), layout.routes, strict=True):
        # Odd rows are for labels. An edge that closes a cycle goes straight back up.
        via = route[1::2] if slots[source].row < slots[result].row else []
        arrows.append(PlacedArrow(source, result, edge.note, [(slot.x, slot.y) for slot in via]))
    return Diagram(list(graph.nodes.values()), graph.edges, reached, boxes, arrows)


def draw(walk: Walk, format: str) -> str:
    """Draw a walk as `svg` or `dot`. Arrows point from a result to its source, as in PROV."""
    graph = Graph()
    graph.add(walk)
    stacks, edges = fold(graph)
    boxes = [_box(key, stack, graph) for key, stack in stacks.items()]
    arrows = [
        Arrow(result, source, ", ".join(filter(None, [label, note])), dashed=bool(note))
        for (source, result), (note, label) in edges.items()
    ]
    return draw_svg(boxes, arrows) if format == "svg" else draw_dot(boxes, arrows)


def _box(key: str, stack: Stack, graph: Graph) -> Box:
    node = stack.members[0]
    if len(stack.members) > 1:
        noun = "run" if node.type == "run" else node.kind
        names = dict.fromkeys(member.name for member in stack.members)
        lines = [count(len(stack.members), noun), *first_lines(list(names), _MAX_LINES)]
    elif node.type == "run":
        lines = [node.id]
        if node.commit:
            lines.append(f"commit {node.commit[:8]}{', changed' if node.dirty else ''}")
        params = [f"{name} = {param(value)}" for name, value in node.params.items()]
        lines += first_lines(params, _MAX_LINES)
    else:
        lines = [node.sha256[:12] if node.sha256 else node.path or ""]
        if node.kind != "file":
            lines.insert(0, node.kind)
        if node.step is not None:
            lines.append(f"step {node.step}")
        run = graph.nodes.get(node.run or "")
        if node.params and isinstance(run, RunNode):
            own = differences(node.params, run.params)[0]
            lines += first_lines([f"{name} = {param(own[name])}" for name in own], _MAX_LINES)
    if any(member.gaps for member in stack.members):
        lines.append("has gaps" if node.type == "run" else "other runs may have made or used it")
    if any(isinstance(member, RunNode) and member.possible_runs for member in stack.members):
        lines.append("other runs may have used its files")
    lines = [line for line in lines if line not in ("", stack.title)]
    return Box(key, stack.title, lines, "activity" if node.type == "run" else "entity")
