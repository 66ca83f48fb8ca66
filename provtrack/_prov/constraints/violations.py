"""What the checker finds, under the numbers and names of the specification."""

from collections.abc import Iterable
from typing import NamedTuple

from provtrack._prov.constraints.statements import Statement, Value

NUMBERS = {
    "key-object": 22,
    "key-properties": 23,
    "unique-generation": 24,
    "unique-invalidation": 25,
    "unique-wasStartedBy": 26,
    "unique-wasEndedBy": 27,
    "unique-startTime": 28,
    "unique-endTime": 29,
    "derivation-generation-generation-ordering": 42,
    "impossible-unspecified-derivation-generation-use": 51,
    "impossible-specialization-reflexive": 52,
    "impossible-property-overlap": 53,
    "impossible-object-property-overlap": 54,
    "entity-activity-disjoint": 55,
    "membership-empty-collection": 56,
}


class Fault(NamedTuple):
    name: str
    message: str  # with a `{}` for each of the values
    values: tuple[Value, ...]
    statements: Iterable[Statement]


class Record(NamedTuple):
    text: str
    line: int | None


class Violation(NamedTuple):
    """A fault in the document's own spelling. A rule outside the numbered ones has no number."""

    constraint: int | None
    name: str
    message: str
    bundle: str | None
    records: list[Record]
