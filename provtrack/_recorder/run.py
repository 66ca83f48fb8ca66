"""The Run: what a training script holds."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

from provtrack import _display
from provtrack._errors import RunStateError
from provtrack._format.events import Artifact, Definition, EndStatus, Params, Rewind
from provtrack._format.paths import WriterId
from provtrack._probes.launcher.placement import announced_rank
from provtrack._probes.program.dataset import describe_dataset
from provtrack._probes.program.flops import count_flops
from provtrack._probes.program.model import describe_model
from provtrack._probes.redaction import Redactor
from provtrack._probes.sensors.reading import Probe, Sensor
from provtrack._probes.tree import existing_path
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.bests import Bests
from provtrack._recorder.calls.dynamo import register_dynamo_skips, untraced
from provtrack._recorder.calls.params import flat_params, plain_metadata
from provtrack._recorder.calls.phases import Phase, Phases
from provtrack._recorder.calls.watch import Watch
from provtrack._recorder.lifecycle.active import ACTIVE
from provtrack._recorder.lifecycle.exits import ExitOutcome, outcome_of
from provtrack._recorder.lifecycle.handle import Handle, inherited_handle
from provtrack._recorder.lifecycle.rank import Rank
from provtrack._recorder.sampling.sampler import as_sensor
from provtrack._recorder.writer import END_TIMEOUT_S, FLUSH_TIMEOUT_S, Writer

StrPath = str | os.PathLike[str]
P = TypeVar("P", bound=StrPath)
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


@untraced
class Run:
    """One process's handle on a run. Get it from `start_run`; it is a context manager.

    Every method is thread-safe. Misuse raises at the call, and then nothing of that call is kept.
    A failing disk never raises. Pickled into a worker process, it logs to the same run; anywhere
    else, such as out of a checkpoint, it does nothing.
    """

    def __init__(self) -> None:
        self._state: Literal["inert", "rank", "worker", "ended"] = "inert"
        self._handle: Handle | None = None
        self._writer: Writer | None = None
        self._redactor: Redactor | None = None
        self._rank: Rank | None = None
        self._given_rank: int | None = None
        self._outer: Rank | None = None  # that of `provtrack run`, which outlasts this one

    @property
    def id(self) -> str:
        return self.path.name if self._known() else ""

    @property
    def path(self) -> Path:
        """The run's folder in the store."""
        handle = self._known()
        return Path(handle.path if handle else os.devnull)

    @property
    def rank(self) -> int:
        handle = self._known()
        writer = WriterId.of(handle.writer) if handle else None
        if writer is not None:
            return writer.rank
        # So that `if run.rank == 0` still picks one rank when logging is disabled.
        return announced_rank() if self._given_rank is None else self._given_rank

    @property
    def attempt(self) -> int:
        """Counts from 1: it is 2 in a run that was resumed once."""
        handle = self._known()
        return handle.attempt if handle else 1

    @property
    def is_open(self) -> bool:
        """Whether the run accepts logging calls, as it does until it has ended.

        A run that does nothing, as under `PROVTRACK_DISABLED`, refuses no call and so stays open.
        """
        return self._state != "ended"

    def log(
        self,
        values: Mapping[str, Any],
        step: int | None = None,
        *,
        context: str | None = None,
        time: datetime | float | None = None,
    ) -> None:
        """Log numbers, strings, lists, arrays and tensors, as they are at this moment.

        Nested mappings flatten with `/`, and None is skipped. Without `step`, a point's step is
        its position in its series. `time`, a datetime or Unix seconds, is for values that were
        measured earlier.
        """
        if not (writer := self._writer or self._open()):
            return None
        if time is None:
            return writer.points.log(values, step, context)
        return writer.points.log_at(values, step, context, checks.time_ns(time))

    def log_metric(
        self, name: str, value: Any, step: int | None = None, *, context: str | None = None
    ) -> None:
        """Log one value, of any kind that `log` takes."""
        if writer := self._writer or self._open():
            writer.points.log_one(name, value, step, context)

    def log_image(
        self, name: str, value: Any, step: int | None = None, *, context: str | None = None
    ) -> None:
        """Log an array, tensor, Pillow image or Matplotlib figure as a picture."""
        if writer := self._writer or self._open():
            writer.points.log_image(name, value, step, context)

    def log_histogram(
        self, name: str, value: Any, step: int | None = None, *, context: str | None = None
    ) -> None:
        """Log the distribution of an array or tensor of any size, as 64 bins."""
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
        """Record which samples this step saw, with any values that have one number a sample."""
        if writer := self._writer or self._open():
            writer.samples.log(ids, values, step, context)

    def phase(self, name: str, *, step: int | None = None, context: str | None = None) -> Phase:
        """Time a block or, as a decorator, each call: on the host, and on the GPU if one is in use.

        A phase inside another takes its step and context unless it is given its own.
        """
        writer = self._writer
        return Phase(writer.phases if writer else self._phases, name, step, context)

    def mark(self, name: str, *, step: int | None = None, context: str | None = None) -> None:
        """Record the time since this thread's last mark, or since the start, as a phase."""
        if phases := self._phases():
            phases.mark(name, step, context)

    def watch(self, model: object, *, every: int = 100) -> None:
        """Log the norms of the model's weights and gradients at every so many optimiser steps."""
        if writer := self._writer or self._open():
            every = checks.integer(every, "every", range(1, 2**63))
            if earlier := writer.watches.get(id(model)):
                earlier.remove()
            writer.watches[id(model)] = Watch(model, writer, every)
            register_dynamo_skips()

    def log_params(self, params: object) -> None:
        """Record a mapping, Namespace, dataclass, pydantic model or OmegaConf, flat with dots."""
        if writer := self._writer or self._open():
            writer.channel.emit(Params(values=flat_params(params, writer.channel.redactor)))

    def log_param(self, name: str, value: object) -> None:
        """Record one param."""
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
    ) -> None:
        """Record a file or directory that the run wrote.

        `copy=True` secures its bytes before returning; False keeps a reference, hashed in the
        background; None copies up to 1 GiB. With `shard=True`, the ranks' files of one name and
        step are one artifact.
        """
        if writer := self._writer or self._open():
            checks.choice(copy, "copy", [None, True, False])
            found = existing_path(path)
            event = _file_event(
                "output",
                found,
                name,
                kind,
                step=checks.optional_step(step),
                context=checks.context(context),
                shard=bool(shard),
                metadata=plain_metadata(
                    {} if metadata is None else metadata, writer.channel.redactor
                ),
            )
            for hook in writer.before_save:
                hook(found)
            writer.artifacts.save(found, event, copy=copy)

    def use_artifact(self, path: P, *, name: str | None = None, kind: str = "file") -> P:
        """Record a file or directory that the run reads, and return `path`.

        It is hashed before this returns and never copied. Equal content links it to its maker.
        """
        if writer := self._writer or self._open():
            found = existing_path(path)
            writer.artifacts.use(found, _file_event("input", found, name, kind))
        return path

    def log_dataset(
        self, source: object, *, name: str | None = None, context: str | None = None
    ) -> None:
        """Record a path, URL, torch Dataset or DataLoader, or Hugging Face dataset as an input.

        The `identity` column of `artifacts()` says whether it got a content hash or a description.
        """
        if not (writer := self._writer or self._open()):
            return
        context, name = checks.context(context), checks.optional_name(name, "name")
        fields: dict[str, Any] = {"role": "input", "kind": "dataset", "context": context}
        if isinstance(source, str) and _URL.match(source):
            base = re.split("[?#]", source)[0].rstrip("/").rpartition("/")[2].rpartition("@")[2]
            writer.channel.emit(Artifact(name=name or base or "dataset", path=source, **fields))
        elif isinstance(source, str | os.PathLike):
            found = existing_path(source)
            event = _file_event("input", found, name, "dataset", context=context)
            writer.artifacts.use_dataset(found, event)
        else:
            about = describe_dataset(source)
            details = plain_metadata(about.details, writer.channel.redactor)
            writer.channel.emit(
                Artifact(name=name or about.name, content=about.content, metadata=details, **fields)
            )

    def log_model(
        self, model: object, *, name: str = "model", example_input: object = None
    ) -> None:
        """Record a module's architecture, parameter counts, dtypes and memory. Not its weights.

        With `example_input` (an argument, a tuple of them, or a dict of keywords), it also counts
        the FLOPs of one forward pass, without running the model itself.
        """
        if not (writer := self._writer or self._open()):
            return
        event = describe_model(model, checks.name(name))
        if example_input is not None:
            try:
                flops = count_flops(model, example_input)
                event = event.model_copy(update={"forward_flops": flops})
            except Exception as error:
                writer.channel.notice(f"flops {name}", f"FLOPs of {name!r} not counted: {error}")
        writer.channel.emit(event)

    def define_metric(
        self,
        name: str,
        *,
        best: Literal["min", "max"],
        context: str | None = None,
        goal: float | None = None,
    ) -> None:
        """Say which way a metric is better, so that summaries give its best value and step."""
        if writer := self._writer or self._open():
            checks.choice(best, "best", ["min", "max"])
            goal = None if goal is None else checks.number(goal, "goal")
            name, context = checks.name(name), checks.context(context)
            definition = Definition(name=name, context=context, best=best, goal=goal)
            writer.devices.wait(FLUSH_TIMEOUT_S)
            has_past = self.attempt > 1 or writer.points.has_logged(name)
            writer.bests.define(definition, next(writer.channel.flusher.seq), has_past=has_past)
            writer.points.forget_packers()
            writer.channel.emit(definition)

    def is_best(self, name: str, *, context: str | None = None) -> bool:
        """Whether this rank's last value beats all its others, earlier attempts included.

        Ranks can disagree, so reduce the metric before branching on this. It waits for values
        that are still on the GPU.
        """
        bests = self._bests()
        return bests is not None and bests.is_best(checks.name(name), checks.context(context))

    def goal_reached(self, name: str, *, context: str | None = None) -> bool:
        """Whether any of this rank's values has met the goal. The cautions of `is_best` apply."""
        bests = self._bests()
        return bests is not None and bests.goal_reached(checks.name(name), checks.context(context))

    def add_probe(self, probe: Probe | Sensor) -> None:
        """Sample `probe` with the system stats: now, every `system_interval`, and at the end.

        It is a function that yields `Reading`s, or an object whose `sample()` does. It runs on
        another thread. If it raises, hangs or gives a bad reading, that costs one warning.
        """
        if writer := self._writer or self._open():
            writer.add_probe(*as_sensor(probe))

    def rewind(self, step: int) -> None:
        """Hide earlier attempts' records from this step on. `history="all"` still shows them."""
        if writer := self._writer or self._open():
            writer.rewound_to = checks.step(step)
            writer.channel.emit(Rewind(step=writer.rewound_to))
            writer.bests.forget_past()

    def flush(self) -> bool:
        """Return once everything logged so far survives a power cut. Safe in a signal handler.

        If the disk is failing it returns False instead, and the records are still held.
        """
        writer = self._writer or (self._rank.writer if self._rank else None)
        return writer is None or writer.flush()

    def end(self, status: EndStatus | None = None) -> None:
        """Flush, compact and write provenance.json. Idempotent; it does nothing in a worker.

        Without a status, it is `interrupted` after SIGTERM, is taken from the exception that is
        being handled if there is one, and is `finished` otherwise.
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
        handle = self._known()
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
        if not (writer := self._writer or self._open()):
            return None
        writer.devices.wait(END_TIMEOUT_S)
        return writer.bests

    def _known(self) -> Handle | None:
        if self._handle is None and self._state == "worker":
            self._handle = inherited_handle()
        return self._handle

    def _open(self) -> Writer | None:
        """For a run with no writer: a worker's opens on first use, and an ended one refuses."""
        if self._state == "ended":
            raise RunStateError(
                f"Run {self.id} has ended, so nothing more can be logged to it. Log before "
                f'end_run(), or reopen it with start_run(run_id="{self.id}", resume="allow").'
            )
        if self._state == "worker" and (handle := self._known()):
            self._writer = ACTIVE.worker_writer(self, handle)
            if self._writer is None:
                self._state = "inert"
        return self._writer

    def _end(self, status: EndStatus | None, seen: ExitOutcome | None) -> None:
        if (outer := self._outer) is not None:
            self._state, self._writer, self._outer = "ended", None, None
            if (ending := outer.ending(status, seen)).status != "finished":
                outer.verdict = ending
            outer.writer.flush()
        if (rank := self._rank) is None:
            return
        ACTIVE.catch_up()
        ending = rank.ending(status, seen)
        self._state, self._writer = "ended", None
        if rank.end(ending, on_ended=lambda: ACTIVE.remove(self)):
            self._rank = None

    def _disown(self) -> None:
        """In a forked child."""
        if self._rank is not None:
            self._rank.disown()
        self._rank = self._writer = self._outer = None
        if self._state == "rank":
            self._state = "worker"


def writer_of(run: Run) -> Writer | None:
    """Return the run's writer, or None if the run has ended or does nothing."""
    return run._writer


def nested_run(outer: Run) -> Run:
    """Return a Run that logs to `outer`. Ending it sets the status of `outer`, which stays open."""
    run = Run()
    run._handle, run._redactor, run._writer = outer._handle, outer._redactor, outer._writer
    run._state, run._outer = "rank", outer._rank
    return run


def rejoin(fields: tuple[Any, ...] | None) -> Run:
    """Unpickles a Run. Checkpoints refer to this function by name, so it must not move."""
    run = Run()
    if fields is not None:
        run._handle, run._state = Handle(*fields), "worker"
        for own in ACTIVE.open.copy():
            if own._handle is not None and own._handle.launch == run._handle.launch:
                return own
    return run


def _file_event(
    role: Literal["input", "output"], path: Path, name: object, kind: object, **fields: Any
) -> Artifact:
    return Artifact(
        role=role,
        name=checks.optional_name(name, "name") or path.name or str(path),
        kind=checks.name(kind, "kind"),
        path=str(path),
        is_directory=path.is_dir(),
        **fields,
    )
