"""Lays out a directed graph in layers, top to bottom. Nothing here recurses.

Nodes take the even rows. An edge gets a slot of its own in each row that it crosses, so that it
passes between the nodes and its label has room.
"""

from bisect import bisect, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from random import Random
from statistics import fmean, median

_GAP = 14.0
_ROW_GAP = 24.0
_SWEEPS = 12
_STARTS = 16
# Slots grow with the square of a chain whose links share an input, so long edges go without.
_MAX_SLOTS = 40_000
_MAX_VISITS = 20_000  # slots times sweeps, so a large graph gets fewer sweeps

Size = tuple[float, float]


@dataclass(eq=False)
class Slot:
    """Room for a node, a label or a passing edge. `x` and `y` are its centre."""

    width: float
    height: float
    row: int
    x: float = 0.0
    y: float = 0.0
    row_height: float = 0.0
    above: list["Slot"] = field(default_factory=list, repr=False)
    below: list["Slot"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Layout:
    nodes: list[Slot]
    routes: list[list[Slot]]  # for each edge, top first; empty for a loop, or if slots ran out
    width: float
    height: float


def lay_out(
    sizes: Sequence[Size], edges: Sequence[tuple[int, int]], labels: Sequence[Size]
) -> Layout:
    """Place each source above its targets, except on the edges that close a cycle."""
    order = _topological(len(sizes), edges)
    place = {node: position for position, node in enumerate(order)}
    downward = [(a, b) if place[a] <= place[b] else (b, a) for a, b in edges]
    layers = _layers(order, downward)
    nodes = [Slot(*size, 2 * layer) for size, layer in zip(sizes, layers, strict=True)]

    routes: list[list[Slot]] = [[] for _ in edges]
    spare = _MAX_SLOTS
    spans = [layers[b] - layers[a] for a, b in downward]
    for edge in sorted(range(len(edges)), key=spans.__getitem__):
        spare -= 2 * max(spans[edge] - 1, 0)
        if spans[edge] and (spans[edge] == 1 or spare >= 0):
            top, bottom = (nodes[end] for end in downward[edge])
            route = routes[edge] = [Slot(0, 0, row) for row in range(top.row + 1, bottom.row)]
            labelled = route[2 * (len(route) // 4)]
            labelled.width, labelled.height = labels[edge]
            for upper, lower in pairwise([top, *route, bottom]):
                upper.below.append(lower)
                lower.above.append(upper)

    slots = [*nodes, *(slot for route in routes for slot in route)]
    sweeps = max(1, _MAX_VISITS // max(len(slots), 1))
    rows = _order(nodes, slots, sweeps)
    _place_columns(rows, min(sweeps, _SWEEPS))
    left = min((slot.x - slot.width / 2 for slot in slots), default=0)
    for slot in slots:
        slot.x -= left
    width = max((slot.x + slot.width / 2 for slot in slots), default=0)
    return Layout(nodes, routes, width, _place_rows(rows))


def _topological(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Sort nodes in reverse post-order, in which only an edge that closes a cycle points back."""
    targets: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        targets[source].append(target)
    seen, finished = set(), []
    stack = [(-1, iter(range(count)))]
    while stack:
        following = next((node for node in stack[-1][1] if node not in seen), None)
        if following is None:
            finished.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(targets[following])))
    return finished[-2::-1]


def _layers(order: list[int], edges: list[tuple[int, int]]) -> list[int]:
    below: list[list[int]] = [[] for _ in order]
    n_above, layers = [0] * len(order), [0] * len(order)
    for upper, lower in edges:
        if upper != lower:
            below[upper].append(lower)
            n_above[lower] += 1
    for node in order:
        for lower in below[node]:
            layers[lower] = max(layers[lower], layers[node] + 1)
    for node in reversed(order):  # sink each node whose edges get shorter by it
        if len(below[node]) > n_above[node]:
            layers[node] = min(layers[lower] for lower in below[node]) - 1
    return layers


def _order(nodes: list[Slot], slots: list[Slot], sweeps: int) -> list[list[Slot]]:
    """Order each row. The search gets stuck easily, so a small graph has several starts."""
    tries, shuffle = [], Random(0).shuffle
    for _ in range(max(1, min(_STARTS, sweeps // _SWEEPS))):
        tries.append(_reduce_crossings(_rows(nodes), min(sweeps, _SWEEPS)))
        if not tries[-1][0]:
            break
        for slot in slots:
            shuffle(slot.below)
    return min(tries, key=lambda result: result[0])[1]


def _rows(nodes: list[Slot]) -> list[list[Slot]]:
    """Fill the rows in depth-first order, in which a tree has no crossings."""
    rows: list[list[Slot]] = [[] for _ in range(max((n.row for n in nodes), default=-1) + 1)]
    seen, stack = set(), [node for node in nodes[::-1] if not node.above]
    while stack:
        slot = stack.pop()
        if slot not in seen:
            seen.add(slot)
            rows[slot.row].append(slot)
            stack += slot.below[::-1]
    return rows


def _reduce_crossings(rows: list[list[Slot]], sweeps: int) -> tuple[int, list[list[Slot]]]:
    """Sort each row by its neighbours' places, down then up. Returns crossings and the order."""

    def number(row: list[Slot]) -> None:
        for position, slot in enumerate(row):
            slot.x = (position + 0.5) / len(row)

    for row in rows:
        number(row)
    best, fewest = [list(row) for row in rows], _crossings(rows)
    for sweep in range(2 * sweeps):
        if not fewest:
            break
        is_upward = sweep % 2 == 1
        for row in rows[::-1] if is_upward else rows:
            near = {slot: (slot.below if is_upward else slot.above) or [slot] for slot in row}
            row.sort(key=lambda slot: fmean([other.x for other in near[slot]]))
            number(row)
        crossings = _crossings(rows)
        if crossings < fewest:
            best, fewest = [list(row) for row in rows], crossings
    return fewest, best


def _crossings(rows: list[list[Slot]]) -> int:
    total = 0
    for row in rows:
        ends: list[float] = []
        for x in (x for slot in row for x in sorted(lower.x for lower in slot.below)):
            total += len(ends) - bisect(ends, x)
            insort(ends, x)
    return total


def _place_columns(rows: list[list[Slot]], sweeps: int) -> None:
    for row in rows:
        _pack(row, [0.0] * len(row))
    for sweep in range(4 * sweeps):
        for row in rows[::-1] if sweep % 2 else rows:
            _pack(row, [median(n.x for n in slot.above + slot.below or [slot]) for slot in row])


def _pack(row: list[Slot], ideal_xs: list[float]) -> None:
    """Move slots as near their ideal x as order and gaps allow, by isotonic regression."""
    offsets = [0.0, *accumulate((a.width + b.width) / 2 + _GAP for a, b in pairwise(row))]
    blocks: list[tuple[float, int]] = []
    for ideal_x, offset in zip(ideal_xs, offsets, strict=False):
        total, count = ideal_x - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            earlier = blocks.pop()
            total, count = total + earlier[0], count + earlier[1]
        blocks.append((total, count))
    starts = (total / count for total, count in blocks for _ in range(count))
    for slot, start, offset in zip(row, starts, offsets, strict=False):
        slot.x = start + offset


def _place_rows(rows: list[list[Slot]]) -> float:
    """Set each y, and return the height. Rows lie further apart where edges go far sideways."""
    top = bottom = 0.0
    for row in rows:
        height = max((slot.height for slot in row), default=0)
        for slot in row:
            slot.y, slot.row_height = top + height / 2, height
        reach = max((abs(slot.x - n.x) for slot in row for n in slot.below), default=0)
        bottom = top + height
        top = bottom + _ROW_GAP + min(reach / 14, 3 * _ROW_GAP)
    return bottom
