"""`wandb.config` and `wandb.summary`: dictionaries that record what is put in them.

The store has flat names, which do not tell `{"a.b": 1}` from `{"a": {"b": 1}}`. A resumed run needs
to know. So a key that its name would give back wrongly is described in a text of the context
`wandb`, as a JSON list of `[name, keys, type]`. The keys are null once it has been removed.
"""

import copy
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

import provtrack
from provtrack.integrations._adapter import warn_on_error
from provtrack.integrations._arrays import as_scalar, is_tensor
from provtrack.integrations._calls import UnsupportedName
from provtrack.integrations.wandb._convert import (
    KeyPath,
    Leaves,
    as_dict,
    leaves,
    parent_of,
    plain,
)
from provtrack.integrations.wandb._media import is_json, log_row
from provtrack.integrations.wandb._metrics import SummarisedValue

KEYS_CONTEXT = "wandb"
_Description = tuple[KeyPath | None, str | None]
_LABEL_PARAMS = {f"wandb.{name}" for name in ("entity", "job_type", "name", "notes", "tags")}


class _RecordingDict(MutableMapping[str, Any]):
    """A mapping whose keys are attributes too. It records to its run, else to any active one."""

    _kind: str

    def __init__(self, run: provtrack.Run | None = None) -> None:
        self._run = run
        self._items: dict[str, Any] = {}
        self._described: dict[str, _Description] = {}  # by the name in the store

    def update(self, d: Any = (), allow_val_change: bool | None = None, **more: Any) -> None:  # type: ignore[override]
        """Set and record values. A value may always change: the run keeps each one that it had."""
        with warn_on_error(f"wandb.{self._kind}.update"):
            self._set(as_dict(d) | more)

    def as_dict(self) -> dict[str, Any]:
        """Return the values as a dict."""
        return dict(self)

    _as_dict = as_dict

    def _set(self, values: dict[Any, Any]) -> None:
        raise NotImplementedError

    def _implied_by(self, name: str) -> _Description:
        raise NotImplementedError

    def _target(self) -> provtrack.Run | None:
        return self._run or provtrack.active_run()

    def _description(self, name: str) -> _Description:
        return self._described.get(name) or self._implied_by(name)

    def _describe(self, descriptions: dict[str, _Description]) -> None:
        new = {name: each for name, each in descriptions.items() if each != self._description(name)}
        run = self._target() if new else None
        if run is not None:
            self._described |= new
            text = json.dumps([[name, *each] for name, each in new.items()])
            run.log({self._kind: text}, context=KEYS_CONTEXT)

    def _read_descriptions(self, view: provtrack.RunView) -> None:
        for row in view.texts(context=KEYS_CONTEXT, history="all").to_pylist():
            for name, path, type in json.loads(row["value"]) if row["name"] == self._kind else ():
                self._described[name] = path and tuple(path), type

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key == "_items" or key not in self:
            raise AttributeError(f"wandb.{self._kind} has no {key!r}")
        return self[key]

    def __setattr__(self, key: str, value: Any) -> None:
        if key.startswith("_"):
            super().__setattr__(key, value)
        else:
            self[key] = value

    def __delattr__(self, key: str) -> None:
        del self[key]

    def __copy__(self) -> Self:
        """Return a copy that records nothing, so that a change to it is not taken for the run's."""
        twin = type(self)(provtrack.Run())
        twin._items = plain(self._items)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._items = copy.deepcopy(twin._items, memo)
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__()  # type: ignore[misc]  # a saved checkpoint may lack an attribute
        vars(self).update(state)

    def __repr__(self) -> str:
        return repr(dict(self))


class Config(_RecordingDict):
    """The run's params."""

    _kind = "config"

    def __init__(self, run: provtrack.Run | None = None) -> None:
        super().__init__(run)
        self._recorded: dict[str, Any] = {}  # a copy of each value, to tell changes within it

    def setdefaults(self, d: Any) -> None:
        """Set those of the values whose keys are new."""
        with warn_on_error("wandb.config.setdefaults"):
            self.update({key: value for key, value in as_dict(d).items() if key not in self})

    def persist(self) -> None:
        """Record what has been changed inside nested dicts and lists. `finish` does so too."""
        # In a list, an object is equal to itself, even if it is NaN or an array.
        for key, value in list(self._items.items()):
            with warn_on_error(f"wandb.config[{key!r}]"):
                if key in self._recorded and [value] != [self._recorded[key]]:
                    self._record([key])

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __delitem__(self, key: str) -> None:
        del self._items[key]
        self._record([key])

    def __iter__(self) -> Iterator[str]:
        return (key for key in self._items if not key.startswith("_"))

    def __getattribute__(self, name: str) -> Any:
        # wandb's config lacks these methods of a mapping, so a script may have such a key.
        if name in ("clear", "pop", "popitem", "setdefault", "values") and name in self._items:
            return self._items[name]
        if name in ("merge_locked", "update_locked"):
            return UnsupportedName(f"wandb.config.{name}")
        return super().__getattribute__(name)

    def _set(self, values: dict[Any, Any]) -> None:
        copies = {}
        for key, value in values.items():
            with warn_on_error(f"wandb.config[{key!r}]"):
                copies[str(key).strip("-")] = plain(value)
        self._items |= copies
        try:
            self._record(copies)
        except Exception:
            for key in copies:
                with warn_on_error(f"wandb.config[{key!r}]"):
                    self._record([key])

    def _record(self, keys: Iterable[str]) -> None:
        """Log these keys. A param cannot be removed, so one that they have lost becomes None."""
        run = self._target()
        values = {key: self._items[key] for key in keys if key in self._items}
        before = {key: self._recorded[key] for key in keys if key in self._recorded}
        if run is None or not (values or before):
            return
        paths = {".".join(path): path for path in _param_paths(values)}
        lost = [name for name in map(".".join, _param_paths(before)) if name not in paths]
        if lost:
            run.log_params(dict.fromkeys(lost))
        run.log_params(values)
        self._recorded = {k: v for k, v in self._recorded.items() if k not in before} | plain(
            values
        )
        self._describe({name: (paths.get(name), None) for name in (*lost, *paths)})

    def _implied_by(self, name: str) -> _Description:
        return None if name in _LABEL_PARAMS else tuple(name.split(".")), None

    def _restore(self, view: provtrack.RunView) -> None:
        """Nest a resumed run's params again. `model.size` stays flat if `model` has a value."""
        self._read_descriptions(view)
        params = view.params
        paths = {name: self._description(name)[0] for name in params}
        taken = set(paths.values())
        for name, path in paths.items():
            if path is not None:
                if any(path[:length] in taken for length in range(1, len(path))):
                    path = (name,)
                parent_of(self._items, path)[path[-1]] = params[name]
        self._recorded = plain(self._items)


class Summary(_RecordingDict):
    """Each key's last value. One that is set here is logged in the context `summary`."""

    _kind = "summary"
    _of_last_row: Mapping[str, Any] = {}  # what wandb adds by itself, such as `_step`

    def __init__(self, run: provtrack.Run | None = None) -> None:
        super().__init__(run)
        self._statistics: dict[KeyPath, tuple[str, ...]] = {}  # those of `define_metric`

    def __getitem__(self, key: str) -> Any:
        if key not in self._items:
            return self._of_last_row[key]
        return self._read((key,), self._items[key])

    def __contains__(self, key: object) -> bool:
        return key in self._items or key in self._of_last_row

    def __delitem__(self, key: str) -> None:
        self._remove((key,))

    def _last_of(self, name: str) -> tuple[KeyPath, Any]:
        """Return the keys that a name of `define_metric` stands for, and their value or None."""
        path = (name,) if name in self._items else tuple(name.split("."))
        value: Any = self._items
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return path, None if isinstance(value, dict) else value

    def _read(self, path: KeyPath, value: Any) -> Any:
        if isinstance(value, dict):
            items = {key: self._read((*path, key), item) for key, item in value.items()}
            return _NestedSummary(self, path, items)
        value = plain(value.cpu() if is_tensor(value) else value)
        if path in self._statistics and isinstance(value, int | float):
            step = self._of_last_row.get("_step", 0)
            return SummarisedValue(value, self._target(), path, self._statistics[path], step)
        return value

    def _set(self, values: dict[Any, Any], parents: KeyPath = ()) -> None:
        """Replace these keys whole, where `log` merges nested ones."""
        for key, value in values.items():
            path = (*parents, str(key))
            is_nested = isinstance(value, Mapping)
            if is_nested or isinstance(parent_of(self._items, path).get(path[-1]), dict):
                self._remove(path)
            if is_nested:
                parent_of(self._items, path)[path[-1]] = {}
        row = leaves(values, parents)
        self._remember(row)
        run = self._target()
        if run is not None and row:
            log_row(run, row, None, context="summary")

    def _remove(self, path: KeyPath) -> None:
        parent = parent_of(self._items, path)
        if path[-1] in parent:
            lost = leaves({path[-1]: parent.pop(path[-1])}, path[:-1])
            self._describe({"/".join(each): (None, None) for each, _ in lost})

    def _remember(self, row: Leaves) -> None:
        """Keep each key's value without logging it. What the caller may change later is copied."""
        scalars: dict[object, dict[KeyPath, Any]] = {}  # by device and type
        descriptions: dict[str, _Description] = {}
        for path, value in row:
            kind = None
            if is_tensor(value):
                value = value.detach() if value.requires_grad else value
                value = as_scalar(value.to_local() if hasattr(value, "to_local") else value)
                if value.ndim == 0:
                    scalars.setdefault((value.device, value.dtype), {})[path] = value
                else:
                    value = value.clone()
            elif hasattr(type(value), "__array_interface__") and getattr(value, "ndim", 0) > 0:
                value = value.copy()
            elif type(value) not in (float, int, str):
                with warn_on_error(f"The value {'/'.join(path)!r}"):
                    value = plain(value)
                    kind = "bool" if isinstance(value, bool) else "json" if is_json(value) else None
            if value is None:  # it is not logged, and the summary of wandb leaves it out
                self._remove(path)
                continue
            parent_of(self._items, path)[path[-1]] = value
            if kind or len(path) > 1 or path[0] in self._described:
                descriptions["/".join(path)] = path, kind
        # Tensors are copied on their device, in one kernel, and read only if someone asks for one.
        for tensors in scalars.values():
            copies = sys.modules["torch"].stack([*tensors.values()]).unbind()
            for path, value in zip(tensors, copies, strict=True):
                parent_of(self._items, path)[path[-1]] = value
        if descriptions:
            self._describe(descriptions)

    def _implied_by(self, name: str) -> _Description:
        return (name,), None

    def _restore(self, view: provtrack.RunView, last_values: Iterable[tuple[str, Any]]) -> None:
        self._read_descriptions(view)
        for name, value in last_values:
            path, kind = self._description(name)
            if kind == "bool":
                value = bool(value)
            elif kind == "json" and isinstance(value, str):
                value = json.loads(value)
            if path is not None:
                parent_of(self._items, path)[path[-1]] = value


class _NestedSummary(dict[str, Any]):
    """A dict within the summary. Setting or deleting one of its keys does so in the summary."""

    def __init__(self, summary: Summary, path: KeyPath, items: dict[str, Any]) -> None:
        super().__init__(items)
        vars(self).update(_summary=summary, _path=path)

    def update(self, d: Any = (), **more: Any) -> None:  # type: ignore[override]
        with warn_on_error("wandb.summary.update"):
            values = as_dict(d) | more
            self._summary._set(values, self._path)
            super().update(values)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    __setattr__ = __setitem__

    def __delitem__(self, key: str) -> None:
        self.pop(key, None)
        self._summary._remove((*self._path, key))

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"wandb.summary has no {'.'.join((*self._path, key))!r}")
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _param_paths(values: dict[Any, Any], parents: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the keys that lead to each param. Unlike in a row, an empty dict is a value."""
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _param_paths(value, (*parents, str(key)))
        else:
            yield (*parents, str(key))
