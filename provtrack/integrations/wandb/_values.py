"""`config` and `summary`: dictionaries that record what is put in them."""

import dataclasses
import importlib
import json
import os
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import provtrack
from provtrack.integrations._adapter import warn_on_error
from provtrack.integrations._arrays import is_tensor
from provtrack.integrations.wandb._media import log_row


class _Recorded(MutableMapping[str, Any]):
    """With attribute access. Without a run of its own, it records to the active one, if any."""

    def __init__(self, run: provtrack.Run | None = None) -> None:
        self._run = run
        self._items: dict[str, Any] = {}

    def _record(self, run: provtrack.Run, values: dict[str, Any]) -> None:
        raise NotImplementedError

    def update(self, d: Any = (), allow_val_change: bool | None = None, **more: Any) -> None:  # type: ignore[override]
        """A value may always change: the run keeps each one that it had."""
        with warn_on_error(f"wandb.{type(self).__name__.lower()}.update"):
            values = as_dict(d) | more
            self._items.update(values)
            if values and (run := self._run or provtrack.active_run()):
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


class Config(_Recorded):
    """The run's params."""

    def setdefaults(self, d: Any) -> None:
        with warn_on_error("wandb.config.setdefaults"):
            self.update({key: value for key, value in as_dict(d).items() if key not in self})

    def _record(self, run: provtrack.Run, values: dict[str, Any]) -> None:
        run.log_params(values)

    def _recall(self, params: Mapping[str, Any]) -> None:
        """Nest a resumed run's params again, but not `model.size` where `model` has a value."""
        for name, value in params.items():
            *parents, key = name.split(".")
            if any(".".join(parents[: n + 1]) in params for n in range(len(parents))):
                parents, key = [], name
            level = self._items
            for parent in parents:
                level = level.setdefault(parent, {})
            level[key] = value
        self._items.pop("wandb", None)


class Summary(_Recorded):
    """Each key's last value. One that is set here is logged in the context `summary`."""

    _of_last_row: Mapping[str, Any] = {}  # what wandb adds by itself, such as `_step`

    def __getitem__(self, key: str) -> Any:
        value = self._items[key] if key in self._items else self._of_last_row[key]
        return value.item() if is_tensor(value) and value.ndim == 0 else value

    def _note(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            if isinstance(value, float | int | str):
                self._items[key] = value
            elif not is_tensor(value):
                self._items[key] = (
                    value.copy()
                    if hasattr(value, "__array__") and hasattr(value, "copy")
                    else value
                )
            elif value.ndim == 0:  # copied where it is, and read only if someone asks for it
                local = value.detach()
                self._items[key] = (
                    local.to_local() if hasattr(local, "to_local") else local
                ).clone()

    def _record(self, run: provtrack.Run, values: dict[str, Any]) -> None:
        self._note(values)
        log_row(run, values, None, context="summary")


def as_dict(given: Any) -> dict[str, Any]:
    """From a mapping, pairs, a Namespace, dataclass or other object, or a JSON or YAML file."""
    if given is None:
        return {}
    if isinstance(given, str | os.PathLike):
        return _read(Path(given))
    if hasattr(given, "keys") or isinstance(given, list | tuple | Iterator):
        return given._asdict() if hasattr(given, "_asdict") else dict(given)
    if dataclasses.is_dataclass(given):
        return {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
    return {key: value for key, value in vars(given).items() if not key.startswith("_")}


def _read(path: Path) -> dict[str, Any]:
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() == ".json":
        loaded = json.loads(text)
    else:
        loaded = importlib.import_module("yaml").safe_load(text)
    # In wandb's own files, an entry is {"value": ..., "desc": ...}.
    return {
        key: entry["value"] if isinstance(entry, dict) and "value" in entry else entry
        for key, entry in (loaded or {}).items()
    }
