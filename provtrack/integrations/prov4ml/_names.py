"""prov4ml's enums, and its contexts as provtrack's."""

import enum
import operator
import types

_CONTEXTS = {
    "TRAINING": "train",
    "VALIDATION": "validation",
    "EVALUATION": "test",
    "TESTING": "test",
    "DATASETS": "datasets",
    "MODELS": "models",
}
STORE_PARAM = "provenance_save_dir"


class Context(enum.Enum):
    """Those of every generation."""

    TRAINING = "training"
    VALIDATION = "validation"
    EVALUATION = "evaluation"
    TESTING = "testing"
    DATASETS = "datasets"
    MODELS = "models"


class MetricsType(enum.Enum):
    """Accepted, and of no effect: metrics are Parquet."""

    CSV = "csv"
    TXT = "txt"
    NETCDF = "nc"
    ZARR = "zarr"


FoldOperation = types.SimpleNamespace(MIN=min, MAX=max, ADD=operator.add, SUBTRACT=operator.sub)


def as_context(given: object) -> str | None:
    """From a member of this Context or of prov4ml's own, or from a string."""
    if given is None:
        return None
    name = given.name if isinstance(given, enum.Enum) else str(given).removeprefix("Context.")
    return _CONTEXTS.get(name.upper(), name)


def spellings(context: str | None) -> list[str]:
    """How prov4ml may have written the context in a metric's name, the first generation's first."""
    known = [name for name, own in _CONTEXTS.items() if own == context]
    if context is None:
        return ["None"]
    return [*(f"Context.{name}" for name in known or [context]), *known, context]
