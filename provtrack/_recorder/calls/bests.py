"""Answers `is_best` and `goal_reached` from memory, reading the past at most once."""

import math
from dataclasses import dataclass

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Definition
from provtrack._format.text import escape, unescape
from provtrack._recorder.disk.channel import Channel
from provtrack._storage.run import RunRecord


@dataclass
class Extremes:
    """Holds a series' last value, and the extremes of those before it. NaN never becomes one."""

    last: float | None = None
    low: float | None = None
    high: float | None = None
    last_seq: int = 0

    def add(self, value: float, seq: int = 0) -> None:
        earlier: float | None = value  # one from a device may arrive after a later one
        if seq >= self.last_seq:
            earlier, self.last, self.last_seq = self.last, value, seq
        if earlier is not None and not math.isnan(earlier):
            self.low = earlier if self.low is None else min(self.low, earlier)
            self.high = earlier if self.high is None else max(self.high, earlier)

    def values(self) -> list[float]:
        return [value for value in (self.low, self.high, self.last) if value is not None]


class Bests:
    """Follows the extremes of each defined metric, by name and then by context.

    Points that came before the definition are the past, which is read from the store on demand.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._definitions: dict[tuple[str, str | None], Definition] = {}
        self._defined_at: dict[str, int] = {}
        self._current: dict[str, dict[str | None, Extremes]] = {}
        self._past: dict[str, dict[str | None, Extremes]] = {}

    def define(self, definition: Definition, *, has_past: bool) -> None:
        name = definition.name
        self._definitions[name, definition.context] = definition
        if name not in self._current:
            self._current[name] = {}
            if has_past:
                self._defined_at[name] = next(self._channel.flusher.seq)

    def extremes(self, name: str, context: str | None) -> Extremes | None:
        by_context = self._current.get(name)
        return None if by_context is None else by_context.setdefault(context, Extremes())

    def forget_past(self) -> None:
        self._past.clear()

    def is_best(self, name: str, context: str | None) -> bool:
        definition, extremes = self._find(name, context)
        if extremes.last is None or math.isnan(extremes.last):
            return False
        if definition.best == "max":
            return extremes.high is None or bool(extremes.last > extremes.high)
        return extremes.low is None or bool(extremes.last < extremes.low)

    def goal_reached(self, name: str, context: str | None) -> bool:
        definition, extremes = self._find(name, context)
        if definition.goal is None:
            raise BadValueError(f"{name!r} has no goal. Pass goal= to define_metric.")
        return any(definition.is_met_by(value) for value in extremes.values())

    def _find(self, name: str, context: str | None) -> tuple[Definition, Extremes]:
        by_context: dict[str | None, Extremes] = {}
        for period in (self._past_of(name), self._current.get(name, {})):
            for logged_context, extremes in period.items():
                for value in extremes.values():
                    by_context.setdefault(logged_context, Extremes()).add(value)
        if context is None:
            candidates = [key[1] for key in self._definitions if key[0] == name]
            if None in candidates:  # it is defined for every context
                candidates = list(by_context)
            if len(candidates) > 1 and None not in candidates:
                raise BadValueError(
                    f"{name!r} has the contexts {candidates}. Pass one as context=."
                )
            context = candidates[0] if len(candidates) == 1 else None
        definition = self._definitions.get((name, context)) or self._definitions.get((name, None))
        if definition is None:
            raise BadValueError(
                f"It is not known which way {short_repr(name)} is better. Call "
                f'define_metric({name!r}, best="min") or "max" first.'
            )
        if context not in by_context:
            logged = f" It has the contexts {list(by_context)}." if by_context else ""
            self._channel.notice(
                f"best {name} {context}",
                f"{name!r} has no value in context {context!r} yet.{logged}",
            )
        return definition, by_context.get(context, Extremes())

    def _past_of(self, name: str) -> dict[str | None, Extremes]:
        if name in self._defined_at and name not in self._past:
            by_context: dict[str | None, Extremes] = {}
            for context, value in _read_past(self._channel, name, self._defined_at[name]):
                by_context.setdefault(context, Extremes()).add(value)
            self._past[name] = by_context
        return self._past.get(name, {})


def _read_past(channel: Channel, name: str, seq: int) -> list[tuple[str | None, float]]:
    """Read this rank's current points of a name: of earlier attempts, and of this before `seq`."""
    from provtrack._storage.series.history import read_rows

    try:
        if not channel.flusher.write():
            raise OSError("the store is not answering")
        record = RunRecord(channel.paths)
        rows = read_rows(record, "metrics", [escape(name)], rank=channel.id.rank)
    except OSError as error:
        channel.notice("past", f"is_best and goal_reached cannot see earlier values: {error}.")
        return []
    this_attempt = [
        attempt.number
        for attempt in record.attempts
        if any(writer.id == channel.id for writer in attempt.writers)
    ]
    columns = (rows[column].to_pylist() for column in ("context", "value", "attempt", "seq"))
    return [
        (context and unescape(context), value)
        for context, value, attempt, point_seq in zip(*columns, strict=True)
        if attempt not in this_attempt or point_seq < seq
    ]
