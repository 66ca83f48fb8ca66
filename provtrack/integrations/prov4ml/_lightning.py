"""prov4ml's logger for Lightning."""

from collections.abc import Mapping
from typing import Any

from provtrack.integrations import lightning
from provtrack.integrations._adapter import warn_unsupported
from provtrack.integrations.lightning import ProvtrackLogger


class ProvMLLogger(ProvtrackLogger):
    """A Lightning logger for the run of `prov4ml.start_run`, else for a run that it starts.

    Args:
        name, version: The experiment and the name of a run that it starts.
        prefix: Put before each metric's name, with a hyphen.
        flush_logs_every_n_steps: Ignored.
    """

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
        prefixed = {self._key_prefix + key: value for key, value in metrics.items()}
        super().log_metrics(prefixed, step)


def unsupported_callback(name: str) -> type:
    """Return a callback that warns and does nothing. Lightning would refuse any other stand-in."""

    def warn(self: object, *args: object, **kwargs: object) -> None:
        warn_unsupported(f"prov4ml.{name}", "Pass ProvMLLogger() to the Trainer as its logger.")

    return type(name, (lightning.Callback,), {"__init__": warn})  # type: ignore[attr-defined]
