"""Converts the engine's results to Arrow tables with typed columns."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
from pyoxigraph import Literal, NamedNode

from provtrack._prov.sparql.rdf import XSD

# The engine gives every kind of integer as xsd:integer.
_READERS: dict[str, Callable[[str], object]] = {
    f"{XSD}integer": int,
    f"{XSD}decimal": float,
    f"{XSD}double": float,
    f"{XSD}float": float,
    f"{XSD}boolean": {"true": True, "false": False}.__getitem__,
    f"{XSD}dateTime": datetime.fromisoformat,
}


def as_table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> pa.Table:
    """Make a table. A column that no one type holds exactly is text, and unbound is null."""
    columns = list(zip(*rows, strict=True)) or [() for _ in names]
    return pa.table([_column(terms) for terms in columns], names=list(names))


def _column(terms: Sequence[Any]) -> pa.Array:
    # Each of these errors means that some value does not fit.
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        values = [None if term is None else _value(term) for term in terms]
        present: list[Any] = [value for value in values if value is not None]
        kinds = set(map(type, present))
        if kinds == {datetime}:
            zones = {"UTC" if time.tzinfo else None for time in present}
            if len(zones) == 1:
                return pa.array(values, pa.timestamp("us", zones.pop()))
        elif kinds in ({bool}, {int}, {float}, {int, float}):
            return pa.array(values, pa.float64() if float in kinds else None)
    return pa.array([None if term is None else _text(term) for term in terms], pa.string())


def _value(term: Any) -> object:
    return _READERS[term.datatype.value if isinstance(term, Literal) else ""](term.value)


def _text(term: Any) -> str:
    return term.value if isinstance(term, Literal | NamedNode) else str(term)
