"""`wandb.config` and `wandb.summary`: dictionaries that record what is put in them."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import warn_on_error
from provtrack.integrations._arrays import is_tensor
from provtrack.integrations.wandb._media import log_row


class _RecordingDict(MutableMapping[str, Any]):
    """A mapping whose keys are attributes too. It records to its run, else to any active one."""

    def __init__(self, run: provtrack.Run | None = None) -> None:
        self._run = run
        self._items: dict[str, Any] = {}

    def _record(self, run: provtrack.Run, values: dict[str, Any]) -> None:
        raise NotImplementedError

    def update(self, d: Any = (), allow_val_change: bool | None = None, **more: Any) -> None:  # type: ignore[override]
        """Set and record values. A value may always change: the run keeps each one that it had."""
        with warn_on_error(f"wandb.{type(self).__name__.lower()}.update"):
            values = as_dict(d) | more
            self._items.update(values)
            if not values:
                return
            run = self._run or provtrack.active_run()
            if run is not None:
                self._record(run, values)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    _as_dict = as_dict

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._items:
            raise AttributeError(f"wandb.{type(self).__name__.lower()} has no {key!r}")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        if key.startswith("_"):
            super().__setattr__(key, value)
        else:
            self[key] = value

    def __repr__(self) -> str:
        return repr(dict(self))


class Config(_RecordingDict):
    """The run's params."""

    def setdefaults(self, d: Any) -> None:
        with warn_on_error("wandb.config.setdefaults"):
            self.update({key: value for key, value in as_dict(d).items() if key not in self})

    def _record(self, run: provtrack.Run, values: dict[str, Any]) -> None:
        run.log_params(values)

    def _restore(self, params: Mapping[str, Any]) -> None:
        """Nest a resumed run's params again. `model.size` stays flat if `model` has a value."""
        for name, value in params.items():
            *parents, key = name.split(".")
            prefixes = [".".join(parents[: n + 1]) for n in range(len(parents))]
            if any(prefix in params for prefix in prefixes):
                parents, key = [], name
            level = self._items
            for parent in parents:
                level = level.setdefault(parent, {})
            level[key] = value
        self._items.pop("wandb", None)


class Summary(_RecordingDict):
    """Each key's last value. One that is set here is logged in the context `summary`."""

    _of_last_row: Mapping[str, Any] = {}  # what wandb adds by itself, such as `_step`

    def __getitem__(self, key: str) -> Any:
        value = self._items[key] if key in self._items else self._of_last_row[key]
        return value.item() if is_tensor(value) and value.ndim == 0 else value

    def _remember(self, values: Mapping[str, Any]) -> None:
        """Keep each key's value without logging it. What the caller may change later is copied."""
        scalars: dict[object, dict[str, Any]] = {}  # by device and type
        for key, value in values.items():
            if isinstance(value, float | int | str):
                self._items[key] = value
            elif is_tensor(value):
                if value.ndim == 0:
                    local = value.detach() if value.requires_grad else value
                    if hasattr(local, "to_local"):
                        local = local.to_local()
                    scalars.setdefault((local.device, local.dtype), {})[key] = local
            elif hasattr(value, "__array__") and hasattr(value, "copy"):
                self._items[key] = value.copy()
            else:
                self._items[key] = value
        # Tensors are copied on their device, in one kernel, and read only if someone asks for one.
        for tensors in scalars.values():
            copies = sys.modules["torch"].stack([*tensors.values()]).unbind()
            self._items.update(zip(tensors, copies, strict=True))

    def _record(self, run: provtrack.Run, values: dict[str, Any]) -> None:
        self._remember(values)
        log_row(run, values, None, context="summary")


def as_dict(source: Any) -> dict[str, Any]:
    """Convert a mapping, pairs, a Namespace, dataclass or other object, or a JSON or YAML file."""
    if source is None:
        return {}
    if isinstance(source, str | os.PathLike):
        return _read_config(Path(source))
    if hasattr(source, "keys") or isinstance(source, list | tuple | Iterator):
        return source._asdict() if hasattr(source, "_asdict") else dict(source)
    if dataclasses.is_dataclass(source):
        return {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    return {key: value for key, value in vars(source).items() if not key.startswith("_")}


def _read_config(path: Path) -> dict[str, Any]:
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() == ".json":
        loaded = json.loads(text)
    else:
        import yaml

        loaded = yaml.safe_load(text)
    # In wandb's own files, an entry is {"value": ..., "desc": ...}.
    return {
        key: entry["value"] if isinstance(entry, dict) and "value" in entry else entry
        for key, entry in (loaded or {}).items()
    }
