"""`mlflow.pytorch`: saves a model into the run, and loads it again."""

import tempfile
import types
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._calls import tolerant, warn_ignored
from provtrack.integrations.mlflow._entities import MlflowException
from provtrack.integrations.mlflow._runs import find_record, record_for
from provtrack.integrations.mlflow._unsupported import module_getattr

__all__ = ["load_model", "log_model"]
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


def load_model(model_uri: str, dst_path: str | None = None, **options: Any) -> Any:
    """Load a model that `log_model` saved, and record it as an input of the open run, if any.

    Args:
        model_uri: `runs:/<run id>/<name>`, or the folder of a model.
        dst_path: Ignored.
        **options: Passed to `torch.load`.

    Raises:
        MlflowException: There is no such model in the store.
    """
    import torch

    run_id, _, name = str(model_uri).removeprefix("runs:/").partition("/")
    is_of_a_run = str(model_uri).startswith("runs:/")
    folder = find_record(run_id).find_artifact(name) if is_of_a_run else Path(model_uri)
    if folder is None or not (folder / "data" / "model.pth").is_file():
        raise MlflowException(
            f"There is no model at {model_uri!r}. Pass the `model_uri` that `log_model` returned."
        )
    run = provtrack.active_run(strict=False)
    if run is not None:
        run.use_artifact(folder, name=name if is_of_a_run else None, kind="model")
    return torch.load(folder / "data" / "model.pth", **{"weights_only": False, **options})
