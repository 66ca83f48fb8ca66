"""PROV statements as they were written, with what `prov` would refuse, merge or leave out."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

PROV = "http://www.w3.org/ns/prov#"
EMPTY_COLLECTION = f"{PROV}EmptyCollection"

# An IRI, a blank node (`_:x`), a time, or None for the placeholder `-`.
Value = str | datetime | None


class Shape(NamedTuple):
    roles: tuple[str, ...]
    types: tuple[str, ...]  # of each role: entity, activity, agent, time, or `-` for any
    mandatory: int  # how many of the leading roles


def _shape(roles: str, types: str, mandatory: int) -> Shape:
    return Shape(tuple(roles.split()), tuple(types.split()), mandatory)


SHAPES = {
    "entity": _shape("", "", 0),
    "activity": _shape("startTime endTime", "time time", 0),
    "agent": _shape("", "", 0),
    "wasGeneratedBy": _shape("entity activity time", "entity activity time", 1),
    "used": _shape("activity entity time", "activity entity time", 1),
    "wasInformedBy": _shape("informed informant", "activity activity", 2),
    "wasStartedBy": _shape("activity trigger starter time", "activity entity activity time", 1),
    "wasEndedBy": _shape("activity trigger ender time", "activity entity activity time", 1),
    "wasInvalidatedBy": _shape("entity activity time", "entity activity time", 1),
    "wasDerivedFrom": _shape(
        "generatedEntity usedEntity activity generation usage", "entity entity activity - -", 2
    ),
    "wasAttributedTo": _shape("entity agent", "entity agent", 2),
    "wasAssociatedWith": _shape("activity agent plan", "activity agent entity", 1),
    "actedOnBehalfOf": _shape("delegate responsible activity", "agent agent activity", 2),
    "wasInfluencedBy": _shape("influencee influencer", "- -", 2),
    "specializationOf": _shape("specificEntity generalEntity", "entity entity", 2),
    "alternateOf": _shape("alternate1 alternate2", "entity entity", 2),
    "hadMember": _shape("collection entity", "entity entity", 2),
    "mentionOf": _shape("specificEntity generalEntity bundle", "entity entity entity", 3),
}
OBJECTS = frozenset({"entity", "activity", "agent"})
INFLUENCES = SHAPES.keys() - OBJECTS - {"specializationOf", "alternateOf", "hadMember", "mentionOf"}


class Statement(NamedTuple):
    kind: str
    id: str | None
    args: tuple[Value, ...]
    is_empty_collection: bool = False  # the only attribute that can make a document invalid
    line: int | None = None


class Instance(NamedTuple):
    """A document's top level, or one bundle."""

    bundle: str | None
    statements: list[Statement]


@dataclass
class StatementSet:
    instances: list[Instance] = field(default_factory=list)
    spellings: dict[str, str] = field(default_factory=dict)  # how each IRI was written
    incomplete: list[str] = field(default_factory=list)  # records that a reader had to drop

    def add_instance(self, bundle: str | None) -> list[Statement]:
        self.instances.append(Instance(bundle, []))
        return self.instances[-1].statements

    def spell(self, value: Value) -> str:
        if isinstance(value, datetime):
            return value.isoformat()
        return "-" if value is None else self.spellings.get(value, value)

    def quote(self, statement: Statement) -> str:
        """Write a statement in PROV-N, without the attributes that have no bearing on validity."""
        words = [self.spell(value) for value in statement.args]
        required = SHAPES[statement.kind].mandatory
        if not any(statement.args[required:]):
            del words[required:]
        if statement.kind in OBJECTS:
            words.insert(0, self.spell(statement.id))
        elif statement.id is not None:
            words[0] = f"{self.spell(statement.id)}; {words[0]}"
        if statement.is_empty_collection:
            words.append("[prov:type='prov:EmptyCollection']")
        return f"{statement.kind}({', '.join(words)})"


def spread(values: list[list[Value]]) -> list[tuple[Value, ...]]:
    """List the arguments of each statement that a record with repeated roles stands for."""
    first = tuple(given[0] if given else None for given in values)
    return [first] + [
        (*first[:place], extra, *first[place + 1 :])
        for place, given in enumerate(values)
        for extra in given[1:]
    ]
