"""`RunView`: everything that can be asked of one run, or done to it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from provtrack import _display
from provtrack._analysis.outliers import find_outliers
from provtrack._analysis.phases.stragglers import find_stragglers
from provtrack._api import arguments
from provtrack._api.suggestions import explain_missing_name
from provtrack._api.summary import run_summary, series_summaries
from provtrack._errors import NotFoundError, warn
from provtrack._format.derived import GapSummary, Summary
from provtrack._format.events import Status
from provtrack._format.paths import RunPaths
from provtrack._format.text import map_text, unescape
from provtrack._prov.build import current_document
from provtrack._storage import artifact_lookup
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.lookup import cached_summary, read_listing
from provtrack._storage.gaps import read_gaps
from provtrack._storage.redacted import artifact_path
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import History, read_rows
from provtrack._storage.series.reduce import COMBINE, Reduction, reduce_ranks
from provtrack._storage.series.samples import read_samples
from provtrack._storage.tables.columns import distinct_names

if TYPE_CHECKING:
    from prov.model import ProvDocument

    from provtrack._api.diagnosis import Diagnosis, Goodput
    from provtrack._api.live import LiveStatus
    from provtrack._api.reproduce import ReproduceResult
    from provtrack._api.verify import VerifyResult


class RunView:
    """One run in a store. Get one from `Store.run` or `Store.runs`.

    Every property and call reads what is on disk at that moment, so a live or killed run reads
    just as a finished one does.

    Tables are `pyarrow.Table`s. Those of logged values have the columns `name`, `context`, `step`,
    `rank`, `attempt`, `time` and `seq`, and are in logging order by attempt and rank. The values
    of one call share a `seq`. By default, readers hide the points that a later attempt logged
    again or rewound past. Once a run has ended, `metrics`, `phases`, `samples` and `system` warn
    of a name that it lacks, unless you also filter.
    """

    def __init__(self, paths: RunPaths, listing: Listing | None = None) -> None:
        self._paths, self._listing = paths, listing
        self._reported: set[str] = set()

    @property
    def id(self) -> str:
        """The run's id, which is unique in its store."""
        return self._paths.id

    @property
    def path(self) -> Path:
        """The run's folder in the store."""
        self._paths.refresh()
        return self._paths.root

    @property
    def name(self) -> str:
        """The run's name, which need not be unique."""
        return unescape(self._labels().name)

    @property
    def experiment(self) -> str:
        """The experiment that the run belongs to."""
        return unescape(self._labels().experiment)

    @property
    def group(self) -> str | None:
        """The label that the run shares with others, such as those of a sweep."""
        group = self._labels().group
        return None if group is None else unescape(group)

    @property
    def parent(self) -> str | None:
        """The id of the run that this one was forked from, or is a trial of."""
        return self._labels().parent

    @property
    def status(self) -> Status:
        """`running`, `finished`, `failed`, `interrupted` or `crashed`: that of the last attempt."""
        # Once every process has left its end, neither points nor the passing of time can change it.
        has_ended = self._listing is not None and self._listing.silent == []
        return (self._labels() if has_ended else self._state()).status

    @property
    def params(self) -> dict[str, Any]:
        """The params, with nested names joined by dots.

        Where a param has several values, this has the latest attempt's, from its lowest rank.
        """
        run = self._labels()
        params = run.params()
        return dict(map_text(params, unescape)) if "␛" in run.params_json else params

    @property
    def tags(self) -> list[str]:
        """The run's tags."""
        return [unescape(tag) for tag in self._labels().tags]

    @property
    def attempts(self) -> int:
        """How many times the run was started or resumed."""
        return self._state().attempts

    @property
    def ranks(self) -> int:
        """How many ranks joined the latest attempt."""
        return self._state().ranks

    @property
    def gaps(self) -> list[GapSummary]:
        """What provtrack could not see or keep. It is empty if nothing is known to be missing.

        Each gap has a `kind`, a `message`, the parts of the record that it `affects`, its
        `attempt`, and a `path` if it is about one file or folder.
        """
        with self._record() as record:
            return read_gaps(record)

    def describe(self, *, check: bool = True) -> dict[str, Any]:
        """Describe the run: attempts, ranks, failures, models, energy, gaps, warnings, damage.

        Args:
            check: Read up to 64 MiB of tables, to report any damage in them.

        Returns:
            Everything that `run.json` holds, up to date, as JSON values.
            `schemas/run.schema.json` describes them.
        """
        summary = run_summary(self._paths, check=check)
        return summary.model_dump(mode="json", exclude={"fingerprint"})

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
        names = arguments.names([name])
        with self._record() as record:
            summaries = series_summaries(record, cached_summary(self._paths), names)
            by_context = {summary.context: summary for summary in summaries}
            wanted = arguments.label("context", context)
            if wanted in by_context:
                return by_context[wanted]
            if context is None and len(summaries) == 1:
                return summaries[0]
            if summaries:
                raise NotFoundError(
                    f"In run {self.id}, {name!r} has the contexts {list(by_context)}. "
                    "Pass one of them as context=."
                )
            raise NotFoundError(self._explain_missing(record, "metrics", name))

    def metrics(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        reduce: Reduction | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Read the scalar points.

        Args:
            *names: The metrics to read. With none, all of them.
            context: Keep only this context.
            rank: Keep only this rank.
            history: `"all"` includes what a later attempt replaced.
            reduce: `mean`, `sum`, `min` or `max`. It combines each rank's k-th point at a step,
                and adds the column `n_ranks`. A NaN on any rank gives NaN.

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
        rows = self._rows("metrics", names, context, rank, history)
        self._warn_of_missing("metrics", names, rows, context, rank)
        return rows if reduce is None else reduce_ranks(rows, reduce)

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

    def outliers(
        self,
        top: int = 10,
        *,
        loss: str | None = None,
        ids: str | None = None,
        context: str | None = None,
    ) -> pa.Table:
        """Rank the samples by their loss, worst first, over all ranks and the current history.

        Args:
            top: How many samples to give.
            loss: A value of `log_samples`, or a metric with each batch's mean loss. The default
                is the value named `loss` in any case, or the only value. Where ids have no values,
                it is the metric named `loss`, or the only one with `loss` in its name.
            ids: An array from `log` with each batch's ids, for a run without `log_samples`.
            context: The context of the ids. The default is the only one, else `train` or
                `training` in any case, else what was logged with none.

        Returns:
            A row for each sample, with `sample`, `score`, `mean_loss`, `visits`, how many of those
            were `non_finite`, and the `method`, `name` and `context` that were used.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log_samples([7, 8], {"loss": [0.5, 3.0]}, step=0)
            >>> provtrack.open_store().run("latest").outliers(1)["sample"].to_pylist()
            [8]
        """
        count = arguments.number("top", top)
        with self._record() as record:
            return find_outliers(
                record,
                10 if count is None else count,
                loss=arguments.label("loss", loss),
                ids=arguments.label("ids", ids),
                context=arguments.label("context", context),
            )

    def stragglers(self) -> pa.Table:
        """Name the ranks that hold the others up. It warns if there was nothing to compare.

        Returns:
            A row for each slow `rank`, worst first, with its `host` and the innermost `phase` in
            which it lags. `cost_s` is the time that it added, and `share` is that as a part of the
            training time; slow ranks overlap, so their costs do not add up. `pattern` is `steady`
            or `intermittent`. A call takes `peer_s` on the other ranks, and `excess_s` longer in
            this rank's `slow_calls`, out of `calls`. `clock` is `device` if every phase has device
            time, and else `host`. `attempts` lists those in which it lagged.
        """
        with self._record() as record:
            report = find_stragglers(record)
        if report.why_not:
            warn(report.why_not)
        return report.as_table()

    def progress(self) -> LiveStatus | None:
        """Say where a live run is now. The cost does not grow with its history.

        Returns:
            Its step, pace, time left and latest metrics, or None if it is not running.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log({"loss": 0.5}, step=7)
            ...     _ = run.flush()
            ...     provtrack.open_store().run(run.id).progress().step
            7
        """
        from provtrack._api.live import status_of

        return status_of(self)

    def diagnose(self) -> Diagnosis:
        """Say why the run hangs, died, diverged or crawls, from its files alone.

        Returns:
            The findings, worst first, and what could not be checked.

        Example:
            >>> with provtrack.start_run() as run:
            ...     for step, loss in enumerate([0.9, 0.5, float("nan")]):
            ...         run.log({"loss": loss}, step=step)
            >>> [(each.kind, each.step) for each in provtrack.open_store().run(run.id).diagnose()]
            [('non_finite', 2)]
        """
        from provtrack._api.diagnosis import diagnose

        with self._record() as record:
            return diagnose(record)

    def goodput(
        self,
        *,
        tokens_per_step: float | None = None,
        flops_per_step: float | None = None,
        peak_flops_per_s: float | None = None,
    ) -> Goodput:
        """Split the wall time of all attempts into useful steps and what else it went on.

        Args:
            tokens_per_step: Over all ranks. By default it comes from a metric such as `tokens`.
            flops_per_step: Over all ranks, forward and backward. By default it comes from
                `log_model`, with the samples or the tokens of a step.
            peak_flops_per_s: Of each rank's device. By default it comes from the GPU's name.

        Returns:
            The parts, the slowdown from unequal work, and the rates of training.
        """
        from provtrack._api.diagnosis import goodput_of

        with self._record() as record:
            return goodput_of(
                record,
                tokens_per_step=tokens_per_step,
                flops_per_step=flops_per_step,
                peak_flops_per_s=peak_flops_per_s,
            )

    def breakdown(self, *, by_rank: bool = False) -> pa.Table:
        """Say where the time of a training step goes, from the run's phases.

        Args:
            by_rank: Give a row for each phase on each rank, and not one over all ranks.

        Returns:
            A row for each phase, with its `name`, `context`, `parent`, and the `part` of a step
            that its name stands for. `section` is `step` for a first row that sums up the whole
            step, `training` for times per step, and `evaluation` or `other` for times per call.
            `share` is of the step. `mean_s`, `p50_s`, `p95_s` and `p99_s` are over `count` steps
            or calls, and include the phases inside. `own_s` is the total of all `calls`, without
            those. Each time also has a `device_` column. The first row has `steps_per_s` and
            `samples_per_s`. `estimated` is true where only part of a long run was read.
        """
        from provtrack._api.timing import breakdown_table

        with self._record() as record:
            return breakdown_table(record, by_rank=by_rank)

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

    def artifacts(self, *, history: History = "current") -> pa.Table:
        """List the inputs that the run used and the outputs that it saved, oldest first.

        Args:
            history: `"all"` includes the saves that a later attempt rewound past.

        Returns:
            A row for each use or save, with `name`, `kind`, `role` (`input` or `output`), `sha256`,
            `size_bytes`, `step`, `context`, `identity` (`content` or `description`), `stored`,
            `n_files`, `missing_ranks`, `path`, `metadata` (JSON), `rank`, `attempt`, `time`, `seq`.
        """
        arguments.check_history(history)
        with self._record() as record:
            return artifact_lookup.as_table(record, history)

    def artifact_path(
        self,
        name: str,
        *,
        step: int | None = None,
        sha256: str | None = None,
        in_store: bool = False,
        redacted: bool = False,
    ) -> Path:
        """Find an artifact on this machine, and check its digest.

        Args:
            name: The artifact's name.
            step: The step of the save. The default is the newest save that lacks no shard.
            sha256: The digest of the save, or 8 or more of its first digits, for saves that share
                a step or have none.
            in_store: Return only a copy inside the store, never the original file.
            redacted: If the artifact held a secret, return the store's copy without it. That copy
                does not have the artifact's digest.

        Returns:
            A file or directory. It may lie inside the store, so copy it before you change it.

        Raises:
            NotFoundError: The run has no such save.
            StoreError: Its bytes have changed or gone.
        """
        with self._record() as record:
            item = artifact_lookup.find(
                record,
                arguments.names([name])[0],
                arguments.number("step", step),
                arguments.label("sha256", sha256),
            )
            return artifact_path(record, item, in_store=in_store, redacted=redacted)

    def prov(self) -> ProvDocument:
        """Build the run's W3C PROV graph, as a `prov.model.ProvDocument`."""
        with self._record() as record:
            return current_document(record)

    def export(
        self, path: str | os.PathLike[str], *, format: str | None = None, lineage: bool = False
    ) -> None:
        """Write the run as PROV, a picture, an RO-Crate, a model card, a table or a timeline.

        Args:
            path: The file, which is replaced atomically. An RO-Crate may also go to a new or
                empty directory. `"-"` is standard output.
            format: `prov-json`, `prov-n`, `prov-xml`, `turtle`, `json-ld`, `svg`, `dot`,
                `ro-crate`, `card`, `csv`, `parquet` or `perfetto`. By default the extension
                decides, and an unknown one gives `prov-json`.
            lineage: Also include every run upstream of this one.

        Example:
            >>> provtrack.start_run().end()
            >>> provtrack.open_store().run("latest").export("run.json")
            >>> provtrack.validate("run.json").ok
            True
        """
        from provtrack._api.export import export_run

        arguments.check_flags(lineage=lineage)
        export_run(self, path, format=format, lineage=lineage)

    def verify(self, *, expect: str | None = None, store_only: bool = False) -> VerifyResult:
        """Check the run's records, artifacts and inputs against their digests.

        Args:
            expect: The digest that the run must have, from an earlier check, or 12 or more of its
                first digits. Only this finds a change whose checksums were made anew.
            store_only: Leave out the inputs and outputs that lie outside the store.

        Returns:
            The findings and the run's digest. `.ok` is true if nothing has changed or is missing.

        Example:
            >>> provtrack.start_run().end()
            >>> provtrack.open_store().run("latest").verify().ok
            True
        """
        from provtrack._api.verify import verify_run

        arguments.check_flags(store_only=store_only)
        return verify_run(self._paths, expect=expect, store_only=store_only)

    def reproduce(
        self,
        *,
        execute: bool = False,
        scratch: str | os.PathLike[str] | None = None,
        extra: Sequence[str] = (),
        secrets: Sequence[str] = (),
        ignore: Sequence[str] = (),
        compare: Sequence[str] = (),
    ) -> ReproduceResult:
        """Plan how to make the run again and, with `execute=True`, do so and compare the two.

        The command comes from the store and is not sandboxed, so read the plan first. For a trial,
        only that trial is compared. For a command's run, its trials are too.

        Args:
            execute: Run the command in a scratch directory, as a child run.
            scratch: A new directory to work in, which is kept. The default is a temporary one,
                which is kept unless the result is identical.
            extra: Files or folders that the run needs and that are not on record.
            secrets: For each redacted secret in the command, and then for any in a kept text, the
                variable that holds it.
            ignore: Patterns of series or outputs that may differ.
            compare: Patterns of series or outputs to compare although they look like timings.

        Returns:
            The plan and, if the command was run, the verdict.

        Raises:
            RunStateError: With `execute=True`, something stands in the way. Nothing was run.
        """
        from provtrack._api.reproduce import reproduce

        arguments.check_flags(execute=execute)
        return reproduce(
            self._paths,
            execute=execute,
            scratch=scratch,
            extra=extra,
            secrets=secrets,
            ignore=ignore,
            compare=compare,
        )

    def tag(self, *add: str, remove: str | Sequence[str] = ()) -> list[str]:
        """Add and remove tags. The run's digest stays as it is.

        Args:
            *add: Tags to add.
            remove: Tags to remove.

        Returns:
            The run's tags afterwards.

        Example:
            >>> provtrack.start_run(tags=["draft"]).end()
            >>> provtrack.open_store().run("latest").tag("baseline", remove=["draft"])
            ['baseline']
        """
        from provtrack._api import maintenance

        arguments.check_separate("tag", add)
        return maintenance.tag(self._paths, add, remove)

    def _labels(self) -> Listing:
        """Return a listing whose name, params and tags are up to date."""
        self._paths.refresh()
        if self._listing is None or not self._listing.has_current_labels():
            self._listing = read_listing(self._paths)
        return self._listing

    def _state(self) -> Listing:
        """Return a listing whose status and counts are up to date too, which costs more."""
        self._paths.refresh()
        if self._listing is None or not self._listing.is_current(self._paths):
            self._listing = read_listing(self._paths)
        return self._listing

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
        if table != "metrics":
            return explain_missing_name(record, table, name)
        series = series_summaries(record, cached_summary(self._paths))
        return explain_missing_name(record, table, name, (each.name for each in series))

    @contextlib.contextmanager
    def _record(self) -> Iterator[RunRecord]:
        """Read the run's events afresh, and warn once of any damage that the block comes across."""
        if not self.path.is_dir():
            raise NotFoundError(f"Run {self.id} is no longer at {self.path}. Open the store again.")
        record = RunRecord(self._paths)
        yield record
        for damage in record.damage:
            if damage not in self._reported:
                self._reported.add(damage)
                warn(f"Run {self.id}: {damage}. What is intact was read.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunView) and other._paths == self._paths

    def __hash__(self) -> int:
        return hash(self._paths)

    def __repr__(self) -> str:
        return f"<RunView {self.id} {self.name!r} {self.status}>"

    def _repr_html_(self) -> str:
        return _display.run_as_html(self.path)
