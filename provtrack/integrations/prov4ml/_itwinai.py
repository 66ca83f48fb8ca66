"""prov4ml's logger for itwinai."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from provtrack.integrations._adapter import warn_unsupported
from provtrack.integrations._calls import tolerant
from provtrack.integrations.prov4ml import _files, _metrics, _models, _runs, _system


class ProvMLItwinAILogger:
    """Records itwinai's calls in a run, which it starts and ends.

    Args:
        prov_user_namespace, experiment_name, provenance_save_dir: As for `start_run`.
        save_after_n_logs: Ignored.
        create_graph, create_svg: As for `end_run`.
        log_freq: Which calls with a `batch_idx` count: none (`"epoch"`), all (`"batch"`), or those
            of every so many batches.
        log_on_workers: The rank or the list of ranks that log, or -1 for all.
    """

    supported_kinds = (
        *("metric", "flops_pb", "flops_pe", "system", "carbon", "execution_time", "model"),
        *("best_model", "torch"),
    )

    def __init__(
        self,
        prov_user_namespace: str = "www.example.org",
        experiment_name: str = "experiment_name",
        provenance_save_dir: str = "mllogs",
        save_after_n_logs: int = 100,
        create_graph: bool = True,
        create_svg: bool = True,
        log_freq: int | str = "epoch",
        log_on_workers: int | list[int] = 0,
    ) -> None:
        self.prov_user_namespace, self.name = prov_user_namespace, experiment_name
        self.savedir = self.provenance_save_dir = provenance_save_dir
        self.create_graph, self.create_svg = create_graph, create_svg
        self.log_freq, self.log_on_workers = log_freq, log_on_workers
        self.version = None
        self.worker_rank: int | None = None

    def should_log(self, batch_idx: int | None = None) -> bool:
        """Return whether this rank logs, and this batch if one is given.

        Args:
            batch_idx: The batch's number.
        """
        workers = self.log_on_workers
        ranks = workers if isinstance(workers, list) else [workers]
        if workers != -1 and self.worker_rank not in (None, *ranks):
            return False
        if batch_idx is None or self.log_freq == "batch":
            return True
        return isinstance(self.log_freq, int) and batch_idx % self.log_freq == 0

    def create_logger_context(self, rank: int | None = None) -> None:
        """Start the run.

        Args:
            rank: This process's rank.
        """
        self.worker_rank = rank
        if self.should_log():
            _runs.start_run(
                prov_user_namespace=self.prov_user_namespace,
                experiment_name=self.name,
                provenance_save_dir=self.provenance_save_dir,
                rank=rank,
            )

    def destroy_logger_context(self) -> None:
        """End the run."""
        if self.should_log():
            _runs.end_run(self.create_graph, self.create_svg)

    @contextlib.contextmanager
    def start_logging(self, rank: int | None = None) -> Iterator[None]:
        """Start and end the run around a `with` block.

        Args:
            rank: This process's rank.
        """
        self.create_logger_context(rank)
        try:
            yield
        finally:
            self.destroy_logger_context()

    def save_hyperparameters(self, params: Mapping[str, Any]) -> None:
        """Log params.

        Args:
            params: Their names and values.
        """
        if self.should_log():
            for key, value in params.items():
                _metrics.log_param(key, value)

    def serialize(self, obj: object, identifier: str) -> None:
        """Warn that the object is not saved.

        Args:
            obj, identifier: Ignored.
        """
        warn_unsupported("prov4ml.ProvMLItwinAILogger.serialize", "Save it, and log the file.")

    @tolerant("prov4ml")
    def log(
        self,
        item: Any,
        identifier: str,
        kind: Any = "metric",
        step: int | None = None,
        batch_idx: int | None = None,
        context: Any = "training",
        **kwargs: Any,
    ) -> None:
        """Log an item by the call that its kind stands for.

        Args:
            item, identifier, step, context: The item, and its name, step and context.
            kind: One of `supported_kinds`. Any other warns.
            batch_idx: As for `should_log`.
            **kwargs: Ignored.
        """
        if not self.should_log(batch_idx):
            return
        match getattr(kind, "value", kind):
            case "metric":
                _metrics.log_metric(identifier, item, context, step)
            case "flops_pb":
                _models.log_flops_per_batch(identifier, item[0], item[1], context, step)
            case "flops_pe":
                _models.log_flops_per_epoch(identifier, item[0], item[1], context, step)
            case "system":
                _system.log_system_metrics(context, step)
            case "carbon":
                _system.log_carbon_metrics(context, step)
            case "execution_time":
                _metrics.log_current_execution_time(identifier, context, step)
            case "model":
                _models.save_model_version(identifier, item, context=context, step=step)
            case "best_model":
                _models.log_model(identifier, item)
            case "torch" if hasattr(item, "dataset"):
                _files.log_dataset(identifier, item)
            case "torch":
                _metrics.log_param(identifier, item)
            case other:
                warn_unsupported(f"prov4ml.ProvMLItwinAILogger.log(kind={other!r})")
