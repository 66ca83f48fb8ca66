"""The lineage of some runs, and of one run or file: graphs that are folded and laid out."""

from typing import Any

from provtrack._api.lineage_pictures import Diagram, Direction, Recorded, Tracer
from provtrack._viewer.source import StoreSource

_BOX_WIDTH_PX, _BOX_HEIGHT_PX = 190, 52
_SHADOW_PX = 6  # more room beside each box, for the shadow of a stack


def lineage(source: StoreSource, run: str, others: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return all that lies upstream and downstream of the runs. Edges point downstream."""
    return _as_response(_tracer(source).around([run, *others]))


def trace(
    source: StoreSource,
    direction: Direction,
    run: str | None = None,
    sha256: str | None = None,
    path: str | None = None,
) -> dict[str, Any]:
    """Return what `provtrack why` or `impact` finds for a run, or else for a recorded file."""
    target = Recorded(path or "", sha256, path) if run is None else source.run(run).view
    found = _tracer(source).trace(target, direction)
    about = {"root": found.root, "notes": found.notes, "cautions": found.cautions}
    return _as_response(found.diagram) | about


def _tracer(source: StoreSource) -> Tracer:
    box_size = _BOX_WIDTH_PX + _SHADOW_PX, _BOX_HEIGHT_PX
    return source.of_store("tracer", lambda: Tracer(source.store, box_size))


def _as_response(placed: Diagram) -> dict[str, Any]:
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
