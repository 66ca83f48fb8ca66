"""MLBench: a `Tracker` in place of that of `mlbench_core.utils`, which need not be installed."""

import contextlib
import itertools
import math
import os
import time
import weakref
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import provtrack
from provtrack.integrations import _inputs
from provtrack.integrations._adapter import warn_on_error, warns_on_error
from provtrack.integrations._callers import callers_local
from provtrack.integrations._trials import Trials

__all__ = ["Tracker"]

_Steps = str | Sequence[str] | None
# Files that Trackers came out of while no run was active. Only looking at one starts no run.
_loaded: list[str] = []


@dataclass
class _Meter:
    val: Any = 0
    avg: Any = 0
    sum: Any = 0
    count: Any = 0

    def update(self, val: Any, n: Any = 1) -> None:
        self.val, self.sum, self.count = val, self.sum + val * n, self.count + n
        self.avg = self.sum / self.count if self.count else 0

    def reset(self) -> None:
        self.val = self.avg = self.sum = self.count = 0


class Tracker:
    """Keeps MLBench's statistics and times, and records them in the active run or a new one.

    It can be pickled. Unpickled, it has its state, and records in the run of the job that it is
    now in. A file that `torch.save` puts it in, or `torch.load` takes it from, is recorded.
    """

    train_prefix = "train_"
    val_prefix = "val_"
    _validation_started: float | None
    _is_restored: bool

    def __init__(
        self,
        metrics: Sequence[Any],
        run_id: Any,
        rank: int,
        goal: Callable[[str, Any, "Tracker"], str | None] | None = None,
        communication_steps: _Steps = None,
        compute_steps: _Steps = None,
        metrics_steps: _Steps = None,
        preprocess_steps: _Steps = None,
        minimize: bool = False,
    ) -> None:
        self.metrics, self.run_id, self.rank, self.goal = metrics, run_id, rank, goal
        self.communication_steps = _names(communication_steps, "agg")
        self.compute_steps = _names(compute_steps, "fwd_pass", "comp_loss", "backprop", "opt_step")
        self.metrics_steps = _names(metrics_steps, "comp_metrics")
        self.preprocess_steps = _names(preprocess_steps, "batch_load")
        self.minimize = minimize
        self.primary_metric = metrics[0] if metrics else None
        self.best_metric_value: Any = math.inf if minimize else 0
        self.current_epoch = self.best_epoch = 0
        self.is_training, self.goal_reached = True, False
        self.start_time: float | None = None
        self.batch_times: list[tuple[str, float]] = []
        self.epoch_metrics: defaultdict[str, list[float]] = defaultdict(list)
        self.history: list[tuple[Any, int, str, Any, float]] = []
        self.records: list[Any] = []
        self.cumulative_train_time: list[float] = []
        self.cumulative_compute_time: list[float] = []
        self.cumulative_communication_time: list[float] = []
        self.cumulative_metrics_time: list[float] = []
        self.cumulative_preprocess_time: list[float] = []
        self.cumulative_val_time: list[float] = []
        self.reset_epoch_stats()
        self._step = 0  # training batches begun
        self._enter_process(is_restored=False)

    def start(self) -> None:
        """Begins a trial: a run that an earlier Tracker started ends here."""
        if self.start_time is not None:
            raise RuntimeError("This Tracker has started already. Call start() once.")
        self.start_time = time.time()
        with warn_on_error("Tracker.start"):
            if not self._is_restored:
                self._trials.begin(self)
                self._trials.rest(self)
            self._run()

    def train(self) -> None:
        self.is_training = True

    def validation(self) -> None:
        self.is_training = False

    def validation_start(self) -> None:
        self._mark("setup", "validation")
        self._validation_started = time.perf_counter()

    def validation_end(self) -> None:
        started, self._validation_started = self._validation_started, None
        self.cumulative_val_time.append(0.0 if started is None else time.perf_counter() - started)
        self._mark("validation", "validation")

    def batch_start(self) -> None:
        with warn_on_error("Tracker.batch_start"):
            self._batch.close()
            run = self._run()
            if self._is_restored and self.is_training:
                self._is_restored = False
                _inputs.rewind_to_checkpoint(run, self._step)
            self._step += self.is_training
            self._mark("between_batches", self._context)
            self._batch.enter_context(run.phase("step", step=self._step, context=self._context))
        self.batch_times = [("start", time.perf_counter())]

    def record_batch_step(self, name: str) -> None:
        """Names the time since the last mark."""
        self.batch_times.append((name, time.perf_counter()))
        self._mark(name, self._context)

    def batch_end(self) -> None:
        self.batch_times.append(("end", time.perf_counter()))
        with warn_on_error("Tracker.batch_end"):
            self._batch.close()
        if not (intervals := self._intervals()):
            return
        self.cumulative_train_time.append(total := self.batch_times[-1][1] - self.batch_times[0][1])
        for names, times in (
            (self.compute_steps, self.cumulative_compute_time),
            (self.communication_steps, self.cumulative_communication_time),
            (self.metrics_steps, self.cumulative_metrics_time),
            (self.preprocess_steps, self.cumulative_preprocess_time),
        ):
            if own := [seconds for name, seconds in intervals if name in names]:
                times.append(sum(own))
        for name, seconds in [("CumulativeTrainTimeEpoch", total), *intervals]:
            by_epoch = self.epoch_metrics[name]
            by_epoch += [0.0] * (self.current_epoch + 1 - len(by_epoch))
            by_epoch[self.current_epoch] += seconds

    def record_batch_init(self) -> None:
        self.record_batch_step("init")

    def record_batch_load(self) -> None:
        self.record_batch_step("batch_load")

    def record_batch_fwd_pass(self) -> None:
        self.record_batch_step("fwd_pass")

    def record_batch_comp_loss(self) -> None:
        self.record_batch_step("comp_loss")

    def record_batch_backprop(self) -> None:
        self.record_batch_step("backprop")

    def record_batch_agg(self) -> None:
        self.record_batch_step("agg")

    def record_batch_opt_step(self) -> None:
        self.record_batch_step("opt_step")

    def record_batch_comp_metrics(self) -> None:
        self.record_batch_step("comp_metrics")

    def record_stat(self, name: str, value: Any, n: int = 1, log_to_api: bool = False) -> None:
        """Every value is recorded, whatever `log_to_api` says."""
        value = value.detach() if hasattr(value, "detach") else value
        self._log({name: value})
        prefixed = self._prefix + name
        self.epoch_stats.setdefault(prefixed, _Meter()).update(value, n)
        self.history.append((self.run_id, self.rank, prefixed, value, time.time()))
        message = self.goal(prefixed, value, self) if self.goal else None
        if message is not None and not self.goal_reached:
            self.goal_reached = True
            self._log({"goal": str(message), "time_to_goal_s": self.get_total_train_time()})

    def record_loss(self, value: Any, n: int = 1, log_to_api: bool = False) -> None:
        self.record_stat("loss", value, n, log_to_api)

    def record_metric(self, metric: Any, value: Any, n: int = 1, log_to_api: bool = False) -> None:
        self.record_stat(metric.name, value, n, log_to_api)
        primary = self.primary_metric
        if not self.is_training and primary is not None and metric.name == primary.name:
            self.update_primary_metric(value)

    def update_primary_metric(self, new_metric_value: Any) -> None:
        best = self.best_metric_value
        if new_metric_value < best if self.minimize else new_metric_value > best:
            self.best_metric_value, self.best_epoch = new_metric_value, self.current_epoch

    def is_best(self) -> bool:
        return self.current_epoch == self.best_epoch

    def epoch_end(self) -> None:
        self._log(
            {"epoch": self.current_epoch, "train_time_s": self.get_total_train_time()}, "train"
        )
        self.current_epoch += 1
        self.reset_epoch_stats()

    def reset_epoch_stats(self) -> None:
        prefixes = self.train_prefix, self.val_prefix
        self.epoch_stats = {p + name: _Meter() for p in prefixes for name in self._stat_names()}

    def get_total_train_time(self) -> float:
        """The time from each `batch_start` to its `batch_end`, which is what a goal is timed by."""
        return sum(self.cumulative_train_time)

    def get_total_compute_time(self) -> float:
        return sum(self.cumulative_compute_time)

    def get_total_communication_time(self) -> float:
        return sum(self.cumulative_communication_time)

    def get_total_metrics_time(self) -> float:
        return sum(self.cumulative_metrics_time)

    def get_total_preprocess_time(self) -> float:
        return sum(self.cumulative_preprocess_time)

    def get_total_val_time(self) -> float:
        return sum(self.cumulative_val_time)

    def __str__(self) -> str:
        means = {name: self.epoch_stats[self._prefix + name].avg for name in self._stat_names()}
        parts = [f"loss={means.pop('loss'):.2e}", *(f"{k} {v:.2e}" for k, v in means.items())]
        return " | ".join(parts + [f"{name} {seconds:.1e}" for name, seconds in self._intervals()])

    def __getstate__(self) -> dict[str, Any]:
        with warn_on_error("A checkpoint"):
            archive = callers_local("opened_zipfile", "torch")
            if archive is not None and (path := _torchs_file()):
                # torch.save lets go of its archive as it returns, when the file is whole.
                weakref.finalize(archive, _log_save, self._run(), path, self._step).atexit = False
        transient = ("_trials", "_described", "_batch", "_validation_started", "_is_restored")
        return {name: value for name, value in vars(self).items() if name not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._enter_process(is_restored=True)
        with warn_on_error("The checkpoint that was loaded"):
            if path := _torchs_file():
                _loaded.append(path)
                if provtrack.active_run():
                    _use_loaded(self._trials.open(joins=True))

    def _enter_process(self, *, is_restored: bool) -> None:
        self._trials = Trials("mlbench", {})
        self._described: provtrack.Run | None = None
        self._batch = contextlib.ExitStack()
        self._validation_started = None
        self._is_restored = is_restored

    @property
    def _prefix(self) -> str:
        return self.train_prefix if self.is_training else self.val_prefix

    @property
    def _context(self) -> str:
        return "train" if self.is_training else "validation"

    def _stat_names(self) -> list[str]:
        return ["loss", *(metric.name for metric in self.metrics)]

    def _intervals(self) -> list[tuple[str, float]]:
        pairs = itertools.pairwise(self.batch_times)
        return [(name, end - start) for (_, start), (name, end) in pairs]

    def _run(self) -> provtrack.Run:
        run = self._trials.open(joins=True)
        _use_loaded(run)
        if run is not self._described:
            self._described = run
            run.log_params({"mlbench": {"run_id": self.run_id}})
            if self.primary_metric is not None:
                best: Any = "min" if self.minimize else "max"
                run.define_metric(self.primary_metric.name, best=best, context="validation")
        return run

    @warns_on_error
    def _log(self, values: dict[str, Any], context: str | None = None) -> None:
        self._run().log(values, self._step, context=context or self._context)

    @warns_on_error
    def _mark(self, name: str, context: str) -> None:
        self._run().mark(name, step=self._step, context=context)


def _names(given: _Steps, *default: str) -> list[str]:
    return [given] if isinstance(given, str) else list(default if given is None else given)


def _torchs_file() -> str | None:
    """The path that the `torch.save` or `torch.load` on this stack was given."""
    file = callers_local("f", "torch")
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.path.abspath(path) if isinstance(path, str | os.PathLike) else None


def _use_loaded(run: provtrack.Run) -> None:
    while _loaded:
        _inputs.use_checkpoint(run, _loaded.pop(0))


def _log_save(run: provtrack.Run, path: str, step: int) -> None:
    with warn_on_error("A checkpoint"), zipfile.ZipFile(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):  # else the save failed
            run.log_artifact(path, kind="checkpoint", step=step)
