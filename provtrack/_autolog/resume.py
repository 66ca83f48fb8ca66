"""Works out from which step a process trains on, by what it has loaded."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from provtrack._autolog.checkpoints import Weights, inspect_weights, read_logs, step_of
from provtrack._autolog.files.paths import is_within
from provtrack._format.events import Artifact, Checkpoint, Gap, Rewind
from provtrack._format.paths import WriterId
from provtrack._format.tables import AUTOLOG_CONTEXT
from provtrack._format.text import unescape
from provtrack._probes.launcher.variables import restarts_since
from provtrack._recorder.partial_record import RunListing
from provtrack._recorder.writer import Writer
from provtrack._storage.objects import file_digest
from provtrack._storage.run import RunRecord
from provtrack._storage.writers import WriterLog

_MAX_READS = 64
_MAX_INSPECTED_AT_ONCE = 256
_MAX_HASHED_BYTES = 256 << 20
_UNKNOWN_STEP = (
    "Training went on from a checkpoint whose step is not known, so steps are counted from "
    "{step} and may differ from the script's. No earlier step is hidden."
)


class OptimiserLoad(NamedTuple):
    n_steps: int | None  # that the optimiser says it has taken
    may_be_off: bool  # it leaves out skipped steps, and has one that only created its state


class ResumeFinder:
    """Collects what a process loads, and says which step follows from it.

    Before training begins every load counts. After that only an optimiser's does, since weights
    alone are then loaded to be evaluated.
    """

    def __init__(self, writer: Writer, attempt: int) -> None:
        self.is_open = True  # the step has yet to be settled
        self.n_reads = 0
        self._writer, self._channel = writer, writer.channel
        # A node's own store may hold none of the attempts that the launcher has counted.
        restarts = 0 if writer.start.parent else sum(restarts_since({}))
        self._attempt = max(attempt, 1 + restarts)
        self._is_training = self._has_news = self._has_loaded_a_stream = False
        self._reads: deque[Weights | str] = deque(maxlen=_MAX_READS)  # a path is yet to be opened
        self._optimiser: OptimiserLoad | None = None
        self._step: int | None = None

    def note_read(self, path: str) -> None:
        self.n_reads += 1
        if self._is_training or self.n_reads > _MAX_INSPECTED_AT_ONCE:
            self._reads.append(path)
        elif (weights := inspect_weights(path)) is not None:  # now, before a rank saves it again
            self._reads.append(weights)
        self._has_news = self._has_news or not self._is_training

    def note_stream(self) -> None:
        """Note that something was loaded which is no file, such as a download."""
        self.n_reads += 1
        self._has_loaded_a_stream = True

    def note_optimiser_load(self, load: OptimiserLoad) -> None:
        earlier = self._optimiser
        if earlier is None or (load.n_steps or 0) >= (earlier.n_steps or 0):
            self._optimiser = load
        self.is_open = self._has_news = True

    def new_step(self) -> int | None:
        """Return the step that follows from the loads so far, if any were made since last asked."""
        if not self._has_news:
            return None
        self._has_news = False
        step = self._loaded_step()
        if step is not None and step != self._step:
            self._channel.emit(Checkpoint(action="loaded", step=step))
        self._step = step
        return step

    def settle(self) -> int | None:
        """Hide what earlier attempts lost, now that a step is taken. Return it, if it is new."""
        was_training, self._is_training, self.is_open = self._is_training, True, False
        step = self.new_step()
        if not was_training:
            step = self._first_step()
        self._reads.clear()
        self._optimiser = self._step = None
        return step

    def _loaded_step(self) -> int | None:
        reads, load = self._weights(), self._optimiser
        count = load.n_steps if load else None
        logs = self._own_logs() if reads else []
        steps = [step for read in reads if (step := step_of(read, logs)) is not None]
        # Weights from another run, without their optimiser, begin a fine-tuning at step 0.
        if not steps and load and (count is None or load.may_be_off):
            steps = self._steps_in_other_runs(reads)
        if count is None:
            return max(steps, default=None)
        # Of several checkpoints, the optimiser came from the nearest to its count.
        possible = [step for step in steps if step >= count - 1]
        return min(possible, key=lambda step: abs(step - count), default=count)

    def _first_step(self) -> int:
        step = self._step
        if step is None and (self._attempt > 1 or self._channel.id.rank):
            step = self._step_without_a_load(self._own_logs())
        elif step is None and self._optimiser is None:
            step = 0
        if step is None:
            step = self._step_after_the_last()
            message = _UNKNOWN_STEP.format(step=step)
            self._channel.gap("unknown_step", message, affects=["metrics", "outputs"])
        elif step or self._begins_again():
            # The checkpoint itself stays, and so do the values that were logged before it.
            self._channel.emit(Rewind(step=step + 1, resumed_at=step))
            self._writer.bests.forget_past()
        return step

    def _step_without_a_load(self, logs: list[WriterLog]) -> int | None:
        """Return rank 0's step, or 0 for a start from scratch, or None if it may be neither."""
        me = self._channel.id
        leaders = [log for log in logs if log.id.launch == me.launch and log.id.rank == 0]
        if me.rank and leaders:  # rank 0 may have loaded the weights for all
            loads = [event for event in leaders[-1].of(Checkpoint) if event.action == "loaded"]
            if loads:
                return loads[-1].step
        if self._optimiser is not None:
            return None
        if self._attempt == 1:
            return 0
        earlier = [log for log in logs if log.id.launch != me.launch]
        sees_all = len({log.id.launch for log in earlier}) >= self._attempt - 1
        reads = self._weights()
        if self._has_loaded_a_stream or (reads and not sees_all):
            return None
        return 0 if all(_is_starting_point(read, earlier) for read in reads) else None

    def _begins_again(self) -> bool:
        """Whether a start from scratch replaces earlier attempts. Only rank 0 can know that."""
        me = self._channel.id
        if self._attempt == 1 or me.rank:
            return False
        # An earlier program of this attempt's shell script may have resumed.
        return not any(log.of(Rewind) for log in self._own_logs() if log.id.launch == me.launch)

    def _weights(self) -> list[Weights]:
        reads = dict.fromkeys(self._reads.copy())
        found = (inspect_weights(read) if isinstance(read, str) else read for read in reads)
        return [weights for weights in found if weights is not None]

    def _own_logs(self) -> list[WriterLog]:
        self._channel.flusher.write()
        return read_logs(self._channel.paths, {0, self._channel.id.rank})

    def _steps_in_other_runs(self, reads: list[Weights]) -> list[int]:
        from provtrack._analysis.lineage.digest_index import DigestIndex

        if not reads:
            return []
        store, ranks = self._channel.paths.store, {0, self._channel.id.rank}
        index = DigestIndex(store)
        for read in reversed(reads):
            runs = index.of_field("path", read.path)
            if os.path.isfile(read.path) and os.path.getsize(read.path) <= _MAX_HASHED_BYTES:
                runs = (
                    index.of_digests([file_digest(Path(read.path))]) + runs
                )  # it may have been moved
            for run_id in dict.fromkeys(runs):
                step = step_of(read, read_logs(store.run(run_id), ranks))
                if step is not None:
                    return [step]
        return []

    def _step_after_the_last(self) -> int:
        """Return the step after the last one of earlier attempts, so that this replaces none."""
        if self._attempt == 1:
            return 0
        listing, me = RunListing(self._channel.paths), self._channel.id
        if listing.chain and len(listing.chain) > 2 and me in listing.chain[-1]:
            record = listing.record_from(len(listing.chain) - 2)
            if record is not None and not record.of(Rewind):
                ends = _ends_by_rank(record, me)
                if _counted_on(record).intersection(ends):
                    return max(ends.values())
        return max(_ends_by_rank(RunRecord(self._channel.paths), me).values(), default=0)


def _ends_by_rank(record: RunRecord, me: WriterId) -> dict[int, int]:
    """Return the step after the last that each rank took, in the attempts before this writer's."""
    from provtrack._storage.series.history import read_rows

    rows = read_rows(record, "metrics", ["loss", "lr"], context=AUTOLOG_CONTEXT)
    # Other ranks may already have logged in this attempt.
    own = {a.number for a in record.attempts if any(log.id == me for log in a.writers)}
    ends: dict[int, int] = {}
    columns = (rows[name].to_pylist() for name in ("step", "attempt", "rank"))
    for step, attempt, rank in zip(*columns, strict=True):
        if attempt not in own:
            ends[rank] = max(step + 1, ends.get(rank, step + 1))
    return ends


def _counted_on(record: RunRecord) -> set[int]:
    """Name the ranks of the first attempt whose steps all follow those of every older attempt."""
    with_points = {segment.writer for segment in record.journals | record.tables["metrics"]}
    logs = [w for w in record.attempts[0].writers if w.id.role == "r" and w.id in with_points]

    def has_counted_on(log: WriterLog) -> bool:
        has_loaded = any(event.action == "loaded" for event in log.of(Checkpoint))
        return not has_loaded and any(gap.kind == "unknown_step" for gap in log.of(Gap))

    return {log.id.rank for log in logs} - {log.id.rank for log in logs if not has_counted_on(log)}


def _is_starting_point(read: Weights, earlier: list[WriterLog]) -> bool:
    """Whether a file, such as a base model or data, cannot hold the earlier attempts' training."""
    files = [event for log in earlier for event in log.of(Artifact) if event.path]
    above = [event for event in files if is_within(read.path, unescape(event.path or ""))]
    saves = [event for log in earlier for event in log.of(Checkpoint) if event.path]
    if any(unescape(save.path or "") == read.path for save in saves):
        return False
    if above:
        return not any(event.role == "output" and event.step for event in above)
    starts = [log.start.time.timestamp() for log in earlier if log.start]
    return read.modified_s < min(starts, default=0)
