"""Records what training starts from: data, a base model, a checkpoint, an optimiser's settings."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import warn_on_error, warn_once


class DatasetRecorder:
    """Records each dataset once in a run, however often it is evaluated."""

    def __init__(self) -> None:
        self._run: provtrack.Run | None = None
        # The datasets are kept alive here, so that no other object can be given the id of one.
        self._seen: dict[tuple[str, object], object] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetRecorder, ()

    def log(self, run: provtrack.Run, loaders: object, context: str) -> None:
        """Record one loader, or any nesting of lists and mappings of loaders."""
        if run is not self._run:
            self._run, self._seen = run, {}
        for name, loader in _named_loaders(loaders, context):
            dataset = getattr(loader, "dataset", loader)
            # The Trainer makes a Hugging Face dataset anew for each evaluation.
            identity = getattr(dataset, "_fingerprint", None) or id(dataset)
            if (name, identity) not in self._seen:
                self._seen[name, identity] = dataset
                with warn_on_error(f"The {context} data"):
                    run.log_dataset(loader, name=name, context=context)


def _named_loaders(loaders: Any, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(loaders, list | tuple) and all(hasattr(item, "dataset") for item in loaders):
        loaders = loaders[0] if len(loaders) == 1 else dict(enumerate(loaders))
    if isinstance(loaders, Mapping):
        for key, nested in loaders.items():
            yield from _named_loaders(nested, f"{name}/{key}")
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
    settings = [{"class": type(optim).__name__, **_group_settings(optim)} for optim in optimizers]
    if len(settings) == 1:
        return {"optimizer": settings[0]}
    return {f"optimizer{number}": values for number, values in enumerate(settings)}


def _group_settings(optimizer: Any) -> dict[str, Any]:
    """Return the param groups' settings. One in which they differ is listed for each group."""
    # A scheduler has already changed `lr`, and has kept the rate that was set under another key.
    groups = [
        {**group, "lr": group.get("max_lr", group.get("initial_lr", group.get("lr")))}
        for group in optimizer.param_groups
    ]
    settings: dict[str, Any] = {}
    for name in optimizer.defaults:
        values = [group.get(name) for group in groups]
        if all(value == values[0] for value in values):
            settings[name] = values[0]
        else:
            settings |= {f"group{number}.{name}": value for number, value in enumerate(values)}
    return settings


def use_base_models(run: provtrack.Run, model: Any) -> None:
    """Record where each Hugging Face model inside `model` was loaded from. Nothing is fetched."""
    pretrained = {
        module.name_or_path: module
        for module in model.modules()
        if hasattr(type(module), "from_pretrained") and getattr(module, "name_or_path", None)
    }
    for source, module in pretrained.items():
        with warn_on_error(f"The base model {source}"):
            if os.path.isdir(source):
                run.use_artifact(source, kind="model")
            else:
                commit = getattr(module.config, "_commit_hash", None)
                run.use_artifact(_cached_snapshot(source, commit), name=source, kind="model")


def _cached_snapshot(repository: str, commit: str | None) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    snapshots = list(cache.glob(f"snapshots/{commit or '*'}"))
    if len(snapshots) == 1:
        return snapshots[0]
    main = cache / "refs" / "main"
    if not main.exists():
        raise FileNotFoundError(
            f"{cache} does not tell which files it was. Pass their directory to use_artifact."
        )
    warn_once(
        f"revisions of {repository}",
        f"Several revisions of {repository} are cached, and the model does not say which it is, "
        "so main is recorded. To be exact, load it from the path that snapshot_download gives.",
    )
    return cache / "snapshots" / main.read_text(encoding="utf-8").strip()


Loaders = DatasetRecorder  # as saved checkpoints name it
