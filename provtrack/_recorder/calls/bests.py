"""Answers `is_best` and `goal_reached` from memory, and from as much of the past as they need."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import Definition
from provtrack._recorder.calls.extremes import ByContext, Extremes, merged
from provtrack._recorder.disk.channel import Channel

if TYPE_CHECKING:
    from provtrack._recorder.calls.past import Past

Question = Callable[[Definition, Extremes], bool]


class Bests:
    """Follows the extremes of each defined metric, by name and then by context.

    Points that came before the definition are the past, which is read from the store on demand.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._definitions: dict[tuple[str, str | None], Definition] = {}
        self._defined_at: dict[str, int] = {}
        self._current: dict[str, ByContext] = {}
        self._past: dict[str, Past | None] = {}  # None where it could not be read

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
        return self._answer(_is_best, name, context)

    def goal_reached(self, name: str, context: str | None) -> bool:
        return self._answer(_has_met_goal, name, context)

    def _answer(self, question: Question, name: str, context: str | None) -> bool:
        past, current = self._past_of(name), self._current.get(name, {})
        by_context = merged([past.known if past else {}, current])

        def matters(older: ByContext) -> bool:
            """Whether the answer would be another, if these older points were all current."""
            if not older.keys() <= by_context.keys() and context not in by_context.keys() - {None}:
                return True  # they bear on which context is meant, or on its last value
            definition, found = self._find(name, context, by_context)
            if found not in older:
                return False
            with_older = merged([older, by_context])[found]
            return question(definition, with_older) != question(definition, by_context[found])

        while past is not None and past.possible and matters(past.possible):
            try:
                past.read_further(matters)
            except OSError as error:
                self._cannot_read(error)
                past.possible = {}
            by_context = merged([past.known, current])

        definition, found = self._find(name, context, by_context)
        if found not in by_context:
            logged = f" It has the contexts {list(by_context)}." if by_context else ""
            self._channel.notice(
                f"best {name} {found}", f"{name!r} has no value in context {found!r} yet.{logged}"
            )
        return question(definition, by_context.get(found, Extremes()))

    def _find(
        self, name: str, context: str | None, by_context: ByContext
    ) -> tuple[Definition, str | None]:
        """Return the definition and the context that a question is about."""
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
        return definition, context

    def _past_of(self, name: str) -> "Past | None":
        if name in self._defined_at and name not in self._past:
            from provtrack._recorder.calls.past import Past  # it imports pyarrow

            channel = self._channel
            try:
                if not channel.flusher.write():
                    raise OSError("the store is not answering")
                self._past[name] = Past(channel.paths, channel.id, name, self._defined_at[name])
            except OSError as error:
                self._cannot_read(error)
                self._past[name] = None
        return self._past.get(name)

    def _cannot_read(self, error: OSError) -> None:
        message = f"is_best and goal_reached cannot see earlier values: {error}."
        self._channel.notice("past", message)


def _is_best(definition: Definition, extremes: Extremes) -> bool:
    if extremes.last is None or math.isnan(extremes.last):
        return False
    if definition.best == "max":
        return extremes.high is None or bool(extremes.last > extremes.high)
    return extremes.low is None or bool(extremes.last < extremes.low)


def _has_met_goal(definition: Definition, extremes: Extremes) -> bool:
    if definition.goal is None:
        raise BadValueError(f"{definition.name!r} has no goal. Pass goal= to define_metric.")
    return any(definition.is_met_by(value) for value in extremes.values())
