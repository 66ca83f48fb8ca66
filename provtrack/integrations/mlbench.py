"""MLBench: a `Tracker` in place of that of `mlbench_core.utils`, which need not be installed.

Statistics are recorded without their prefix, in the context `train` or `validation`, at the number
of training batches begun. A batch is the phase `step`, with its marks inside it. The first message
of the goal is the text `goal`, beside the metric `time_to_goal_s`: the sum of `batch_start` to
`batch_end`, over resumes too.

An unpickled `Tracker` keeps its state and logs to the run of its new job. The file that
`torch.save` puts it in is a checkpoint of the run, and the one that `torch.load` takes it from is
an input, so a resume or a validation-only job leads back to the training.

- It sees no data, model or hyperparameters, and its experiment is `mlbench`. Add those with
  `start_run`, `log_dataset` and `log_model`.
- With plain `pickle`, record the file with `log_artifact` and `use_artifact`.
- Nothing is sent to MLBench's dashboard. A checkpoint that holds MLBench's own Tracker still loads
  as that one.
"""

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
_TRANSIENT = ("_trials", "_described_run", "_batch", "_validation_started", "_is_restored")
# Checkpoints with a Tracker that were loaded while no run was active. They wait here, because
# merely looking into a checkpoint must not start a run.
_loaded_checkpoints: list[str] = []


@dataclass
class _Meter:
    """A weighted mean, with the attributes of MLBench's `AverageMeter`."""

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

    Args:
        metrics: Objects with a `name`. The first is the primary metric, whose best value is kept.
        run_id: MLBench's id, which is kept as the param `mlbench.run_id`.
        rank: Kept in `history`. The run finds its rank by itself.
        goal: Called with each statistic's prefixed name, its value and the Tracker. It returns a
            message when the goal is reached.
        communication_steps, compute_steps, metrics_steps, preprocess_steps: The marks that count
            towards each total time. The defaults are MLBench's.
        minimize: Whether a lower primary metric is better.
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
        self.communication_steps = _step_names(communication_steps, "agg")
        self.compute_steps = _step_names(
            compute_steps, "fwd_pass", "comp_loss", "backprop", "opt_step"
        )
        self.metrics_steps = _step_names(metrics_steps, "comp_metrics")
        self.preprocess_steps = _step_names(preprocess_steps, "batch_load")
        self.minimize = minimize
        self.primary_metric = metrics[0] if metrics else None
        self.best_metric_value: Any = math.inf if minimize else 0
        self.current_epoch = self.best_epoch = 0
        self.is_training, self.goal_reached = True, False
        self.start_time: float | None = None
        self.batch_times: list[tuple[str, float]] = []
        self.validation_times: list[tuple[str, float]] = []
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
        self._reset_transient_state(is_restored=False)

    def start(self) -> None:
        """Begin a trial, which ends a run that an earlier Tracker started. A second call raises."""
        if self.start_time is not None:
            raise RuntimeError("This Tracker has started already. Call start() once.")
        self.start_time = time.time()
        with warn_on_error("Tracker.start"):
            if not self._is_restored:
                self._trials.begin_loop(self)
                self._trials.finish_loop(self)
            self._run()

    def train(self) -> None:
        """Record what follows in the context `train`."""
        self.is_training = True

    def validation(self) -> None:
        """Record what follows in the context `validation`."""
        self.is_training = False

    def validation_start(self) -> None:
        """Begin the phase `validation`."""
        self._mark("setup", "validation")
        self._validation_started = time.perf_counter()
        self.validation_times = [("start", time.time())]

    def validation_end(self) -> None:
        """End the phase `validation`. `validation_times` then has its start and its end."""
        started, self._validation_started = self._validation_started, None
        self.cumulative_val_time.append(0.0 if started is None else time.perf_counter() - started)
        self.validation_times = [*self.validation_times[:1], ("end", time.time())]
        self._mark("validation", "validation")

    def batch_start(self) -> None:
        """Begin the phase `step`. A training batch advances the step."""
        with warn_on_error("Tracker.batch_start"):
            self._batch.close()
            run = self._run()
            if self.is_training:
                if self._is_restored:
                    self._is_restored = False
                    _inputs.rewind_to_checkpoint(run, self._step)
                self._step += 1
            self._mark("between_batches", self._context)
            self._batch.enter_context(run.phase("step", step=self._step, context=self._context))
        self.batch_times = [("start", time.perf_counter())]

    def record_batch_step(self, name: str) -> None:
        """End a phase, which began at the last mark.

        Args:
            name: The phase's name.
        """
        self.batch_times.append((name, time.perf_counter()))
        self._mark(name, self._context)

    def batch_end(self) -> None:
        """End the phase `step`, and add the batch's times to the totals."""
        self.batch_times.append(("end", time.perf_counter()))
        with warn_on_error("Tracker.batch_end"):
            self._batch.close()
        intervals = self._intervals()
        if not intervals:
            return
        total = self.batch_times[-1][1] - self.batch_times[0][1]
        self.cumulative_train_time.append(total)
        for names, times in (
            (self.compute_steps, self.cumulative_compute_time),
            (self.communication_steps, self.cumulative_communication_time),
            (self.metrics_steps, self.cumulative_metrics_time),
            (self.preprocess_steps, self.cumulative_preprocess_time),
        ):
            durations = [seconds for name, seconds in intervals if name in names]
            if durations:
                times.append(sum(durations))
        for name, seconds in [("CumulativeTrainTimeEpoch", total), *intervals]:
            by_epoch = self.epoch_metrics[name]
            by_epoch += [0.0] * (self.current_epoch + 1 - len(by_epoch))
            by_epoch[self.current_epoch] += seconds

    def record_batch_init(self) -> None:
        """End the phase `init`."""
        self.record_batch_step("init")

    def record_batch_load(self) -> None:
        """End the phase `batch_load`."""
        self.record_batch_step("batch_load")

    def record_batch_fwd_pass(self) -> None:
        """End the phase `fwd_pass`."""
        self.record_batch_step("fwd_pass")

    def record_batch_comp_loss(self) -> None:
        """End the phase `comp_loss`."""
        self.record_batch_step("comp_loss")

    def record_batch_backprop(self) -> None:
        """End the phase `backprop`."""
        self.record_batch_step("backprop")

    def record_batch_agg(self) -> None:
        """End the phase `agg`."""
        self.record_batch_step("agg")

    def record_batch_opt_step(self) -> None:
        """End the phase `opt_step`."""
        self.record_batch_step("opt_step")

    def record_batch_comp_metrics(self) -> None:
        """End the phase `comp_metrics`."""
        self.record_batch_step("comp_metrics")

    def record_stat(self, name: str, value: Any, n: int = 1, log_to_api: bool = False) -> None:
        """Record a statistic, and check it against the goal.

        Args:
            name, value, n: Its name, its value, and the value's weight in the epoch's mean.
            log_to_api: Ignored. Every value is recorded.
        """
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
        """Record the statistic `loss`.

        Args:
            value, n, log_to_api: As for `record_stat`.
        """
        self.record_stat("loss", value, n, log_to_api)

    def record_metric(self, metric: Any, value: Any, n: int = 1, log_to_api: bool = False) -> None:
        """Record a metric as a statistic. In validation, the primary one may set a new best.

        Args:
            metric: One of the Tracker's `metrics`.
            value, n, log_to_api: As for `record_stat`.
        """
        self.record_stat(metric.name, value, n, log_to_api)
        primary = self.primary_metric
        if not self.is_training and primary is not None and metric.name == primary.name:
            self.update_primary_metric(value)

    def update_primary_metric(self, new_metric_value: Any) -> None:
        """Make this epoch the best one, if its value is better than the best so far.

        Args:
            new_metric_value: The primary metric's value.
        """
        best = self.best_metric_value
        is_better = new_metric_value < best if self.minimize else new_metric_value > best
        if is_better:
            self.best_metric_value, self.best_epoch = new_metric_value, self.current_epoch

    def is_best(self) -> bool:
        """Return whether the current epoch is the best so far."""
        return self.current_epoch == self.best_epoch

    def epoch_end(self) -> None:
        """Record `epoch` and `train_time_s`, and begin the next epoch."""
        values = {"epoch": self.current_epoch, "train_time_s": self.get_total_train_time()}
        self._log(values, "train")
        self.current_epoch += 1
        self.reset_epoch_stats()

    def reset_epoch_stats(self) -> None:
        """Reset the means in `epoch_stats`."""
        prefixes = self.train_prefix, self.val_prefix
        self.epoch_stats = {p + name: _Meter() for p in prefixes for name in self._stat_names()}

    def get_total_train_time(self) -> float:
        """Return the seconds from each `batch_start` to its `batch_end`, which time the goal."""
        return sum(self.cumulative_train_time)

    def get_total_compute_time(self) -> float:
        """Return the seconds spent in the `compute_steps`."""
        return sum(self.cumulative_compute_time)

    def get_total_communication_time(self) -> float:
        """Return the seconds spent in the `communication_steps`."""
        return sum(self.cumulative_communication_time)

    def get_total_metrics_time(self) -> float:
        """Return the seconds spent in the `metrics_steps`."""
        return sum(self.cumulative_metrics_time)

    def get_total_preprocess_time(self) -> float:
        """Return the seconds spent in the `preprocess_steps`."""
        return sum(self.cumulative_preprocess_time)

    def get_total_val_time(self) -> float:
        """Return the real seconds of validation, where MLBench's own Tracker gives 0."""
        return sum(self.cumulative_val_time)

    def __str__(self) -> str:
        means = {name: self.epoch_stats[self._prefix + name].avg for name in self._stat_names()}
        parts = [f"loss={means.pop('loss'):.2e}"]
        parts += [f"{name} {mean:.2e}" for name, mean in means.items()]
        parts += [f"{name} {seconds:.1e}" for name, seconds in self._intervals()]
        return " | ".join(parts)

    def __getstate__(self) -> dict[str, Any]:
        with warn_on_error("A checkpoint"):
            archive = callers_local("opened_zipfile", "torch")
            path = _path_of_torch_call()
            if archive is not None and path:
                # torch.save lets go of its archive as it returns, when the file is whole.
                weakref.finalize(archive, _log_save, self._run(), path, self._step).atexit = False
        return {name: value for name, value in vars(self).items() if name not in _TRANSIENT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"validation_times": []} | state)
        self._reset_transient_state(is_restored=True)
        with warn_on_error("The checkpoint that was loaded"):
            path = _path_of_torch_call()
            if path:
                _loaded_checkpoints.append(path)
                if provtrack.active_run():
                    _use_loaded_checkpoints(self._trials.open(may_share=True))

    def _reset_transient_state(self, *, is_restored: bool) -> None:
        self._trials = Trials("mlbench", {})
        self._described_run: provtrack.Run | None = None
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
        """Return the run to log to. The first time, describe the Tracker in it."""
        run = self._trials.open(may_share=True)
        _use_loaded_checkpoints(run)
        if run is not self._described_run:
            self._described_run = run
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


def _step_names(steps: _Steps, *default: str) -> list[str]:
    if steps is None:
        return list(default)
    return [steps] if isinstance(steps, str) else list(steps)


def _path_of_torch_call() -> str | None:
    """Return the path that was given to the `torch.save` or `torch.load` on this stack."""
    file = callers_local("f", "torch")
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.path.abspath(path) if isinstance(path, str | os.PathLike) else None


def _use_loaded_checkpoints(run: provtrack.Run) -> None:
    while _loaded_checkpoints:
        _inputs.use_checkpoint(run, _loaded_checkpoints.pop(0))


def _log_save(run: provtrack.Run, path: str, step: int) -> None:
    with warn_on_error("A checkpoint"), zipfile.ZipFile(path) as archive:
        if any(name.endswith("/data.pkl") for name in archive.namelist()):  # else the save failed
            run.log_artifact(path, kind="checkpoint", step=step)
