"""prov4ml's logger for Lightning."""

from collections.abc import Mapping
from typing import Any

from provtrack.integrations.lightning import ProvtrackLogger


class ProvMLLogger(ProvtrackLogger):
    """Logs to the run of `prov4ml.start_run`, else to one of the experiment `name`."""

    def __init__(
        self,
        name: str | None = "lightning_logs",
        version: int | str | None = None,
        prefix: str = "",
        flush_logs_every_n_steps: int = 100,
    ) -> None:
        super().__init__(name or "lightning_logs", name=None if version is None else str(version))
        self._key_prefix = f"{prefix}-" if prefix else ""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics({self._key_prefix + key: each for key, each in metrics.items()}, step)
