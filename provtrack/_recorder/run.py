"""`Run`, the object that a training script logs to, and the functions that make one.

Each method's docstring also serves the module function of the same name. The methods begin with
`if writer := self._writer or self._open()`, which costs an open run no further call.
"""

import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self, TypeVar, cast

from provtrack import _display
from provtrack._errors import RunStateError
from provtrack._format.events import Adding, Alert, Definition, EndStatus, Params, Rewind, Severity
from provtrack._format.paths import WriterId
from provtrack._probes.launcher.placement import announced_rank
from provtrack._probes.redaction import Redactor
from provtrack._probes.sensors.reading import Probe, Sensor
from provtrack._probes.tree import existing_path
from provtrack._recorder.calls import checks, files
from provtrack._recorder.calls.bests import Bests
from provtrack._recorder.calls.dynamo import register_dynamo_skips, untraced
from provtrack._recorder.calls.params import flat_params, plain_metadata
from provtrack._recorder.calls.phases import Phase, Phases, new_phase
from provtrack._recorder.calls.watch import set_watch
from provtrack._recorder.disk.rotation import checked_keep
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.lifecycle.exits import ExitOutcome, outcome_of
from provtrack._recorder.lifecycle.handle import Handle, inherited_handle
from provtrack._recorder.lifecycle.rank import Rank
from provtrack._recorder.process_gaps import PROCESS_GAPS
from provtrack._recorder.sampling.sampler import as_sensor
from provtrack._recorder.switch import hooks_by_default
from provtrack._recorder.writer import END_TIMEOUT_S, FLUSH_TIMEOUT_S, Writer
from provtrack._storage.aliased_files import is_alias

StrPath = str | os.PathLike[str]
P = TypeVar("P", bound=StrPath)


@untraced
class Run:
    """One process's handle on a run. Get it from `start_run`; it is a context manager.

    Every method is thread-safe, and may be called from a signal handler. Each is also a module
    function, such as `provtrack.log`, which acts on the active run.

    Misuse raises a `ProvtrackError` at the call, and then nothing of that call is kept. Logging to
    a run that has ended raises `RunStateError`. A failing disk never raises: it gives a warning.

    A `Run` that is pickled into a worker process logs to the same run. Anywhere else, such as out
    of a checkpoint, it does nothing.
    """

    def __init__(self) -> None:
        self._state: Literal["inert", "rank", "worker", "ended"] = "inert"
        self._handle: Handle | None = None
        self._writer: Writer | None = None
        self._redactor: Redactor | None = None
        self._rank: Rank | None = None
        self._given_rank: int | None = None
        self._outer: Rank | None = None  # the rank of `provtrack run`, which outlasts this Run

    @property
    def id(self) -> str:
        """The run's id. It is empty under `PROVTRACK_DISABLED`."""
        return self.path.name if self._find_handle() else ""

    @property
    def path(self) -> Path:
        """The run's folder in the store."""
        handle = self._find_handle()
        return Path(handle.path if handle else os.devnull)

    @property
    def rank(self) -> int:
        """This process's rank, from 0. A worker process has the rank of its parent."""
        handle = self._find_handle()
        writer = WriterId.of(handle.writer) if handle else None
        if writer is not None:
            return writer.rank
        # So that `if run.rank == 0` still picks one rank when logging is disabled.
        return announced_rank() if self._given_rank is None else self._given_rank

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1. It is 2 in a run that was resumed once."""
        handle = self._find_handle()
        return handle.attempt if handle else 1

    @property
    def is_open(self) -> bool:
        """Whether the run accepts logging calls, as it does until it has ended.

        A run that does nothing, as under `PROVTRACK_DISABLED`, refuses no call and so stays open.
        """
        return self._state != "ended"

    @property
    def has_hooks(self) -> bool:
        """Whether process-wide hooks may be installed for this run. See `start_run`'s `hooks`."""
        rank = self._rank or self._outer
        if rank is not None:
            return rank.has_hooks
        return self._state == "worker" and hooks_by_default()

    def log(
        self,
        values: Mapping[str, Any],
        step: int | None = None,
        *,
        context: str | None = None,
        time: datetime | float | None = None,
    ) -> None:
        """Log numbers, strings, lists, arrays and tensors, as they are at this moment.

        Values are copied, and no autograd graph is held. Log a tensor on a GPU as it is, not its
        `item()`: the call does not wait for the device.

        Args:
            values: The values by name. Nested mappings flatten with `/`, and None is skipped.
            step: The step. Without one, a point's step is its position in its series.
            context: What the values were measured on, such as `"train"` or `"validation"`.
            time: A datetime or Unix seconds, for values that were measured earlier.

        Raises:
            BadTypeError: A name is not a string, or a value is of a type that cannot be logged.
            BadValueError: A value is past a limit, such as 4 million elements in an array.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log({"loss": 0.5, "top": {"k": 3}}, step=0, context="train")
            >>> provtrack.open_store().run(run.id).summary("top/k").last
            3.0
        """
        if not (writer := self._writer or self._open()):
            return None
        if time is None:
            return writer.points.log(values, step, context)
        return writer.points.log_at(values, step, context, checks.time_ns(time))

    def log_metric(
        self, name: str, value: Any, step: int | None = None, *, context: str | None = None
    ) -> None:
        """Log one value.

        Args:
            name: The name of its series.
            value: A value of any kind that `log` takes.
            step: The step. Without one, the point's step is its position in its series.
            context: What the value was measured on, such as `"train"` or `"validation"`.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log_metric("accuracy", 0.9, step=100, context="validation")
        """
        if writer := self._writer or self._open():
            writer.points.log_one(name, value, step, context)

    def log_image(
        self, name: str, value: Any, step: int | None = None, *, context: str | None = None
    ) -> None:
        """Log a picture of up to 8 million pixels, which is kept as PNG.

        Args:
            name: The name of its series.
            value: A Pillow image, a Matplotlib figure, or an array or tensor of shape (H, W),
                (C, H, W) or (H, W, C). Floats run from 0 to 1, and are stretched to fit if they
                lie outside that.
            step: The step, as for `log`.
            context: The context, as for `log`.
        """
        if writer := self._writer or self._open():
            writer.points.log_image(name, value, step, context)

    def log_histogram(
        self, name: str, value: Any, step: int | None = None, *, context: str | None = None
    ) -> None:
        """Log the distribution of some numbers, as the counts of the finite ones in 64 equal bins.

        Args:
            name: The name of its series.
            value: An array or tensor of any size.
            step: The step, as for `log`.
            context: The context, as for `log`.
        """
        if writer := self._writer or self._open():
            writer.points.log_histogram(name, value, step, context)

    def log_samples(
        self,
        ids: Any,
        values: Mapping[str, Any] | None = None,
        step: int | None = None,
        *,
        context: str | None = None,
    ) -> None:
        """Record which samples a step saw, so that you can ask later which of them hurt.

        Args:
            ids: The samples' ids, all int64 or all strings, in a list, array or tensor.
            values: Lists, arrays or tensors by name, each with one number a sample.
            step: The step, as for `log`.
            context: The context, as for `log`.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log_samples([17, 4], {"loss": [0.2, 3.1]}, step=0, context="train")
        """
        if writer := self._writer or self._open():
            writer.samples.log(ids, values, step, context)

    def phase(self, name: str, *, step: int | None = None, context: str | None = None) -> Phase:
        """Time a block or, as a decorator, each call: on the host, and on the GPU if one is in use.

        Phases nest, for each thread apart. Put them outside a `torch.compile`d function.
        `provtrack.phase` uses the run that is active when the phase begins, and outside a run a
        decorated function runs untimed.

        Args:
            name: Any name. Words such as `step`, `data`, `forward`, `backward` and `optimizer`
                give it a meaning in the breakdown of a step.
            step: The step. It defaults to that of the enclosing phase.
            context: The context. It defaults to that of the enclosing phase.

        Returns:
            A context manager, which also decorates a function that is no generator or coroutine.

        Example:
            >>> with provtrack.start_run() as run:
            ...     with run.phase("step", step=0), run.phase("forward"):
            ...         loss = sum([1, 2])
        """
        writer = self._writer
        return new_phase(writer.phases if writer else self._phases, name, step, context)

    def mark(self, name: str, *, step: int | None = None, context: str | None = None) -> None:
        """Record the time since this thread's last mark, or since the run began, as a phase.

        Marks suit the wait for a data loader, which no block can enclose.

        Args:
            name: The name of the phase that has just ended, as for `phase`.
            step: The step. It defaults to that of the enclosing phase.
            context: The context. It defaults to that of the enclosing phase.
        """
        if writer := self._writer or self._open():
            writer.phases.mark(name, step, context)

    def log_phase(
        self,
        name: str,
        *,
        start: datetime | float,
        duration_s: float,
        step: int | None = None,
        context: str | None = None,
    ) -> None:
        """Record a phase that was timed elsewhere, as by a profiler. Such phases may overlap.

        Args:
            name: Its name, as for `phase`.
            start: When it began, as a datetime or Unix seconds.
            duration_s: How long it took.
            step: The step.
            context: The context, as for `log`.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log_phase("forward", start=1_800_000_000, duration_s=0.25, step=0)
        """
        if writer := self._writer or self._open():
            writer.phases.log(name, start, duration_s, step, context)

    def alert(self, title: str, text: str = "", *, level: Severity = "warning") -> None:
        """Record a message for `provtrack monitor` to pass on. This call itself sends nothing.

        Args:
            title: What has happened, in a line.
            text: Any details.
            level: `"info"`, `"warning"` or `"error"`.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.alert("Accuracy fell", "0.61, from 0.93")
        """
        if writer := self._writer or self._open():
            checks.choice(level, "level", ["info", "warning", "error"])
            title, text = checks.name(title, "title"), checks.message(text, "text")
            writer.channel.emit(Alert(title=title, text=text, level=level))

    def watch(self, model: object, *, every: int | None = 100) -> None:
        """Log the norms of a model's weights and gradients, just before an optimiser's step.

        They are `weight_norm` and `grad_norm`, in total and as `grad_norm/<parameter>`, in the
        context `train`. A sharded model's norms are those of this rank's shard. A second model's
        are `grad_norm2` and `grad_norm/model2/<parameter>`, and so on.

        Args:
            model: A `torch.nn.Module`. It is not kept alive.
            every: The optimiser steps between points, counted from the `rewind` step if any.
                None stops watching the model.
        """
        if writer := self._writer or self._open():
            if every is not None:
                every = checks.integer(every, "every", range(1, 2**63))
            set_watch(model, writer, every)
            register_dynamo_skips()

    def log_params(self, params: object) -> None:
        """Record the run's configuration. Secrets, such as an `api_key`, are redacted.

        Types are kept, except that tuples, sets and small arrays become lists, paths become
        strings, and an enum becomes its value. Any other object is stored as `<type: repr>`.

        Args:
            params: A mapping, `argparse.Namespace`, dataclass, pydantic model or OmegaConf.
                Nesting flattens with `.`.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.log_params({"optim": {"lr": 0.01}})
            >>> provtrack.open_store().run(run.id).params
            {'optim.lr': 0.01}
        """
        if writer := self._writer or self._open():
            writer.channel.emit(Params(values=flat_params(params, writer.channel.redactor)))

    def log_param(self, name: str, value: object) -> None:
        """Record one param.

        Args:
            name: The param's name.
            value: Its value, which is stored as by `log_params`.
        """
        if self._writer or self._open():
            self.log_params({checks.name(name, "A param's name"): value})

    def log_artifact(
        self,
        path: StrPath,
        *,
        name: str | None = None,
        kind: str = "file",
        step: int | None = None,
        context: str | None = None,
        copy: bool | None = None,
        shard: bool = False,
        metadata: Mapping[str, Any] | None = None,
        keep: int | Literal["on-disk"] | None = None,
    ) -> None:
        """Record a file or directory that the run wrote.

        Args:
            path: The file or directory. Links are followed.
            name: The artifact's name. It defaults to the base name.
            kind: What it is, such as `"checkpoint"`.
            step: The step at which it was saved.
            context: The context, as for `log`.
            copy: With True, the bytes are in the store when the call returns. With False, only the
                path and the digest are kept, and hashing runs in the background. With None, up to
                1 GiB is copied, and anything larger is a reference, with a warning.
            shard: Whether the files that the ranks log under one name and step are one artifact.
            metadata: Further values to keep with it, as for `log_params` but not flattened.
            keep: How many saves of this series the store keeps the bytes of: those whose names
                differ only in numbers. `"on-disk"` keeps those that the script has neither deleted
                nor written over. One that an alias names, or another run has used, always stays.
                By default all stay, unless `PROVTRACK_KEEP` is set for checkpoints and models.

        Raises:
            MissingFileError: There is nothing at `path`.

        Example:
            >>> import pathlib
            >>> _ = pathlib.Path("best.pt").write_bytes(b"weights")
            >>> with provtrack.start_run() as run:
            ...     run.log_artifact("best.pt", kind="checkpoint", step=100)
            >>> provtrack.open_store().run(run.id).artifact_path("best.pt").read_bytes()
            b'weights'
        """
        if writer := self._writer or self._open():
            checks.choice(copy, "copy", [None, True, False])
            keep = checked_keep(keep)
            path = existing_path(path)
            metadata = {} if metadata is None else metadata
            event = files.file_event(
                "output",
                path,
                name,
                kind,
                step=checks.optional_step(step),
                context=checks.context(context),
                shard=bool(shard),
                metadata=plain_metadata(metadata, writer.channel.redactor),
            )
            if keep is not None:
                writer.rotation.set_rule(event, keep)
            for hook in writer.before_save:
                hook(path)
            writer.artifacts.save(path, event, copy=copy)

    def use_artifact(self, path: P, *, name: str | None = None, kind: str = "file") -> P:
        """Record a file or directory that the run reads.

        It is hashed before the call returns, and never copied. Equal content links it to the run
        that made it.

        Args:
            path: The file or directory, or an alias, such as `"@production"`.
            name: The artifact's name. It defaults to the base name.
            kind: What it is, such as `"checkpoint"`.

        Returns:
            `path` itself, as in `torch.load(run.use_artifact("best.pt"))`. For an alias, it is the
            path of the save that it names, which may be in the store and must not be changed.

        Raises:
            MissingFileError: There is nothing at `path`.
            NotFoundError: There is no such alias.
        """
        writer = self._writer or self._open()
        if is_alias(path):
            return cast(P, files.use_alias(writer, str(path), name, kind))
        if writer:
            existing = existing_path(path)
            writer.artifacts.use(existing, files.file_event("input", existing, name, kind))
        return path

    def log_dataset(
        self, source: object, *, name: str | None = None, context: str | None = None
    ) -> None:
        """Record a dataset as an input. It is never fetched, iterated or indexed.

        A path, or tensors of up to 1 GiB on the CPU, get a content hash. Anything else gets a
        description. The `identity` column of `RunView.artifacts` says which.

        Args:
            source: A path, an `"@alias"`, a URL, a tensor or array, a torch `Dataset` or
                `DataLoader`, or a Hugging Face dataset. A path past 1 GiB or 20,000 files is hashed
                in the background.
            name: The dataset's name. It defaults to one taken from `source`.
            context: What it is used for, such as `"train"`.
        """
        if writer := self._writer or self._open():
            files.record_dataset(writer, source, name, context)

    def log_model(
        self, model: object, *, name: str = "model", example_input: object = None
    ) -> None:
        """Record a model's architecture, parameter counts, dtypes and memory, but not its weights.

        Args:
            model: A `torch.nn.Module`, which may be inside DDP, FSDP or `torch.compile`.
            name: The model's name.
            example_input: An argument, a tuple of them, or a dict of keywords. With it, the FLOPs
                of one forward pass are counted, on a copy with no data. That fails, with a
                warning, for a model that is sharded or branches on values.
        """
        if writer := self._writer or self._open():
            files.record_model(writer, model, name, example_input)

    def define_metric(
        self,
        name: str,
        *,
        best: Literal["min", "max"],
        context: str | None = None,
        goal: float | None = None,
    ) -> None:
        """Say which way a metric is better, so that summaries give its best value and step.

        Args:
            name: The metric's name.
            best: `"min"` if lower is better, and `"max"` if higher is.
            context: The context that this applies to. None means all of them.
            goal: A value to reach, for `goal_reached` and the time to goal.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.define_metric("accuracy", best="max", goal=0.95)
            ...     run.log({"accuracy": 0.9})
            ...     run.is_best("accuracy"), run.goal_reached("accuracy")
            (True, False)
        """
        if writer := self._writer or self._open():
            checks.choice(best, "best", ["min", "max"])
            goal = None if goal is None else checks.number(goal, "goal")
            name, context = checks.name(name), checks.context(context)
            definition = Definition(name=name, context=context, best=best, goal=goal)
            writer.devices.wait(FLUSH_TIMEOUT_S)
            has_past = self.attempt > 1 or writer.points.has_logged(name)
            writer.bests.define(definition, has_past=has_past)
            writer.points.forget_packers()
            writer.channel.emit(definition)

    def is_best(self, name: str, *, context: str | None = None) -> bool:
        """Say whether this rank's last value strictly beats all its others, in any attempt.

        Ranks can disagree, so reduce the metric over them before you branch on this, or they may
        hang. The call waits for values that are still on the GPU.

        Args:
            name: A metric that `define_metric` has been called for.
            context: Its context. It may be left out if the metric has only one.

        Returns:
            Whether the last value is the best. It is always False under `PROVTRACK_DISABLED`.

        Raises:
            BadValueError: The metric is not defined, or it is unclear which context is meant.
        """
        bests = self._bests()
        return bests is not None and bests.is_best(checks.name(name), checks.context(context))

    def goal_reached(self, name: str, *, context: str | None = None) -> bool:
        """Say whether any of this rank's values has met the goal. The cautions of `is_best` apply.

        Args:
            name: A metric that `define_metric` has given a goal.
            context: Its context. It may be left out if the metric has only one.

        Returns:
            Whether the goal has been met. It is always False under `PROVTRACK_DISABLED`.

        Raises:
            BadValueError: The metric has no goal, or it is unclear which context is meant.
        """
        bests = self._bests()
        return bests is not None and bests.goal_reached(checks.name(name), checks.context(context))

    def add_probe(self, probe: Probe | Sensor) -> None:
        """Sample a sensor of your own with the system stats: now, at each interval, and at the end.

        It runs on a background thread. If it raises, hangs or gives a bad reading, that costs one
        warning and no other reading.

        Args:
            probe: A function that yields `Reading`s, or an object whose `sample()` does.

        Example:
            >>> with provtrack.start_run() as run:
            ...     run.add_probe(lambda: [provtrack.Reading("queue_length", 12)])
        """
        if writer := self._writer or self._open():
            writer.add_probe(*as_sensor(probe))

    def rewind(self, step: int | None) -> None:
        """Hide what earlier attempts recorded from a step on. Call it after loading a checkpoint.

        It applies to every series and to artifacts. Nothing is deleted: `history="all"` shows it.

        Args:
            step: The first step that this attempt will do again. None says that it does nothing
                again, so that its points replace no earlier ones, even of the same step.
        """
        writer = self._writer or self._open()
        if writer and step is None:
            writer.channel.emit(Adding())
        elif writer:
            writer.rewound_to = checks.step(step)
            writer.channel.emit(Rewind(step=writer.rewound_to))
            writer.bests.forget_past()

    def flush(self) -> bool:
        """Wait until everything logged so far would survive a power cut.

        Returns:
            True, or False if the disk is failing. The records are then still held in memory.
        """
        writer = self._writer or (self._rank.writer if self._rank else None)
        return writer is None or writer.flush()

    def end(self, status: EndStatus | None = None) -> None:
        """End the run, and write its Parquet tables and `provenance.json`.

        A `with` block calls this for you, and so does the end of the script unless hooks are off.
        Its deadline is 30 s, or `PROVTRACK_END_TIMEOUT_S`. It does nothing a second time, or in a
        worker. `provtrack.end_run` ends this thread's run, else the active one, if there is one.

        Args:
            status: `"finished"`, `"failed"` or `"interrupted"`. By default it is `interrupted`
                after SIGTERM, is taken from the exception that is being handled if there is one,
                and is `finished` otherwise.

        Example:
            >>> run = provtrack.start_run()
            >>> provtrack.end_run("interrupted")
            >>> provtrack.open_store().run(run.id).status
            'interrupted'
        """
        checks.choice(status, "status", [None, "finished", "failed", "interrupted"])
        self._end(status, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._end(None, outcome_of(error))

    def __reduce__(self) -> tuple[object, ...]:
        handle = self._find_handle()
        return rejoin, (tuple(handle) if handle else None,)

    def __repr__(self) -> str:
        return f"<Run {self.id} rank {self.rank}: {self._state}>"

    def _repr_html_(self) -> str | None:
        if not self.id or not self.path.is_dir():
            return None
        self.flush()
        return _display.run_as_html(self.path)

    def _phases(self) -> Phases | None:
        writer = self._writer or self._open()
        return writer.phases if writer else None

    def _bests(self) -> Bests | None:
        writer = self._writer or self._open()
        if writer is None:
            return None
        writer.devices.wait(END_TIMEOUT_S)
        return writer.bests

    def _find_handle(self) -> Handle | None:
        if self._handle is None and self._state == "worker":
            self._handle = inherited_handle()
        return self._handle

    def _open(self) -> Writer | None:
        """Open a worker's writer on its first use. Raise if the run has ended."""
        if self._state == "ended":
            raise RunStateError(
                f"Run {self.id} has ended, so nothing more can be logged to it. Log before "
                f'end_run(), or reopen it with start_run(run_id="{self.id}", resume="allow").'
            )
        handle = self._find_handle()
        if self._state == "worker" and handle is not None:
            self._writer = ACTIVE.worker_writer(self, handle)
            if self._writer is None:
                self._state = "inert"
        return self._writer

    def _end(self, status: EndStatus | None, seen: ExitOutcome | None) -> None:
        outer, rank = self._outer, self._rank
        if outer is not None:
            self._state, self._writer, self._outer = "ended", None, None
            outcome = outer.outcome(status, seen)
            if outcome is not None and outcome.status != "finished":
                outer.nested_outcome = outcome
            outer.writer.flush()
        if rank is None:
            return
        ACTIVE.hooks.read_pending_signals()
        outcome = rank.outcome(status, seen)
        if outcome is None:  # any end event would claim a status that is not known
            rank.writer.flush()
            return
        self._state, self._writer = "ended", None
        if rank.end(outcome, on_ended=lambda: self._on_ended(rank)):
            self._rank = None

    def _on_ended(self, rank: Rank) -> None:
        PROCESS_GAPS.close_run(rank.writer.channel)
        ACTIVE.remove(self, rank)

    def _disown(self) -> None:
        """In a forked child, turn the parent's run into one that this process is a worker of."""
        if self._rank is not None:
            self._rank.disown()
        self._rank = self._writer = self._outer = None
        if self._state == "rank":
            self._state = "worker"


def writer_of(run: Run) -> Writer | None:
    """Return the run's writer, or None if the run has ended or does nothing."""
    return run._writer


def inert_run(rank: int | None = None) -> Run:
    """Return a Run that does nothing."""
    run = Run()
    run._given_rank = rank
    return run


def rank_run(rank: Rank, attempt: int, *, may_be_active: bool) -> Run:
    """Return the Run of a rank that has just begun, and count it among the open runs."""
    run, channel, start = Run(), rank.writer.channel, rank.writer.start
    owner = start.process.model_dump_json()
    run._handle = Handle(str(channel.paths.root), str(channel.id), attempt, start.experiment, owner)
    run._state, run._rank, run._writer, run._redactor = "rank", rank, rank.writer, channel.redactor
    PROCESS_GAPS.open_run(channel)
    ACTIVE.add(run, rank, may_be_active=may_be_active)
    return run


def worker_run(handle: Handle | None) -> Run:
    """Return a Run that logs as a worker. With no handle, it takes the parent's when it can."""
    run = Run()
    run._state, run._handle = "worker", handle
    return run


def nested_run(outer: Run) -> Run:
    """Return a Run that logs to `outer`. Ending it sets the status of `outer`, which stays open."""
    run = Run()
    run._handle, run._redactor, run._writer = outer._handle, outer._redactor, outer._writer
    run._state, run._outer = "rank", outer._rank
    return run


def rejoin(fields: tuple[Any, ...] | None) -> Run:
    """Unpickle a Run. In the process that has it open, that is the very same object."""
    if fields is None:
        return inert_run()
    handle = Handle(*fields)
    for run in ACTIVE.open.copy():
        if run._handle is not None and run._handle.launch == handle.launch:
            return run
    return worker_run(handle)


# Pickles name the function by this path, and so do users' lists for torch's `add_safe_globals`.
rejoin.__module__ = "provtrack._write.run"
