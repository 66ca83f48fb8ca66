"""Draws boxes and arrows as SVG, in PROV's usual shapes and colours, with no system program."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import pairwise
from typing import Literal

from provtrack._exporters.pictures.layout import Size, Slot, lay_out
from provtrack._exporters.text import escape_controls

# Fill and outline.
COLOURS = {
    "entity": ("#FFFC87", "#808080"),
    "activity": ("#9FB1FC", "#3344CC"),
    "agent": ("#FED37F", "#9A6B12"),
}
_GREY = "#5B6270"
_MARGIN, _LINE_HEIGHT, _ROOF, _LOOP = 24, 15, 12, 34
_TITLE_PX, _TEXT_PX, _LABEL_PX = 13, 11, 10
_MAX_CHARACTERS = 44

Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    id: str
    title: str
    lines: Sequence[str] = ()
    shape: Literal["entity", "activity", "agent"] = "entity"


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    label: str = ""
    dashed: bool = False


def draw_svg(boxes: Iterable[Box], arrows: Iterable[Arrow]) -> str:
    """Draw each source above its targets. An id that only an arrow names gets a plain box.

    A long line of text is cut in the middle; the box's tooltip has all of it.
    """
    links = list(dict.fromkeys(arrows))
    by_id = {box.id: box for box in boxes}
    for end in (end for arrow in links for end in (arrow.source, arrow.target)):
        by_id.setdefault(end, Box(end, end))
    number = {name: position for position, name in enumerate(by_id)}
    edges = [(number[arrow.source], number[arrow.target]) for arrow in links]
    labels = [(_width(arrow.label, _LABEL_PX), 14.0 if arrow.label else 0) for arrow in links]
    layout = lay_out([_size(box) for box in by_id.values()], edges, labels)

    ends = [(layout.nodes[source], layout.nodes[target]) for source, target in edges]
    chains = []  # each edge's slots, from its upper box to its lower one
    for pair, route in zip(ends, layout.routes, strict=True):
        upper, lower = sorted(pair, key=lambda slot: slot.row)
        chains.append([upper, *route, lower])
    ports = _ports(chain for chain in chains if len(chain) > 2)
    width, paths, label_parts = layout.width, [], []
    for arrow, (source, target), chain, label in zip(links, ends, chains, labels, strict=True):
        if len(chain) > 2:
            points = _route_points(chain, ports)
            path = _curve(points if source is chain[0] else points[::-1])
            slot = max(chain[1:-1], key=lambda slot: slot.width)
            x, y = slot.x, slot.y
        else:
            path, (x, y) = _side_path(source, target)
            x += label[0] / 2
            width = max(width, x + label[0] / 2)
        dashes = ' stroke-dasharray="5 4"' if arrow.dashed else ""
        paths.append(f'<path d="{path}"{dashes} marker-end="url(#head)"/>')
        if arrow.label:
            label_parts.append(_rectangle(x, y, *label, 'fill="#FFFFFF" rx="3"'))
            label_parts.append(
                _text(arrow.label, x, y + 3.5, f'font-size="{_LABEL_PX}" fill="{_GREY}"')
            )

    width, height = round(width) + 2 * _MARGIN, round(layout.height) + 2 * _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" text-anchor="middle" '
        'font-family="Helvetica, Arial, Liberation Sans, DejaVu Sans, sans-serif">',
        '<defs><marker id="head" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="7" '
        f'markerHeight="7" orient="auto"><path d="M0 1L10 5L0 9z" fill="{_GREY}"/></marker></defs>',
        '<rect width="100%" height="100%" fill="#FFFFFF"/>',
        f'<g transform="translate({_MARGIN} {_MARGIN})">',
        f'<g fill="none" stroke="{_GREY}" stroke-width="1.1">',
        *paths,
        "</g>",
        *label_parts,
        *("".join(_box(*pair)) for pair in zip(by_id.values(), layout.nodes, strict=True)),
        "</g>",
        "</svg>\n",
    ]
    return "\n".join(parts)


def first_lines(lines: Sequence[str], max_lines: int) -> list[str]:
    """Cut a list to `max_lines`, of which the last then says how many were left out."""
    if len(lines) <= max_lines:
        return list(lines)
    return [*lines[: max_lines - 1], f"and {len(lines) - max_lines + 1} more"]


def shortened(text: str) -> str:
    """Make one line that fits a box."""
    text, half = escape_controls(text), _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}…{text[1 - half :]}"


def _width(text: str, size_px: float) -> float:
    """Guess a text's width generously, since the reader's font is not known."""
    return size_px * sum(map(_ems, shortened(text)))


@functools.cache
def _ems(character: str) -> float:
    if unicodedata.east_asian_width(character) in ("W", "F") or character in "mwMW@%…":
        return 1.0
    if character in " fijlrt.,:;'/()-":
        return 0.36
    return 0.74 if character.isupper() else 0.64


def _size(box: Box) -> Size:
    widths = [1.1 * _width(box.title, _TITLE_PX), *(_width(line, _TEXT_PX) for line in box.lines)]
    height = _LINE_HEIGHT * (1 + len(box.lines)) + 16 + (_ROOF if box.shape == "agent" else 0)
    return max(64, max(widths) + (32 if box.shape == "entity" else 22)), height


def _ports(chains: Iterable[list[Slot]]) -> dict[tuple[Slot, Slot], float]:
    """Spread the edges along the side of their box, in the order of their directions."""
    sides: dict[tuple[Slot, bool], list[Slot]] = defaultdict(list)
    for chain in chains:
        sides[chain[0], True].append(chain[1])
        sides[chain[-1], False].append(chain[-2])
    ports = {}
    for (node, _), others in sides.items():
        step = min(18, (node.width - 36) / len(others))
        for position, other in enumerate(sorted(others, key=lambda slot: slot.x)):
            ports[node, other] = node.x + step * (position - (len(others) - 1) / 2)
    return ports


def _route_points(chain: list[Slot], ports: dict[tuple[Slot, Slot], float]) -> list[Point]:
    """List an edge's points. It is upright in each row, so it bends only between the boxes."""
    top, bottom = chain[0], chain[-1]
    start, end = ports[top, chain[1]], ports[bottom, chain[-2]]
    points = [(start, top.y + top.height / 2), (start, top.y + top.row_height / 2 + 6)]
    for slot in chain[1:-1]:
        points += [(slot.x, slot.y - slot.row_height / 2), (slot.x, slot.y + slot.row_height / 2)]
    points += [(end, bottom.y - bottom.row_height / 2 - 6), (end, bottom.y - bottom.height / 2)]
    return points


def _curve(points: list[Point]) -> str:
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (y0 + y1) / 2
        bend = "L" if x0 == x1 else f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} "
        path += f"{bend}{x1:.1f} {y1:.1f}"
    return path


def _side_path(source: Slot, target: Slot) -> tuple[str, Point]:
    """Return the path of a loop or of an edge with no route, and the place of its label."""
    x0, y0 = source.x + source.width / 2, source.y - 5
    x1, y1 = target.x + target.width / 2, target.y + 5
    far = max(x0, x1) + _LOOP
    path = f"M{x0:.1f} {y0:.1f}C{far:.1f} {y0 - 14:.1f} {far:.1f} {y1 + 14:.1f} {x1:.1f} {y1:.1f}"
    return path, (far - 4, source.y)


def _box(box: Box, slot: Slot) -> Iterator[str]:
    paint = 'fill="{}" stroke="{}"'.format(*COLOURS[box.shape])
    left, right = slot.x - slot.width / 2, slot.x + slot.width / 2
    top, bottom = slot.y - slot.height / 2, slot.y + slot.height / 2
    tooltip = "\n".join(escape(escape_controls(line)) for line in (box.title, *box.lines))
    yield f'<g class="{box.shape}"><title>{tooltip}</title>'
    if box.shape == "agent":
        eaves = top + _ROOF
        corners = [(slot.x, top), (right, eaves), (right, bottom), (left, bottom), (left, eaves)]
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
        yield f'<polygon points="{points}" {paint}/>'
        top = eaves
    else:
        radius = min(slot.height / 2, 24) if box.shape == "entity" else 0
        yield _rectangle(slot.x, slot.y, slot.width, slot.height, f'rx="{radius}" {paint}')
    yield _text(box.title, slot.x, top + 20, f'font-size="{_TITLE_PX}" font-weight="bold"')
    for position, line in enumerate(box.lines, 1):
        yield _text(line, slot.x, top + 20 + _LINE_HEIGHT * position, f'font-size="{_TEXT_PX}"')
    yield "</g>"


def _rectangle(x: float, y: float, width: float, height: float, style: str) -> str:
    place = f'x="{x - width / 2:.1f}" y="{y - height / 2:.1f}"'
    return f'<rect {place} width="{width:.1f}" height="{height:.1f}" {style}/>'


def _text(text: str, x: float, y: float, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(shortened(text))}</text>'
