"""Writes boxes and arrows in the DOT language, for Graphviz to lay out."""

from collections.abc import Sequence

from provtrack._exporters.pictures.svg import COLOURS, Arrow, Box, shortened
from provtrack._exporters.text import escape_controls

_SHAPES = {
    "entity": 'shape=box, style="filled,rounded"',
    "activity": "shape=box, style=filled",
    "agent": "shape=house, style=filled",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_MAX_TOOLTIP_LENGTH = 1000  # Graphviz refuses a string of more than 16 kB


def draw_dot(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> str:
    names = {box.id: f"n{number}" for number, box in enumerate(boxes)}
    lines = [
        'node [fontname="Helvetica", fontsize=11]',
        'edge [fontname="Helvetica", fontsize=9, color="#5B6270", fontcolor="#5B6270"]',
    ]
    for box in boxes:
        label = _quoted(*map(shortened, (box.title, *box.lines)))
        tooltip = _quoted(escape_controls(box.title)[:_MAX_TOOLTIP_LENGTH])
        paint = 'fillcolor="{}", color="{}"'.format(*COLOURS[box.shape])
        style = f"{_SHAPES[box.shape]}, {paint}"
        lines.append(f"{names[box.id]} [label={label}, tooltip={tooltip}, {style}]")
    for arrow in arrows:
        style = f"label={_quoted(arrow.label)}"
        if arrow.dashed:
            style += ", style=dashed"
        lines.append(f"{names[arrow.source]} -> {names[arrow.target]} [{style}]")
    body = "".join(f"  {line};\n" for line in lines)
    return f"digraph provenance {{\n{body}}}\n"


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'
