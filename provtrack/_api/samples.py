"""One per-sample value of a run in one context: its outliers, its batches, and one id's visits."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from provtrack._analysis.outliers import rank_samples
from provtrack._analysis.outliers.source import LossSource, choose_source, sample_series
from provtrack._api.run_view import RunView
from provtrack._api.series import Memo, Metric
from provtrack._errors import NotFoundError
from provtrack._format.derived import Summary
from provtrack._storage.series.losses import is_loss, is_of_training, names_evaluation

# A value's name and its context. Ids that were logged with no value have no name.
SampleSeries = tuple[str | None, str | None]
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # as Python writes it: "007" is another id than 7


@dataclass(frozen=True)
class Ranking:
    rows: list[dict[str, Any]]  # those of `RunView.outliers`
    cautions: list[str]
    why_not: str | None = None


class SampleReader:
    """With `is_small`, all samples are read once and kept, and else each question reads files."""

    def __init__(self, view: RunView, memo: Memo, *, is_small: bool) -> None:
        self._view, self._memo, self._is_small = view, memo, is_small

    def series(self) -> list[SampleSeries]:
        """List what was logged. The one that `RunView.outliers` would choose is first."""

        def read() -> list[SampleSeries]:
            with self._view._record() as record:
                found = sample_series(record)
                try:
                    source = choose_source(record, loss=None, ids=None, context=None)
                except NotFoundError:
                    return sorted(found, key=lambda series: not is_loss(series[0] or ""))
            first = source.loss if source.is_per_sample else None, source.context
            return sorted(found, key=lambda series: series != first)

        return self._memo("sample series", read)

    def outliers(self, series: SampleSeries | None, top: int) -> Ranking:
        def rank() -> Ranking:
            name, context = series or (None, None)
            with self._view._record() as record:
                try:
                    source = (
                        LossSource(name, context)
                        if name is not None
                        else choose_source(record, loss=None, ids=None, context=context)
                    )
                    if series is not None and source.context != context:
                        return Ranking([], [], "These ids have no loss and no context.")
                    rows, cautions = rank_samples(record, source, top)
                except NotFoundError as error:
                    return Ranking([], [], str(error))
            return Ranking(rows.to_pylist(), cautions)

        return self._memo(("outliers", series, top), rank)

    def batch(self, series: SampleSeries, step: int) -> pa.Table:
        """Return a step's samples, worst first."""
        rows = self._rows(series, "step", step)
        # NaN is the worst, and a sample that has no value sorts last.
        value = pc.fill_null(rows["value"], -np.inf).to_numpy()
        return rows.take(np.argsort(-np.nan_to_num(value, nan=np.inf), kind="stable"))

    def visits(self, series: SampleSeries, sample: str) -> pa.Table:
        """Return the rows of one sample. An integer id comes as text, to stay exact."""
        if _INTEGER.fullmatch(sample) and -(2**63) <= int(sample) < 2**63:
            rows = self._rows(series, "sample", int(sample))
            if rows.num_rows:
                return rows
        return self._rows(series, "sample", sample)

    def _rows(self, series: SampleSeries, column: str, value: Any) -> pa.Table:
        def of_series(rows: pa.Table) -> pa.Table:
            for key, label in zip(("name", "context"), series, strict=True):
                is_it = rows[key].is_null() if label is None else pc.equal(rows[key], label)
                rows = rows.filter(is_it)
            return rows

        if not self._is_small:
            return of_series(self._view.samples(context=series[1], **{column: value}))
        rows = self._memo(("samples", series), lambda: of_series(self._view.samples()))
        return rows.filter(pc.equal(rows[column].cast(pa.string()), str(value)))


def losses_beside(series: SampleSeries, summaries: list[Summary]) -> list[Metric]:
    """List the losses whose steps may be those of these samples, the likeliest first."""
    name, context = series
    is_training = not names_evaluation(context or "")
    losses = [s for s in summaries if is_loss(s.name) and is_of_training(s) == is_training]
    losses.sort(key=lambda s: (s.context != context, s.name != name, -s.count))
    return [(loss.name, loss.context) for loss in losses]
