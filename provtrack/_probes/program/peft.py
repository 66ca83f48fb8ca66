"""Reads the configs of a model's PEFT adapters, such as LoRA's rank and target modules."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any


def peft_settings(model: Any) -> dict[str, Any]:
    """Return the settings of a module's adapters, as nested params. It is empty if there are none.

    Where several parts of the model have adapters, each part's are under that part's name.
    """
    if "peft" not in sys.modules:
        return {}
    by_part = dict(_adapted_parts(model, ""))
    return next(iter(by_part.values())) if len(by_part) == 1 else by_part


def adapter_settings(configs: Mapping[str, Any]) -> dict[str, Any]:
    """Put the `default` adapter's settings at the top, and any other's under its name."""
    by_adapter = {name: config.to_dict() for name, config in configs.items()}
    return {**by_adapter.pop("default", {}), **by_adapter}


def _adapted_parts(module: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    configs = getattr(module, "peft_config", None)
    values = configs.values() if isinstance(configs, Mapping) else ()
    if values and all(hasattr(config, "to_dict") for config in values):
        yield path, adapter_settings(module.peft_config)
        return
    for name, child in module.named_children():
        yield from _adapted_parts(child, f"{path}.{name}" if path else name)
