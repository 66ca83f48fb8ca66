"""MLflow on SQLite, with asynchronous logging, which is its fastest."""

import os
from pathlib import Path

import mlflow

from benchmarks.workload import Series


class Tracker:
    stored_as = "float64"

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
        os.environ["MLFLOW_ASYNC_LOGGING_BUFFERING_SECONDS"] = "1"  # lets it write in batches
        mlflow.config.enable_async_logging()
        self._id = mlflow.start_run().info.run_id
        self.log, self.log_one = mlflow.log_metrics, mlflow.log_metric

    def finish(self) -> None:
        mlflow.flush_async_logging()
        mlflow.end_run()

    def read(self, name: str) -> Series:
        points = mlflow.MlflowClient().get_metric_history(self._id, name)
        points.sort(key=lambda point: point.step)
        return [point.step for point in points], [point.value for point in points]
