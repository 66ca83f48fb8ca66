"""prov4ml's enums, and the conversion of its contexts to provtrack's."""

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
    """The contexts of every generation of prov4ml."""

    TRAINING = "training"
    VALIDATION = "validation"
    EVALUATION = "evaluation"
    TESTING = "testing"
    DATASETS = "datasets"
    MODELS = "models"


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


def context_spellings(context: str | None) -> list[str]:
    """List how prov4ml may write the context in a metric's name, starting with generation 1."""
    if context is None:
        return ["None"]
    members = [member for member, converted in _CONTEXTS.items() if converted == context]
    qualified = [f"Context.{name}" for name in members or [context]]
    return [*qualified, *members, context]
