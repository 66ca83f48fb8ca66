"""The results of the checker, under the numbers and names of the specification."""

from collections.abc import Iterable
from dataclasses import dataclass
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
    """A violation, before its terms are spelt as the document spells them."""

    name: str
    message: str  # with a `{}` for each of the values
    values: tuple[Value, ...]
    statements: Iterable[Statement]


@dataclass(frozen=True)
class QuotedRecord:
    """One of the records that break a rule.

    Attributes:
        text: The record in PROV-N, without the attributes that have no bearing on validity.
        line: Its line in the document, which is known only in PROV-XML.
    """

    text: str
    line: int | None


@dataclass(frozen=True)
class Violation:
    """A rule that a PROV document breaks.

    Attributes:
        constraint: The rule's number in W3C PROV-CONSTRAINTS, or None if it has no number.
        name: The rule's name, such as `unique-generation`.
        message: What is wrong, as a sentence.
        bundle: The id of the bundle, or None for the document's top level.
        records: The records that break the rule, each with its `text` and its `line`.
    """

    constraint: int | None
    name: str
    message: str
    bundle: str | None
    records: list[QuotedRecord]


@dataclass(frozen=True)
class ValidationResult:
    """The result of `provtrack.validate`.

    Attributes:
        records: How many records the document has.
        bundles: How many bundles it has.
        violations: Every rule that it breaks.
    """

    records: int
    bundles: int
    violations: list[Violation]

    @property
    def ok(self) -> bool:
        """Whether the document is valid."""
        return not self.violations

    def __bool__(self) -> bool:
        return self.ok
