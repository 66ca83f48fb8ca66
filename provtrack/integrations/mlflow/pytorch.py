"""`mlflow.pytorch`: saves a model into the run."""

import tempfile
import types
from pathlib import Path
from typing import Any

from provtrack.integrations._calls import tolerant, warn_ignored
from provtrack.integrations.mlflow._runs import record_for
from provtrack.integrations.mlflow._unsupported import module_getattr

__all__ = ["log_model"]
__getattr__ = module_getattr("mlflow.pytorch")


@tolerant("mlflow.pytorch")
def log_model(
    pytorch_model: Any, artifact_path: str | None = None, *, name: str | None = None, **more: Any
) -> types.SimpleNamespace:
    """Record an output of kind `model`: a folder with `data/model.pth`, as `torch.save` writes it.

    Args:
        pytorch_model: The `torch.nn.Module`.
        artifact_path, name: The name of the output. It defaults to `model`.
        **more: Ignored, with a warning.

    Returns:
        An object with the `name`, the `run_id` and a `model_uri`.
    """
    import torch

    warn_ignored("mlflow.pytorch.log_model", more)
    record, name = record_for(None), name or artifact_path or "model"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").mkdir()
        torch.save(pytorch_model, Path(folder, "data", "model.pth"))
        record.log_artifacts(folder, name, copy=True, kind="model")
    run_id = record.info.run_id
    return types.SimpleNamespace(name=name, run_id=run_id, model_uri=f"runs:/{run_id}/{name}")
