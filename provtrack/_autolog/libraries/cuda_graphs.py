"""Follows training steps that are captured as CUDA graphs. A replay is a step; a capture is not."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from provtrack._autolog.optimisers import OptimiserRecord
from provtrack._autolog.patching import watch


class CapturedLoss(NamedTuple):
    """A backward pass. Each replay writes its loss into this tensor."""

    tensor: Any


class CapturedStep(NamedTuple):
    """An optimiser's step. A rate that is a number is fixed in the graph, and a tensor is not."""

    optimiser: OptimiserRecord
    rates: list[Any]


Captured = list[CapturedLoss | CapturedStep]


class Graphs:
    """Remembers the passes and steps in each graph, without keeping any graph alive."""

    def __init__(
        self, before_replay: Callable[[], None], after_replay: Callable[[Captured], None]
    ) -> None:
        # Of the graph that is being captured. A capture reaches autograd's threads too.
        self.capturing: Captured | None = None
        self._captured: weakref.WeakKeyDictionary[Any, Captured] = weakref.WeakKeyDictionary()
        self._on_begin, self._on_end = before_replay, after_replay

    def install(self, graph_class: Any) -> None:
        watch(graph_class, "capture_begin", after=self._after_capture_begin)
        watch(graph_class, "capture_end", always=self._after_capture_end)
        watch(graph_class, "reset", after=lambda _, graph: self._captured.pop(graph, None))
        watch(graph_class, "replay", before=self._before_replay, after=self._after_replay)

    def _after_capture_begin(self, result: None, graph: Any, *_: object, **__: object) -> None:
        self.capturing = self._captured[graph] = []

    def _after_capture_end(self) -> None:
        self.capturing = None

    def _before_replay(self, graph: Any) -> None:
        if self._captured.get(graph):  # torch.compile's own graphs hold neither
            self._on_begin()

    def _after_replay(self, result: None, graph: Any) -> None:
        captured = self._captured.get(graph)
        if captured:
            self._on_end(captured)
