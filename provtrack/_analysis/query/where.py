"""Choosing runs by an SQL expression.

DuckDB ignores the case of names and gives a column one type, and params obey neither rule. So each
mention of a param or metric becomes a column of its own, and runs whose values differ in type are
judged apart.
"""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

import duckdb

from provtrack._analysis.query import database
from provtrack._analysis.query.database import Node, Problem
from provtrack._analysis.query.run_row import (
    FIELDS,
    Family,
    Key,
    RunRow,
    all_names,
    as_text,
    list_choices,
)
from provtrack._errors import BadValueError

_HEAD = 'SELECT "#" FROM "#runs" WHERE '
_FAMILIES: dict[str, Family] = {"params": "params", "metrics": "metrics"}
_ORDERINGS = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN", "COMPARE_NOT_BETWEEN")
_NUMBERS = {"INTEGER", "NUMERIC", "BOOLEAN"}
_HUGE_INTEGER = "DECIMAL(38, 0)"
_NULL = '"NULL"'
_SCALARS = {None: _NULL, bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "VARCHAR"}
_MAX_TRIES = 256
_VOCABULARY = f'Use {", ".join(FIELDS)}, params."NAME" or metrics."CONTEXT/NAME".'


@dataclass(frozen=True)
class _Mention:
    key: Key
    start: int
    end: int
    against: Literal["number", "text"] | None  # the constants that it is compared with
    is_ordered: bool  # by <, > or BETWEEN

    def value(self, entry: RunRow) -> Any:
        """A value of another type than the constant is unequal to it, and neither less nor more."""
        value = entry.value(self.key)
        if value is None or (self.is_ordered and value != value):  # to DuckDB NaN is the greatest
            return None
        if self.against == "number":
            if isinstance(value, int | float):
                return int(value) if isinstance(value, bool) else value
            return None if self.is_ordered else math.nan
        if self.against == "text" and not isinstance(value, str):
            return None if self.is_ordered else as_text(value)
        return value


class _Query:
    """The filter as DuckDB gets it, with a way back to the places in what was typed."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.data = (_HEAD + where).encode()
        self._origins = [0] * len(_HEAD) + list(range(len(where.encode()) + 1))

    def edit(self, edits: Sequence[tuple[int, int, str]]) -> None:
        for start, end, text in sorted(edits, reverse=True):
            self.data = self.data[:start] + text.encode() + self.data[end:]
            self._origins[start:end] = [self._origins[start]] * len(text.encode())

    def refusal(self, problem: Problem, hint: str = "") -> BadValueError:
        if problem.missing == "column":
            hint = f"{_VOCABULARY} Text goes in single quotes."
        elif problem.missing == "table":
            hint = "A filter sees one run at a time. Use `sql` to query the views."
        origins = self._origins
        return problem.explain(
            "filter", self.where, hint, lambda at: origins[min(at, len(origins) - 1)]
        )


def matching(entries: Sequence[RunRow], where: str, *, among: Sequence[RunRow]) -> list[RunRow]:
    """Those for which `where` is true. A name that no run `among` has is taken for a typo."""
    query = _Query(database.checked_text("filter", where))
    with database.connect() as connection:
        try:
            tree = _parse(connection, query)
            mentions = list(_mentions(tree))
            _check_names(query, mentions, entries, among)
            renamed = [(m.start, m.end, f' "#{n}" ') for n, m in enumerate(mentions)]
            query.edit([*renamed, *_numbers_among_strings(tree)])
            chosen = _evaluate(connection, query.data.decode(), _fields(tree), mentions, entries)
        except duckdb.Error as error:
            raise query.refusal(Problem.of(error)) from None
    return [entry for index, entry in enumerate(entries) if index in chosen]


def _parse(connection: database.Connection, query: _Query) -> Node:
    if not query.where.strip():
        raise BadValueError("The filter is empty. Leave it out for all runs.")
    # `group` is a field here, but a reserved word to SQL.
    query.edit(
        [
            (at, at + 5, f'"{query.data[at : at + 5].decode()}"')
            for at, _ in duckdb.tokenize(query.data.decode())
            if re.match(rb"(?i)group(?![\w$\x80-\xff]|\s+by\b)", query.data[at : at + 40])
        ]
    )
    connection.extract_statements(query.data.decode())
    tree = database.syntax_tree(connection, query.data.decode())
    clauses = ("modifiers", "group_expressions", "having", "qualify", "sample")
    if tree is None or not tree.get("where_clause") or any(map(tree.get, clauses)):
        raise query.refusal(Problem("it must be one expression, such as `params.lr < 0.01`"))
    expression: Node = tree["where_clause"]
    return expression


def _key(node: Node) -> Key | None:
    first, *rest = node["column_names"] if node.get("class") == "COLUMN_REF" else [""]
    family = _FAMILIES.get(first.lower())
    return Key(family, ".".join(rest)) if family and rest else None


def _span(node: Node) -> tuple[int, int]:
    return node["query_location"], node["query_location"] + node["query_location_length"]


def _mentions(tree: Node) -> Iterator[_Mention]:
    pending: list[tuple[Node, set[str | None], bool]] = [(tree, set(), False)]
    while pending:
        node, kinds, is_ordered = pending.pop()
        if key := _key(node):
            mention = _Mention(key, *_span(node), None, is_ordered)
            if "STRING" in kinds:
                mention = replace(mention, against="text")
            elif kinds & _NUMBERS:
                mention = replace(mention, against="number")
            yield mention
            continue
        kind, operands = str(node.get("type")), list(database.children(node))
        kinds = set(map(database.literal_kind, operands)) if kind.startswith("COMPARE_") else set()
        if kind.startswith("COMPARE_"):
            is_ordered = kind.startswith(_ORDERINGS)
        elif node.get("function_name") in ("isnan", "isfinite"):
            is_ordered = False
        pending.extend((operand, kinds, is_ordered) for operand in reversed(operands))


def _numbers_among_strings(tree: Node) -> Iterator[tuple[int, int, str]]:
    """Make `params.size IN (32, 'auto')` compare text, where SQL would make a number of 'auto'."""
    for node in database.walk(tree):
        if node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN") and _key(node["children"][0]):
            items = node["children"][1:]
            for item in items if "STRING" in map(database.literal_kind, items) else ():
                if (kind := database.literal_kind(item)) in _NUMBERS:
                    text = item["literal"]["text"]
                    yield *_span(item), f"'{float(text) if kind == 'NUMERIC' else text}'"


def _check_names(
    query: _Query, mentions: Sequence[_Mention], entries: Sequence[RunRow], among: Sequence[RunRow]
) -> None:
    metrics = {mention.key.name for mention in mentions if mention.key.family == "metrics"}
    for entry in entries:
        entry.load(metrics)
    for mention in mentions if among else ():
        family, name = mention.key
        if not any(entry.has(mention.key) for entry in itertools.chain(entries, among)):
            problem = Problem(f"no run has the {family[:-1]} {name!r}", mention.start)
            hint = list_choices(family, all_names(among, family), name)
            if family == "metrics":
                hint += ' Quote a name with a slash: metrics."CONTEXT/NAME".'
            raise query.refusal(problem, hint)


def _fields(tree: Node) -> list[str]:
    """Those that the expression can reach."""
    nodes = list(database.walk(tree))
    if any(node.get("class") in ("STAR", "SUBQUERY", "POSITIONAL_REFERENCE") for node in nodes):
        return list(FIELDS)
    named = {name.lower() for node in nodes for name in node.get("column_names", ())}
    return [name for name in FIELDS if name in named or "#runs" in named]


def _evaluate(
    connection: database.Connection,
    query: str,
    fields: Sequence[str],
    mentions: Sequence[_Mention],
    entries: Sequence[RunRow],
) -> set[int]:
    columns = [[_typed(mention.value(entry)) for entry in entries] for mention in mentions]
    counts = [Counter(kind for value, kind in each if value is not None) for each in columns]
    usual = [max(count, key=count.__getitem__, default=_NULL) for count in counts]
    mixed = [n for n, count in enumerate(counts) if len(count) > 1]
    groups: dict[tuple[str, ...], list[int]] = {} if entries else {(): []}
    for row in range(len(entries)):
        cells = (columns[n][row] + (usual[n],) for n in mixed)
        kinds = tuple(other if value is None else kind for value, kind, other in cells)
        groups.setdefault(kinds, []).append(row)

    chosen: set[int] = set()
    for kinds, rows in groups.items():
        table = {"#": _column(rows, "BIGINT")}
        for name in fields:
            table[name] = _column([getattr(entries[row].run, name) for row in rows], FIELDS[name])
        for n, kind in (dict(enumerate(usual)) | dict(zip(mixed, kinds, strict=False))).items():
            table[f"#{n}"] = _column([columns[n][row][0] for row in rows], kind)
        chosen.update(_judge(connection, query, table, mixed))
    return chosen


def _column(values: list[Any], kind: str) -> str:
    """As SQL, by way of JSON. Arrow would bring in pandas, which takes half a second to load."""
    if kind == _NULL:
        return "NULL"
    if kind == _HUGE_INTEGER:
        values = [None if value is None else str(value) for value in values]
    text = json.dumps(values, default=datetime.isoformat).replace("'", "''")
    return f"unnest(from_json('{text}', '{json.dumps([kind])}'))"


def _judge(
    connection: database.Connection, query: str, table: dict[str, str], mixed: Sequence[int]
) -> list[int]:
    """Where these runs' types do not suit the expression, as few mentions as possible are NULL."""
    subsets = (each for n in range(len(mixed)) for each in itertools.combinations(mixed, n))
    errors = []
    for blanked in (*itertools.islice(subsets, _MAX_TRIES), mixed):
        columns = table | {f"#{n}": "NULL" for n in blanked}
        listed = ", ".join(f'{column} AS "{name}"' for name, column in columns.items())
        connection.execute(f'CREATE OR REPLACE VIEW "#runs" AS SELECT {listed}')
        try:
            return [row for (row,) in connection.execute(query).fetchall()]
        except (duckdb.BinderException, duckdb.ConversionException) as error:
            errors.append(error)
    raise errors[-1]


def _typed(value: Any) -> tuple[Any, str]:
    if value is None or isinstance(value, float):
        return value, "DOUBLE"
    if isinstance(value, bool):
        return value, "BOOLEAN"
    if isinstance(value, int):
        if -(2**63) <= value < 2**63:
            return value, "BIGINT"
        if abs(value) < 10**38:
            return value, _HUGE_INTEGER
        return float(Decimal(value)), "DOUBLE"
    if isinstance(value, list) and (kind := _common_type(value)):
        return value, f"{kind}[]"
    return as_text(value), "VARCHAR"


def _common_type(items: list[Any]) -> str | None:
    kinds = {type(item) for item in items if item is not None}
    if kinds == {list}:
        inner = _common_type([each for item in items for each in item or ()])
        return inner and f"{inner}[]"
    if any(type(item) is int and not -(2**63) <= item < 2**63 for item in items):
        return None
    if kinds == {int, float}:
        return "DOUBLE"
    return None if len(kinds) > 1 else _SCALARS.get(next(iter(kinds), None))
