"""One run, read. A live or killed run reads just as a finished one does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from provtrack import _display
from provtrack._analysis.outliers import find_outliers
from provtrack._analysis.phases.stragglers import find_stragglers
from provtrack._api import arguments
from provtrack._api.suggestions import explain_missing_name
from provtrack._errors import NotFoundError, warn
from provtrack._format.derived import Energy, RunSummary, Summary
from provtrack._format.events import Status
from provtrack._format.paths import RunPaths
from provtrack._format.text import escape, map_text, unescape
from provtrack._prov.build import build_document
from provtrack._storage import artifact_access
from provtrack._storage.catalog.cached import cached_summary, is_final
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.lookup import read_listing
from provtrack._storage.catalog.stamps import refresh_remote
from provtrack._storage.gc_pause import gc_paused
from provtrack._storage.run import RunRecord
from provtrack._storage.series.energy import total_energy
from provtrack._storage.series.history import History, read_rows
from provtrack._storage.series.reduce import COMBINE, Reduction, reduce_ranks
from provtrack._storage.series.samples import read_samples
from provtrack._storage.series.summaries import summarise
from provtrack._storage.tables.chunks import names_among
from provtrack._storage.tables.segments import check_files

if TYPE_CHECKING:
    from prov.model import ProvDocument


class RunView:
    """A run in a store. Every property and call reads what is on disk at that moment.

    Tables are `pyarrow.Table`s. A filter left at None means all. `history="current"` hides what a
    later attempt logged again or rewound past; `"all"` hides nothing.
    """

    def __init__(self, paths: RunPaths, listing: Listing | None = None) -> None:
        self._paths, self._listing = paths, listing
        self._reported: set[str] = set()

    @property
    def id(self) -> str:
        return self._paths.id

    @property
    def path(self) -> Path:
        return self._paths.root

    @property
    def name(self) -> str:
        return unescape(self._labels().name)

    @property
    def experiment(self) -> str:
        return unescape(self._labels().experiment)

    @property
    def group(self) -> str | None:
        group = self._labels().group
        return group and unescape(group)

    @property
    def parent(self) -> str | None:
        """The id of the run that this one was forked from."""
        return self._labels().parent

    @property
    def status(self) -> Status:
        # Once every process has left its end, neither points nor the passing of time can change it.
        has_ended = self._listing is not None and self._listing.silent == []
        return (self._labels() if has_ended else self._state()).status

    @property
    def params(self) -> dict[str, Any]:
        """Flat, with dots. The latest attempt's value wins, and among its ranks the lowest's."""
        run = self._labels()
        params = run.params()
        return dict(map_text(params, unescape)) if "␛" in run.params_json else params

    @property
    def tags(self) -> list[str]:
        return [unescape(tag) for tag in self._labels().tags]

    @property
    def attempts(self) -> int:
        return self._state().attempts

    @property
    def ranks(self) -> int:
        """How many ranks joined the latest attempt."""
        return self._state().ranks

    def describe(self, *, check: bool = True) -> dict[str, Any]:
        """Everything that run.json holds, up to date, as JSON values.

        It reads up to 64 MiB of tables to name any damage in them, unless `check` is false.
        """
        with gc_paused():
            cached = cached_summary(self._paths)
            if not check and cached and cached.series is not None and is_final(cached):
                return cached.model_dump(mode="json", exclude={"fingerprint"})
            record = RunRecord(self._paths)
            series, energy = _series(record, cached), _energy(record, cached)
            if check:
                check_files(record)
            summary = record.summary().model_copy(update={"series": series, "energy": energy})
            return summary.model_dump(mode="json", exclude={"fingerprint"})

    def summary(self, name: str, *, context: str | None = None) -> Summary:
        """Count, last, min, max and best of a series: current history, ranks averaged."""
        names = arguments.names([name])
        with self._record() as record:
            found = _series(record, cached_summary(self._paths), names)
            exact = [each for each in found if each.context == arguments.label("context", context)]
            if exact or (context is None and len(found) == 1):
                return (exact or found)[0]
            if found:
                raise NotFoundError(
                    f"In run {self.id}, {name!r} has the contexts "
                    f"{[each.context for each in found]}. Pass one of them as context=."
                )
            raise NotFoundError(self._no_such(record, "metrics", name))

    def metrics(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        reduce: Reduction | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Every scalar point, by attempt and rank, in logging order.

        `reduce` combines each rank's k-th point at a step, and adds the column `n_ranks`.
        """
        arguments.choice("reduce", reduce, [None, *COMBINE])
        rows = self._rows("metrics", names, context, rank, history)
        self._warn_of_absent("metrics", names, rows, context, rank)
        return rows if reduce is None else reduce_ranks(rows, reduce)

    def arrays(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Logged lists and arrays. `value` is flat, in row-major order; `shape` has the rest."""
        return self._rows("arrays", names, context, rank, history)

    def texts(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Logged strings."""
        return self._rows("texts", names, context, rank, history)

    def images(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Logged images. `value` is a PNG file."""
        return self._rows("images", names, context, rank, history)

    def phases(
        self,
        *names: str,
        context: str | None = None,
        rank: int | None = None,
        history: History = "current",
    ) -> pa.Table:
        """Each timed phase, in the order in which they began. `time` is its start."""
        rows = self._rows("phases", names, context, rank, history)
        self._warn_of_absent("phases", names, rows, context, rank)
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
        """A row for each sample in each step, and for each of its values' `names`.

        The filters apply as the files are read, so a narrow question takes little memory.
        """
        arguments.choice("history", history, ["current", "all"])
        with self._record() as record:
            rows = read_samples(
                record,
                arguments.names(names),
                sample=escape(sample)
                if isinstance(sample, str)
                else arguments.number("sample", sample),
                step=arguments.number("step", step),
                context=arguments.label("context", context),
                rank=arguments.number("rank", rank),
                history=history,
            )
        self._warn_of_absent("samples", names, rows, sample, step, context, rank)
        return rows

    def outliers(
        self,
        top: int = 10,
        *,
        loss: str | None = None,
        ids: str | None = None,
        context: str | None = None,
    ) -> pa.Table:
        """The samples with the highest loss, worst first, over all ranks and current history.

        `loss` names a value of `log_samples`, or a metric with each batch's mean loss, from which
        the samples' are then estimated. `ids` names an array with each batch's ids, for a run
        that has no `log_samples`. The column `method` says which way was taken.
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
        """Each rank that holds the others up, with its host, phase and `cost_s`, worst first.

        It is empty when no rank lags, and warns if there was nothing to compare.
        """
        with self._record() as record:
            verdict = find_stragglers(record)
        if verdict.why_not:
            warn(verdict.why_not)
        return verdict.as_table()

    def system(self, *names: str, rank: int | None = None) -> pa.Table:
        """Sampled CPU, memory and GPU stats. A name ends in its unit."""
        rows = self._rows("system", names, None, rank, "all")
        self._warn_of_absent("system", names, rows, rank)
        return rows

    def artifacts(self, *, history: History = "current") -> pa.Table:
        """Each input used and each output saved, oldest first."""
        arguments.choice("history", history, ["current", "all"])
        with self._record() as record:
            return artifact_access.as_table(record, history)

    def artifact_path(
        self,
        name: str,
        *,
        step: int | None = None,
        sha256: str | None = None,
        in_store: bool = False,
    ) -> Path:
        """A local path to that save, the newest whole one by default, with its digest checked.

        `sha256` tells apart saves that share a step, or have none. The path may lie inside the
        store: read it, but copy it before changing it. With `in_store`, the place where a
        reference was is not looked at.
        """
        with self._record() as record:
            item = artifact_access.find(
                record,
                arguments.names([name])[0],
                arguments.number("step", step),
                arguments.label("sha256", sha256),
            )
        return artifact_access.local_path(self._paths.store, item, in_store=in_store)

    def prov(self) -> ProvDocument:
        """The run's W3C PROV graph."""
        with self._record() as record:
            energy = _energy(record, cached_summary(self._paths))
            return build_document(record, summarise(record), energy)

    def _labels(self) -> Listing:
        refresh_remote(self._paths)
        if self._listing is None or not self._listing.has_current_labels():
            self._listing = read_listing(self._paths)
        return self._listing

    def _state(self) -> Listing:
        refresh_remote(self._paths)
        if self._listing is None or not self._listing.is_current(self._paths):
            self._listing = read_listing(self._paths)
        return self._listing

    def _rows(
        self, table: str, names: Sequence[str], context: object, rank: object, history: History
    ) -> pa.Table:
        arguments.choice("history", history, ["current", "all"])
        with self._record() as record:
            return read_rows(
                record,
                table,
                arguments.names(names),
                context=arguments.label("context", context),
                rank=arguments.number("rank", rank),
                history=history,
            )

    def _warn_of_absent(
        self, table: str, names: Sequence[str], rows: pa.Table, *filters: object
    ) -> None:
        """Unless a filter, damage, or the run's being under way may explain it."""
        if not names or self._reported or any(each is not None for each in filters):
            return
        absent = set(arguments.names(names)).difference(names_among(rows))
        for name in sorted(absent) if absent and self.status != "running" else ():
            warn(self._no_such(RunRecord(self._paths), table, unescape(name)))

    def _no_such(self, record: RunRecord, table: str, name: str) -> str:
        if table != "metrics":
            return explain_missing_name(record, table, name)
        series = _series(record, cached_summary(self._paths))
        return explain_missing_name(record, table, name, (each.name for each in series))

    @contextlib.contextmanager
    def _record(self) -> Iterator[RunRecord]:
        """A fresh snapshot. Whatever damage the block comes across is warned of, once."""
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


def _series(
    record: RunRecord, cached: RunSummary | None, names: Sequence[str] = ()
) -> list[Summary]:
    if cached is None or cached.series is None:
        return [series.summary for series in summarise(record, names)]
    return [series for series in cached.series if not names or series.name in names]


def _energy(record: RunRecord, cached: RunSummary | None) -> Energy | None:
    return (cached and cached.energy) or total_energy(record)
