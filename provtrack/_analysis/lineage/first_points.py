"""How a writer's metrics begin. Only its first points are read, however long the run is."""

from collections import Counter
from dataclasses import dataclass

from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._storage.run import Attempt, RunRecord
from provtrack._storage.tables.segments import in_logging_order, read_segment, segments_by_writer

Series = tuple[str, str | None]  # a name and its context
_MAX_POINTS = 30_000


@dataclass(frozen=True)
class Curve:
    """The start of a series that has points at two steps or more."""

    first_step: int
    second_step: int
    second_seq: int

    def goes_on_from(self, step: int) -> bool:
        """Tell whether it begins at that step or at the next one that it logs, and not at 0."""
        interval = self.second_step - self.first_step
        return self.first_step > interval and 0 <= self.first_step - step <= interval


class FirstPoints:
    """Reads the curves of one run's writers, each once."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._segments = {str(w): s for w, s in segments_by_writer(record, "metrics").items()}
        self._curves: dict[str, dict[Series, Curve]] = {}

    def of_attempt(self, attempt: Attempt) -> dict[Series, Curve]:
        """Return the curves of the lowest rank that has any."""
        return next(filter(None, (self.of_writer(str(rank.id)) for rank in attempt.ranks)), {})

    def of_writer(self, writer: str) -> dict[Series, Curve]:
        if writer not in self._curves:
            self._curves[writer] = self._read(writer)
        return self._curves[writer]

    def _read(self, writer: str) -> dict[Series, Curve]:
        first_steps: dict[Series, int] = {}
        counts: Counter[Series] = Counter()
        curves: dict[Series, Curve] = {}
        for segment in self._segments.get(writer, []):
            rows = in_logging_order([read_segment(self._record, "metrics", segment)])
            columns = rows.select(["name", "context", "step", "seq"]).slice(0, _MAX_POINTS)
            for name, context, given, seq in zip(*columns.to_pydict().values(), strict=True):
                series = name, context
                step = counts[series] if given is None else given
                counts[series] += 1
                if first_steps.setdefault(series, step) != step and series not in curves:
                    curves[series] = Curve(first_steps[series], step, seq)
            if counts.total() >= _MAX_POINTS:
                break
        return curves


def counts_optimiser_steps(series: Series) -> bool:
    """Tell whether autolog logs this series as each step of the optimiser is taken."""
    return series in (("loss", AUTOLOG_CONTEXT), ("lr", AUTOLOG_CONTEXT))
