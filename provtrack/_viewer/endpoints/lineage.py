"""The endpoint for the lineage of some runs: a graph of runs and files, folded and laid out."""

from typing import Any

from provtrack._api.lineage_pictures import diagram
from provtrack._viewer.source import StoreSource

_BOX_WIDTH_PX, _BOX_HEIGHT_PX = 180, 48
_SHADOW_PX = 6  # more room beside each box, for the shadow of a stack


def lineage(source: StoreSource, run: str, others: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return all that lies upstream and downstream of the runs. Edges point downstream."""
    placed = diagram(source.store, [run, *others], (_BOX_WIDTH_PX + _SHADOW_PX, _BOX_HEIGHT_PX))
    return {
        "nodes": [vars(node) for node in placed.nodes],
        "edges": [
            {"from": start, "to": end, "note": edge.note}
            for (start, end), edge in placed.edges.items()
        ],
        "reached": placed.reached,
        "box_size": {"width": _BOX_WIDTH_PX, "height": _BOX_HEIGHT_PX},
        "boxes": [vars(box) for box in placed.boxes],
        "arrows": [vars(arrow) for arrow in placed.arrows],
    }
