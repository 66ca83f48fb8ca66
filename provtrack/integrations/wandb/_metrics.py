"""What `define_metric` returns, and what it makes of a value in the summary."""

import fnmatch
import statistics
from collections.abc import Callable
from typing import Any, Self

import provtrack
from provtrack.integrations._adapter import store_path
from provtrack.integrations.wandb._convert import KeyPath

STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


class Metric(str):
    """A metric's name, with the arguments that defined it as attributes."""

    name: str
    step_metric: str | None
    step_sync: bool
    hidden: bool | None
    summary: tuple[str, ...] | None


class SummarisedValue(float):
    """A metric's last value. As in wandb, `["max"]` gives a statistic that was defined for it.

    The statistic is read from the store when it is asked for, so logging pays nothing for it.
    """

    _series: tuple[provtrack.Run | None, str, int]
    _names: tuple[str, ...]

    def __new__(
        cls,
        last: float,
        run: provtrack.Run | None,
        path: KeyPath,
        names: tuple[str, ...],
        step: int,
    ) -> Self:
        self = super().__new__(cls, last)
        self._series, self._names = (run, "/".join(path), step), names
        return self

    def keys(self) -> tuple[str, ...]:
        return self._names

    def items(self) -> list[tuple[str, float]]:
        return [(name, self[name]) for name in self._names]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._names else default

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> float:
        if name not in self:
            raise KeyError(name)
        return STATISTICS[name](self._read_values() or [float(self)])

    def __getattr__(self, name: str) -> float:
        if name not in STATISTICS or name not in self:
            raise AttributeError(name)
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    def _read_values(self) -> list[float]:
        import pyarrow.compute as pc

        run, name, step = self._series
        if run is None or not run.id:
            return []
        run.flush()
        points = provtrack.open_store(store_path(run)).run(run.id).metrics(name, rank=run.rank)
        is_meant = pc.field("context").is_null() & (pc.field("step") <= step)
        values: list[float] = points.filter(is_meant & ~pc.field("value").is_nan())[
            "value"
        ].to_pylist()
        return values


def definition_of(path: KeyPath, by_pattern: dict[str, Any]) -> Any:
    """Return the value for exactly this metric, else for the last pattern that matches, else None.

    wandb joins nested keys with dots, and escapes a dot within a key. Slashes match too.
    """
    names = ".".join(key.replace(".", r"\.") for key in path), ".".join(path), "/".join(path)
    for name in names:
        if name in by_pattern:
            return by_pattern[name]
    for pattern, value in reversed(by_pattern.items()):
        if any(fnmatch.fnmatchcase(name, pattern) for name in names):
            return value
    return None
