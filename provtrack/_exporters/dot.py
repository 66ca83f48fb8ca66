"""The folded graph, for Graphviz."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._api.run_view import RunView
from provtrack._exporters.pictures.drawing import COLOURS, shortened
from provtrack._exporters.pictures.folding import fold
from provtrack._exporters.text import escape_controls

_SHAPES = {
    "entity": 'shape=box, style="filled,rounded"',
    "activity": "shape=box, style=filled",
    "agent": "shape=house, style=filled",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_LONGEST_TOOLTIP = 1000  # Graphviz refuses a string of more than 16 kB


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    boxes, arrows = fold([view.prov() for view in views])
    names = {box.id: f"n{number}" for number, box in enumerate(boxes)}
    lines = [
        'node [fontname="Helvetica", fontsize=11]',
        'edge [fontname="Helvetica", fontsize=9, color="#5B6270", fontcolor="#5B6270"]',
    ]
    for box in boxes:
        label = _quoted(*map(shortened, (box.title, *box.lines)))
        tooltip = _quoted(escape_controls(box.title)[:_LONGEST_TOOLTIP])
        paint = 'fillcolor="{}", color="{}"'.format(*COLOURS[box.shape])
        style = f"{_SHAPES[box.shape]}, {paint}"
        lines.append(f"{names[box.id]} [label={label}, tooltip={tooltip}, {style}]")
    for arrow in arrows:
        style = f"label={_quoted(arrow.label)}" + ", style=dashed" * arrow.dashed
        lines.append(f"{names[arrow.source]} -> {names[arrow.target]} [{style}]")
    body = "".join(f"  {line};\n" for line in lines)
    file.write(f"digraph provenance {{\n{body}}}\n".encode())


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'
