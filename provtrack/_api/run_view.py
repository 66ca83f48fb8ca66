"""`RunView`: everything that can be asked of one run, or done to it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from provtrack import _display
from provtrack._api import arguments
from provtrack._api.run_tables import RunTables
from provtrack._errors import warn
from provtrack._format.derived import Note
from provtrack._storage.series.history import History

if TYPE_CHECKING:
    from prov.model import ProvDocument

    from provtrack._api.diagnosis import Diagnosis, Goodput
    from provtrack._api.forks import Fork
    from provtrack._api.live import LiveStatus
    from provtrack._api.reproduce import ReproduceResult
    from provtrack._api.saves import Direction, Save
    from provtrack._api.verify import VerifyResult


class RunView(RunTables):
    """One run in a store. Get one from `Store.run` or `Store.runs`.

    Every property and call reads what is on disk at that moment, so a live or killed run reads
    just as a finished one does.

    Tables are `pyarrow.Table`s. Those of logged values have the columns `name`, `context`, `step`,
    `rank`, `attempt`, `time` and `seq`, and are in logging order by attempt and rank. The values
    of one call share a `seq`. By default, readers hide the points that a later attempt logged
    again or rewound past. Once a run has ended, `metrics`, `phases`, `samples` and `system` warn
    of a name that it lacks, unless you also filter.
    """

    def fork(self, source: str | os.PathLike[str] | None = None) -> Fork | None:
        """Find the checkpoint of another run that this one started training from.

        Args:
            source: Which one, if that is not certain: the name, path or digest of an input, or
                the id or name of the run that saved it.

        Returns:
            The parent, its save and the step. None if no run in the store saved such a checkpoint.

        Raises:
            NotFoundError: It may be any of several checkpoints, or `source` names none.
        """
        from provtrack._api.forks import find_fork

        return find_fork(self, source)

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
        from provtrack._analysis.outliers import find_outliers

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
        from provtrack._analysis.phases.stragglers import find_stragglers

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

    def artifacts(self, *, history: History = "current") -> pa.Table:
        """List the inputs that the run used and the outputs that it saved, oldest first.

        Args:
            history: `"all"` includes the saves that a later attempt rewound past.

        Returns:
            A row for each use or save, with `name`, `kind`, `role` (`input` or `output`), `sha256`,
            `size_bytes`, `step`, `context`, `identity` (`content` or `description`), `stored`,
            `n_files`, `missing_ranks`, `path`, `metadata` (JSON), `rank`, `attempt`, `time`, `seq`
            and `pruned`.
        """
        from provtrack._storage import artifact_lookup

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
        from provtrack._storage import artifact_lookup
        from provtrack._storage.redacted import artifact_path

        with self._record() as record:
            item = artifact_lookup.find(
                record,
                arguments.names([name])[0],
                arguments.number("step", step),
                arguments.label("sha256", sha256),
            )
            return artifact_path(record, item, in_store=in_store, redacted=redacted)

    def find_save(
        self, name: str, *, step: int | Literal["last"] | None = None, sha256: str | None = None
    ) -> Save:
        """Pick exactly one save, as for `Store.set_alias`.

        Args:
            name: The artifact's name.
            step: The step of the save, or `"last"` for the newest.
            sha256: The digest of the save, or its first digits.

        Returns:
            The save.

        Raises:
            NotFoundError: No save fits, or several with different content do.
        """
        from provtrack._api.saves import find_save

        with self._record() as record:
            return find_save(record, name, step, sha256)

    def best_save(
        self,
        name: str | None = None,
        *,
        metric: str | None = None,
        direction: Direction | None = None,
    ) -> Save:
        """Pick the checkpoint at which a metric was best.

        A save gets the metric's value at its own step. Where the two count steps differently, it
        gets the value that was logged just before it, and its `score.inferred` is true.

        Args:
            name: The artifact. The default is any checkpoint or model, or else any output.
            metric: A metric, as `name` or `context/name`. The default is the one that was given
                to `define_metric`.
            direction: `"min"` or `"max"`. The default is that of `define_metric`.

        Returns:
            The save, with its `score`.

        Raises:
            NotFoundError: No save has a value, or it is unclear which metric or save is meant.

        Example:
            >>> from pathlib import Path
            >>> with provtrack.start_run() as run:
            ...     run.define_metric("loss", best="min")
            ...     for step, loss in enumerate([0.9, 0.4, 0.5]):
            ...         run.log({"loss": loss}, step=step)
            ...         _ = Path("model.pt").write_text(f"weights {step}")
            ...         run.log_artifact("model.pt", step=step)
            >>> provtrack.open_store().run(run.id).best_save().path().read_text()
            'weights 1'
        """
        from provtrack._api.saves import best_save

        with self._record() as record:
            return best_save(record, name, metric, direction)

    def prov(self) -> ProvDocument:
        """Build the run's W3C PROV graph, as a `prov.model.ProvDocument`."""
        from provtrack._prov.build import current_document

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

    def rename(self, name: str) -> None:
        """Give the run another name. Its id and its digest stay as they are.

        Args:
            name: The new name, which need not be unique.
        """
        from provtrack._api import maintenance

        maintenance.rename(self, name)

    def note(self, text: str | None = None, *, remove: int | None = None) -> list[Note]:
        """Add a note, which a word in a filter then finds. The run's digest stays as it is.

        Args:
            text: The note.
            remove: The number of a note to remove, from 1.

        Returns:
            The run's notes afterwards.

        Example:
            >>> provtrack.start_run().end()
            >>> store = provtrack.open_store()
            >>> _ = store.run("latest").note("Warmup was too short.")
            >>> [view.notes[0].text for view in store.runs("warmup")]
            ['Warmup was too short.']
        """
        from provtrack._api import maintenance

        maintenance.note(self, text, remove)
        return self.notes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunView) and other._paths == self._paths

    def __hash__(self) -> int:
        return hash(self._paths)

    def __repr__(self) -> str:
        return f"<RunView {self.id} {self.name!r} {self.status}>"

    def _repr_html_(self) -> str:
        return _display.run_as_html(self.path)
