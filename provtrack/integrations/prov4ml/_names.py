"""prov4ml's enums, and the conversion of its contexts to provtrack's."""

import enum
import operator
import types
from typing import Any

_CONTEXTS = {
    "TRAINING": "train",
    "VALIDATION": "validation",
    "EVALUATION": "test",
    "TESTING": "test",
    "DATASETS": "datasets",
    "MODELS": "models",
}
# Version 3 writes these even with no sensor to read, as None.
SENSOR_KEYS = (
    *("cpu_power", "cpu_energy", "ram_power", "ram_energy", "gpu_usage_pct", "gpu_power"),
    *("gpu_energy", "gpu_memory_usage_gb", "gpu_memory_usage_pct", "gpu_memory_power"),
    "gpu_temperature_c",
)
STORE_PARAM = "provenance_save_dir"


class Context(enum.Enum):
    """The contexts of every generation of prov4ml."""

    TRAINING = "training"
    VALIDATION = "validation"
    EVALUATION = "evaluation"
    TESTING = "testing"
    DATASETS = "datasets"
    MODELS = "models"

    @staticmethod
    def get_context_from_string(context: str) -> Any:
        """Return the member that a text such as `training` or `Context.TRAINING` names.

        Args:
            context: The text.

        Raises:
            ValueError: There is no such member.
        """
        name = context.removeprefix("Context.")
        member = getattr(Context, name, None) or getattr(Context, name.upper(), None)
        if member is None:
            raise ValueError(f"{context!r} is no context. Use one of {list(Context.__members__)}.")
        return member


class CompressorType(enum.Enum):
    """prov4ml's compressors. They change nothing, since Parquet is always compressed."""

    NONE = None
    ZIP = "zip"
    BLOSC_ZSTD = "blosc_zstd"
    LZ4 = "l4"


class LoggingItemKind(enum.Enum):
    """What prov4ml calls the source of a metric, and the kind of an item that itwinai logs."""

    METRIC = "metric"
    FLOPS_PER_BATCH = "flops_pb"
    FLOPS_PER_EPOCH = "flops_pe"
    SYSTEM_METRIC = "system"
    CARBON_METRIC = "carbon"
    EXECUTION_TIME = "execution_time"
    MODEL_VERSION = "model_version"
    FINAL_MODEL_VERSION = "model_version_final"
    PARAMETER = "param"


class MetricsType(enum.Enum):
    """prov4ml's file formats. They change nothing, since metrics are always Parquet."""

    CSV = "csv"
    TXT = "txt"
    NETCDF = "nc"
    ZARR = "zarr"


FoldOperation = types.SimpleNamespace(MIN=min, MAX=max, ADD=operator.add, SUBTRACT=operator.sub)
"""The folds for `register_final_metric`: `MIN`, `MAX`, `ADD` and `SUBTRACT`."""


def as_context(context: object) -> str | None:
    """Convert a string, or a member of this `Context` or of prov4ml's own, to a context."""
    if context is None:
        return None
    name = context.name if isinstance(context, enum.Enum) else str(context).removeprefix("Context.")
    return _CONTEXTS.get(name.upper(), name)


def names_a_context(value: object) -> bool:
    """Return whether the value is the text of a standard context, such as `training`."""
    return isinstance(value, str) and as_context(value) in _CONTEXTS.values()


def context_spellings(context: str | None) -> list[str]:
    """List how prov4ml may write the context in a metric's name, starting with generation 1."""
    if context is None:
        return ["None"]
    members = [member for member, converted in _CONTEXTS.items() if converted == context]
    qualified = [f"Context.{name}" for name in members or [context]]
    return [*qualified, *members, context]
