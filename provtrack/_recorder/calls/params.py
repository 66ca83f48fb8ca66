"""Turns configuration objects into flat JSON values, keeping their types."""

import argparse
import dataclasses
import enum
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pydantic

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.text import to_json_value
from provtrack._probes.redaction import Redactor
from provtrack._recorder.calls import checks

_MAX_DESCRIBED_CHARACTERS = 2000
_MAX_LISTED_ELEMENTS = 10_000


def flat_params(params: object, redactor: Redactor) -> dict[str, Any]:
    """Return the params as redacted JSON values, with nested names joined by dots."""
    flat: dict[str, Any] = {}
    for name, value in _leaves(_mapping(params, "params"), ""):
        if name in flat and flat[name] != value:
            raise BadValueError(f"Two params are both {name!r} once flattened. Rename one of them.")
        flat[name] = value
    return _redacted(flat, redactor)


def plain_metadata(metadata: object, redactor: Redactor) -> dict[str, Any]:
    """Return the metadata as redacted JSON values, still nested."""
    return _redacted(_mapping(metadata, "metadata"), redactor)


def resolved_config(config: Any, keys: Iterable[Any] | None = None, depth: int = 1) -> Any:
    """Return an OmegaConf config, or these keys of it, as plain containers.

    Each value is resolved by itself, and one that cannot be keeps its text.
    """
    checks.nesting(depth, "params")
    omegaconf = sys.modules["omegaconf"]
    unresolved = omegaconf.OmegaConf.to_container(config, resolve=False)
    if not isinstance(unresolved, dict | list):  # the whole config is missing, or None
        return unresolved

    def resolved(key: Any) -> Any:
        try:
            value = config[key]
        except omegaconf.errors.OmegaConfBaseException:
            return unresolved[key]
        is_config = omegaconf.OmegaConf.is_config(value)
        return resolved_config(value, None, depth + 1) if is_config else value

    if isinstance(unresolved, list):
        return [resolved(index) for index in range(len(unresolved))]
    return {key: resolved(key) for key in (unresolved if keys is None else keys)}


def _redacted(values: dict[str, Any], redactor: Redactor) -> dict[str, Any]:
    return {name: to_json_value(redactor.param(name, value)) for name, value in values.items()}


def _mapping(value: object, what: str) -> dict[str, Any]:
    plain = _plain(value, what, 1)
    if not isinstance(plain, dict):
        raise BadTypeError(
            f"{what} must be a mapping, argparse.Namespace, dataclass, pydantic model or "
            f"OmegaConf, not {short_repr(value)}. Pass a dict, or vars() of an object."
        )
    return plain


def _leaves(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield checks.name(prefix + key, "A param's name"), value


def _plain(value: Any, name: str, depth: int) -> Any:
    checks.nesting(depth, name)
    value = _unwrapped(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        # Python refuses to print or parse an integer of more than 4,300 digits.
        return int(value) if value.bit_length() < 10_000 else hex(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item, str(key), depth + 1) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return [_plain(item, name, depth + 1) for item in value]
    return _described(value)


def _unwrapped(value: Any) -> Any:
    """Return the built-in value that a configuration object stands for."""
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value.value, str | int | float) else value.name
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if isinstance(value, type):
        return value
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is not None and omegaconf.OmegaConf.is_config(value):
        return resolved_config(value)
    if type(value).__module__ == "torch" and type(value).__name__ in ("device", "dtype"):
        return str(value)
    if type(value).__module__.partition(".")[0] in ("numpy", "torch") and hasattr(value, "tolist"):
        size = value.numel() if hasattr(value, "numel") else value.size
        if size <= _MAX_LISTED_ELEMENTS and getattr(value, "is_cpu", True):
            return value.tolist()
    return value


def _described(value: object) -> str:
    """Return `<type: repr>`, without the address, which would make equal runs look different."""
    try:
        text = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)[:_MAX_DESCRIBED_CHARACTERS])
    except Exception:
        text = "?"
    kind = type(value)
    prefix = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return f"<{prefix}{kind.__qualname__}: {text}>"
