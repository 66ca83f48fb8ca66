"""A script's parsed arguments and its seeds, as params."""

import functools
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

from provtrack._autolog.files.places import is_library
from provtrack._autolog.patching import after_import, watch

Record = Callable[[dict[str, Any]], None]
_SEEDERS = (
    ("random", "seed", "python"),
    ("numpy.random", "seed", "numpy"),
    ("numpy.random", "default_rng", "numpy_generator"),
    ("torch.random", "manual_seed", "torch"),
)


def watch_settings(record: Record) -> None:
    def arguments(values: Mapping[str, Any]) -> None:
        record({name: value for name, value in values.items() if not callable(value)})

    def parsed(result: Any, *_: object, **__: object) -> None:
        arguments(getattr(result[0], "__dict__", {}))

    def invoked(command: object, ctx: Any) -> None:
        arguments(ctx.params)

    after_import("argparse", lambda m: watch(m.ArgumentParser, "parse_known_args", after=parsed))
    after_import("click.core", lambda module: watch(module.Command, "invoke", before=invoked))
    for module, function, label in _SEEDERS:
        after_import(module, functools.partial(watch, name=function, after=_Seed(label, record)))


class _Seed:
    """Only a generator's first seed is a setting: later ones follow from it, or from the epoch."""

    def __init__(self, label: str, record: Record) -> None:
        self._label, self._record = label, record
        self._is_known = False

    def __call__(self, result: object, *args: Any, **kwargs: Any) -> None:
        seed = next(iter([*args, *kwargs.values()]), None)
        if self._is_known or not isinstance(seed, numbers.Integral):
            return
        # Libraries make generators of their own all the time, and those are not the script's.
        if self._label == "numpy_generator" and _is_called_by_library():
            return
        self._is_known = True
        self._record({f"seed.{self._label}": int(seed)})


def _is_called_by_library() -> bool:
    return is_library(sys._getframe(3).f_code.co_filename)
