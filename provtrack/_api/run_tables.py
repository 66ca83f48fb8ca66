"""The part of `RunView` that reads the values which a run logged."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pyarrow as pa

from provtrack._api import arguments
from provtrack._api.run_facts import RunFacts
from provtrack._errors import NotFoundError, warn
from provtrack._format.derived import Summary
from provtrack._format.text import unescape
from provtrack._storage.catalog.lookup import cached_summary
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.run import RunRecord, fingerprint
from provtrack._storage.series.history import History, read_rows
from provtrack._storage.series.reduce import COMBINE, Reduction, reduce_ranks
from provtrack._storage.tables.columns import distinct_names


class RunTables(RunFacts):
    """Has a method for each table of points."""

    def summary(self, name: str, *, context: str | None = None) -> Summary:
        """Sum up one metric over the current history, with its ranks averaged.

        Args:
            name: The metric.
            context: Its context, which is needed only if the name was logged in several.

        Returns:
            Its count and its last, least, greatest and best values.

        Raises:
            NotFoundError: The run has no such metric, or has it in several contexts.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.define_metric("loss", best="min")
            ...     for loss in (0.9, 0.4, 0.5):
            ...         run.log({"loss": loss})
            >>> summary = provtrack.open_store().run("latest").summary("loss")
            >>> summary.last, summary.best, summary.best_step
            (0.5, 0.4, 1)
        """
        from provtrack._api.summary import known_summaries, series_summaries

        names, wanted = arguments.names([name]), arguments.label("context", context)
        sources = fingerprint(self._paths)
        cached = cached_summary(self._paths, sources)
        summaries = known_summaries(self._paths, cached, sources, names)
        if not summaries:
            with self._record() as record, gc_paused():
                summaries = series_summaries(record, cached, names, sources)
                if not summaries:
                    raise NotFoundError(self._explain_missing(record, "metrics", name))
        by_context = {summary.context: summary for summary in summaries}
        if wanted in by_context:
            return by_context[wanted]
        if context is None and len(summaries) == 1:
            return summaries[0]
        raise NotFoundError(
            f"In run {self.id}, {name!r} has the contexts {list(by_context)}. "
            "Pass one of them as context=."
        )

    def metrics(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        reduce: Reduction | None = None,
        history: History = "current",
        inherit: bool | str | os.PathLike[str] = False,
    ) -> pa.Table:
        """Read the scalar points.

        Args:
            *names: The metrics to read. With none, all of them.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.
            reduce: `mean`, `sum`, `min` or `max`. It combines each rank's k-th point at a step,
                and adds the column `n_ranks`. A NaN on any rank gives NaN.
            inherit: Begin with the points that led up to the checkpoint which the run started
                from. Pass True, or a `source` as for `fork`. It adds the columns `run_id`, and
                `aligned_step`, which is negative for a parent if the run's steps begin again.

        Returns:
            A row for each point, with `value`, and `int_value` where an integer was logged.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log({"loss": 0.5}, step=10)
            >>> points = provtrack.open_store().run("latest").metrics("loss")
            >>> points.select(["step", "value"]).to_pylist()
            [{'step': 10, 'value': 0.5}]
        """
        arguments.choice("reduce", reduce, [None, *COMBINE])
        if inherit is False:
            rows = self._rows("metrics", names, context, rank, history)
            rows = rows if reduce is None else reduce_ranks(rows, reduce)
        else:
            from provtrack._api.forks import inherited_metrics

            rows = inherited_metrics(
                self, names, inherit, context=context, rank=rank, reduce=reduce, history=history
            )
        self._warn_of_missing("metrics", names, rows, context, rank)
        return rows

    def arrays(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Read the logged lists, arrays and histograms.

        Args:
            *names: The arrays to read. With none, all of them.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.

        Returns:
            A row for each array, with `shape`, `dtype`, and `value` as a flat list of floats in
            row-major order. Exact integers are in `int_value`, and strings in `text_value`.
        """
        return self._rows("arrays", names, context, rank, history)

    def texts(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Read the logged strings, which include captured console output.

        Args:
            *names: The texts to read. With none, all of them.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.

        Returns:
            A row for each string, in `value`.
        """
        return self._rows("texts", names, context, rank, history)

    def images(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Read the logged images.

        Args:
            *names: The images to read. With none, all of them.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.

        Returns:
            A row for each image, with `height`, `width`, and a PNG file in `value`.
        """
        return self._rows("images", names, context, rank, history)

    def phases(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Read the timed phases, in the order in which they began.

        Args:
            *names: The phases to read. With none, all of them.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.

        Returns:
            A row for each timed block, with `duration_s`, `device_duration_s`, and the enclosing
            phase in `parent`. `time` is its start.
        """
        rows = self._rows("phases", names, context, rank, history)
        self._warn_of_missing("phases", names, rows, context, rank)
        return rows

    def samples(
        self,
        *names: str,
        sample: int | str | None = None,
        step: int | None = None,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Read which samples each step saw.

        The filters apply as the files are read. With none, the whole table must fit in memory.

        Args:
            *names: The per-sample values to read. With none, all of them.
            sample: Keep only the sample with this id.
            step: Keep only this step.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.

        Returns:
            A row for each sample, step and name, with `sample` and `value`.
        """
        from provtrack._storage.series.samples import read_samples

        arguments.check_history(history)
        with self._record() as record:
            rows = read_samples(
                record,
                arguments.names(names),
                sample=arguments.sample_id(sample),
                step=arguments.number("step", step),
                context=arguments.label("context", context),
                rank=arguments.number("rank", rank),
                history=history,
            )
        self._warn_of_missing("samples", names, rows, sample, step, context, rank)
        return rows

    def system(self, *names: str, rank: int | None = None) -> pa.Table:
        """Read the sampled CPU, memory, disk, network and GPU stats.

        Args:
            *names: The stats to read. With none, all of them. A name ends in its unit.
            rank: Keep only what this rank sampled.

        Returns:
            A row for each reading, with `value`, `host`, `device` and `scope`.
        """
        rows = self._rows("system", names, None, rank, "all")
        self._warn_of_missing("system", names, rows, rank)
        return rows

    def _rows(
        self, table: str, names: Sequence[str], context: object, rank: object, history: History
    ) -> pa.Table:
        arguments.check_history(history)
        with self._record() as record:
            return read_rows(
                record,
                table,
                arguments.names(names),
                context=arguments.label("context", context),
                rank=arguments.number("rank", rank),
                history=history,
            )

    def _warn_of_missing(
        self, table: str, names: Sequence[str], rows: pa.Table, *filters: object
    ) -> None:
        """Warn of names that gave no rows, unless a filter, damage or a live run may be why."""
        if not names or self._reported or any(each is not None for each in filters):
            return
        absent = set(arguments.names(names)).difference(distinct_names(rows))
        if absent and self.status != "running":
            for name in sorted(absent):
                warn(self._explain_missing(RunRecord(self._paths), table, unescape(name)))

    def _explain_missing(self, record: RunRecord, table: str, name: str) -> str:
        from provtrack._api.suggestions import explain_missing_name
        from provtrack._api.summary import series_summaries

        if table != "metrics":
            return explain_missing_name(record, table, name)
        series = series_summaries(record, cached_summary(self._paths))
        return explain_missing_name(record, table, name, (each.name for each in series))
