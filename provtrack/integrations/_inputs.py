"""What training starts from: data, a base model, a checkpoint, an optimiser's settings."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import warn_on_error, warn_once


class Loaders:
    """Records each dataset once in a run, however often it is evaluated."""

    def __init__(self) -> None:
        self._run: provtrack.Run | None = None
        self._seen: dict[tuple[str, int], object] = {}  # held, so that no id is used again

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaders, ()

    def log(self, run: provtrack.Run, loaders: object, context: str) -> None:
        """`loaders` is one, or any nesting of lists and mappings of them."""
        if run is not self._run:
            self._run, self._seen = run, {}
        for name, loader in _named(loaders, context):
            dataset = getattr(loader, "dataset", loader)
            if (name, id(dataset)) not in self._seen:
                self._seen[name, id(dataset)] = dataset
                with warn_on_error(f"The {context} data"):
                    run.log_dataset(loader, name=name, context=context)


def _named(loaders: Any, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(loaders, list | tuple) and all(hasattr(each, "dataset") for each in loaders):
        loaders = loaders[0] if len(loaders) == 1 else dict(enumerate(loaders))
    if isinstance(loaders, Mapping):
        for key, each in loaders.items():
            yield from _named(each, f"{name}/{key}")
    elif loaders is not None:
        yield name, loaders


def use_checkpoint(run: provtrack.Run, path: str | os.PathLike[str]) -> None:
    with warn_on_error("The checkpoint that was loaded"):
        run.use_artifact(path, kind="checkpoint")


def rewind_to_checkpoint(run: provtrack.Run, step: int) -> None:
    """Hide what an earlier attempt did after the checkpoint, and keep the checkpoint itself."""
    if run.attempt > 1:
        run.rewind(step + 1)


def optimizer_params(optimizers: list[Any]) -> dict[str, Any]:
    described = [{"class": type(each).__name__, **each.defaults} for each in optimizers]
    if len(described) == 1:
        return {"optimizer": described[0]}
    return {f"optimizer{number}": each for number, each in enumerate(described)}


def use_base_models(run: provtrack.Run, model: Any) -> None:
    """Record where each Hugging Face model inside `model` was loaded from. Nothing is fetched."""
    pretrained = (each for each in model.modules() if hasattr(type(each), "from_pretrained"))
    sources = {getattr(each, "name_or_path", None): each for each in pretrained}
    for source in filter(None, sources):
        with warn_on_error(f"The base model {source}"):
            if os.path.isdir(source):
                run.use_artifact(source, kind="model")
            else:
                commit = getattr(sources[source].config, "_commit_hash", None)
                run.use_artifact(_snapshot(source, commit), name=source, kind="model")


def _snapshot(repository: str, commit: str | None) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    snapshots = list(cache.glob(f"snapshots/{commit or '*'}"))
    if len(snapshots) == 1:
        return snapshots[0]
    if not (main := cache / "refs" / "main").exists():
        raise FileNotFoundError(
            f"{cache} does not tell which files it was. Pass their directory to use_artifact."
        )
    warn_once(
        f"revisions of {repository}",
        f"Several revisions of {repository} are cached, and the model does not say which it is, "
        "so main is recorded. To be exact, load it from the path that snapshot_download gives.",
    )
    return cache / "snapshots" / main.read_text(encoding="utf-8").strip()
