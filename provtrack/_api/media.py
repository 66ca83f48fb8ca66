"""A run's images, histograms and texts, each as a series of frames by step."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._analysis.curves.heat_maps import HistogramMap, histogram_map
from provtrack._analysis.curves.ranks import RowGroups
from provtrack._api.run_view import RunView
from provtrack._format.tables import CONSOLE_CONTEXT, CONSOLE_STREAMS, RANK_STREAMS

__all__ = ["KINDS", "HistogramMap", "Kind", "RowGroups", "is_console", "map_of", "read_frames"]

Kind = Literal["image", "histogram", "text"]
KINDS: tuple[Kind, ...] = ("image", "histogram", "text")


def read_frames(view: RunView, kind: Kind) -> RowGroups:
    """Return the rows of each name and context, by step."""
    rows = {"image": view.images, "text": view.texts, "histogram": view.arrays}[kind]()
    if kind == "histogram":
        rows = rows.filter(pc.equal(rows["dtype"], "histogram"))
    return RowGroups(rows.sort_by("step"), "name", "context")


def is_console(name: str, context: str | None) -> bool:
    return context == CONSOLE_CONTEXT and name in (*CONSOLE_STREAMS, *RANK_STREAMS)


def map_of(histograms: pa.Table) -> HistogramMap:
    """Map one series of histograms over its steps. Those of several ranks are added up."""
    bins = [np.reshape(each.values.to_numpy(), (-1, 3)) for each in histograms["value"]]
    return histogram_map(histograms["step"].to_numpy(), bins)
