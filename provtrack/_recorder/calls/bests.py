"""Answers `is_best` and `goal_reached` from memory, reading the past at most once."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Definition
from provtrack._format.text import escape, unescape
from provtrack._recorder.disk.channel import Channel
from provtrack._storage.run import RunRecord

# Gives the (context, value) of each point of a name that came before it was defined.
Past = Callable[[str, int], Iterable[tuple[str | None, float]]]


@dataclass
class Track:
    """A series' last value, and the extremes of those before it. NaN never becomes one."""

    last: float | None = None
    low: float | None = None
    high: float | None = None
    last_seq: int = 0

    def see(self, value: float, seq: int = 0) -> None:
        earlier: float | None = value  # one from a device may arrive after a later one
        if seq >= self.last_seq:
            earlier, self.last, self.last_seq = self.last, value, seq
        if earlier is not None and not math.isnan(earlier):
            self.low = earlier if self.low is None else min(self.low, earlier)
            self.high = earlier if self.high is None else max(self.high, earlier)

    def values(self) -> list[float]:
        return [value for value in (self.low, self.high, self.last) if value is not None]


class Bests:
    def __init__(self, read_past: Past, warn: Callable[[str, str], None]) -> None:
        self._read_past, self._warn = read_past, warn
        self._definitions: dict[tuple[str, str | None], Definition] = {}
        self._defined_at: dict[str, int] = {}
        self._present: dict[str, dict[str | None, Track]] = {}
        self._past: dict[str, dict[str | None, Track]] = {}

    def define(self, definition: Definition, seq: int, *, has_past: bool) -> None:
        name = definition.name
        self._definitions[name, definition.context] = definition
        if name not in self._present:
            self._present[name] = {}
            if has_past:
                self._defined_at[name] = seq

    def track(self, name: str, context: str | None) -> Track | None:
        tracks = self._present.get(name)
        return None if tracks is None else tracks.setdefault(context, Track())

    def forget_past(self) -> None:
        self._past.clear()

    def is_best(self, name: str, context: str | None) -> bool:
        definition, track = self._find(name, context)
        if track.last is None or math.isnan(track.last):
            return False
        if definition.best == "max":
            return track.high is None or bool(track.last > track.high)
        return track.low is None or bool(track.last < track.low)

    def goal_reached(self, name: str, context: str | None) -> bool:
        definition, track = self._find(name, context)
        if definition.goal is None:
            raise BadValueError(f"{name!r} has no goal. Pass goal= to define_metric.")
        return any(definition.is_met_by(value) for value in track.values())

    def _find(self, name: str, context: str | None) -> tuple[Definition, Track]:
        tracks: dict[str | None, Track] = {}
        for period in (self._past_of(name), self._present.get(name, {})):
            for each, track in period.items():
                for value in track.values():
                    tracks.setdefault(each, Track()).see(value)
        if context is None:
            defined = [each for own, each in self._definitions if own == name]
            candidates = (list(tracks) or [None]) if None in defined else defined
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
        if context not in tracks:
            logged = f" It has the contexts {list(tracks)}." if tracks else ""
            self._warn(
                f"best {name} {context}",
                f"{name!r} has no value in context {context!r} yet.{logged}",
            )
        return definition, tracks.get(context, Track())

    def _past_of(self, name: str) -> dict[str | None, Track]:
        if name in self._defined_at and name not in self._past:
            tracks: dict[str | None, Track] = {}
            for context, value in self._read_past(name, self._defined_at[name]):
                tracks.setdefault(context, Track()).see(value)
            self._past[name] = tracks
        return self._past.get(name, {})


def read_past(channel: Channel, name: str, seq: int) -> list[tuple[str | None, float]]:
    """This rank's current points of that name: of earlier attempts, and of this before `seq`."""
    from provtrack._storage.series.history import read_rows

    try:
        if not channel.flusher.write():
            raise OSError("the store is not answering")
        record = RunRecord(channel.paths)
        rows = read_rows(record, "metrics", [escape(name)], rank=channel.id.rank)
    except OSError as error:
        channel.notice("past", f"is_best and goal_reached cannot see earlier values: {error}.")
        return []
    own = [a.number for a in record.attempts if any(w.id == channel.id for w in a.writers)]
    columns = (rows[column].to_pylist() for column in ("context", "value", "attempt", "seq"))
    return [
        (context and unescape(context), value)
        for context, value, attempt, at in zip(*columns, strict=True)
        if attempt not in own or at < seq
    ]
