"""Converts what scripts give as a config, a summary or a row to the plain values of wandb."""

import dataclasses
import datetime
import enum
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from provtrack.integrations._adapter import warn_failed

KeyPath = tuple[str, ...]
Leaves = list[tuple[KeyPath, Any]]
_MAX_DEPTH = 50
_MAX_LISTED_ELEMENTS = 10_000


def as_dict(source: Any) -> dict[Any, Any]:
    """Convert a mapping, pairs, flags, a dataclass or other object, or a JSON or YAML file."""
    if source is None:
        return {}
    if isinstance(source, str | os.PathLike):
        return _read_config(Path(source))
    if getattr(source, "__name__", None) == "absl.flags":
        source = source.FLAGS
    if type(source).__module__.startswith("absl.flags"):
        return {name: source[name].value for name in source}
    if _is_omegaconf(source):
        return dict(_resolved(source))
    if callable(getattr(source, "keys", None)) or isinstance(source, list | tuple | Iterator):
        return source._asdict() if hasattr(type(source), "_asdict") else dict(source)
    if dataclasses.is_dataclass(source):
        return {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    return {key: value for key, value in vars(source).items() if not key.startswith("_")}


def plain(value: Any) -> Any:
    """Return a copy as wandb keeps it, of dicts, lists, numbers and strings.

    An object that is none of these stays as it is, where wandb would keep its `str`.
    """
    if type(value) in (float, int, str):
        return value
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [plain(item) for item in value]
    if isinstance(value, Path | bytes):
        return os.fsdecode(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(as_dict(value))
    if hasattr(type(value), "tolist") and getattr(value, "is_cpu", True):
        size = value.numel() if hasattr(value, "numel") else getattr(value, "size", 0)
        if size <= _MAX_LISTED_ELEMENTS:
            return value.item() if size == 1 else value.tolist()
    return value


def leaves(mapping: Mapping[Any, Any], parents: KeyPath = ()) -> Leaves:
    """List the values of nested mappings with their keys. One that cannot be read warns."""
    found: Leaves = []
    for key in mapping:
        path = (*parents, str(key))
        try:
            value = mapping[key]
            if type(value) is float or not isinstance(value, Mapping):
                found.append((path, value))
            elif len(path) > _MAX_DEPTH or value is mapping:
                raise ValueError("it is nested too deeply, or holds itself.")
            else:
                found += leaves(value, path)
        except Exception as error:
            warn_failed(f"The value {path[0]!r}", error)
    return found


def parent_of(items: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    """Return the nested dict that holds the path's last key, and make it if need be."""
    for key in path[:-1]:
        if not isinstance(items.get(key), dict):
            items[key] = {}
        items = items[key]
    return items


def _is_omegaconf(value: object) -> bool:
    return "omegaconf" in sys.modules and sys.modules["omegaconf"].OmegaConf.is_config(value)


def _resolved(config: Any) -> Any:
    """Resolve each value at the top of an OmegaConf. One that cannot be keeps its text."""
    omegaconf = sys.modules["omegaconf"]
    for key, text in omegaconf.OmegaConf.to_container(config, resolve=False).items():
        try:
            yield key, config[key]
        except omegaconf.errors.OmegaConfBaseException:
            yield key, text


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
        if key != "wandb_version"
    }
