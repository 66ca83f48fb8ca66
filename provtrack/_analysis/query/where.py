"""Chooses runs by a filter: its terms become columns of booleans, and DuckDB evaluates the rest.

DuckDB ignores the case of names and gives a column one type, and params obey neither rule. So each
reference to a param or metric becomes a column of its own, and runs whose values differ in type are
evaluated apart.
"""

import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import duckdb

from provtrack._analysis.query import database
from provtrack._analysis.query.names import Names, as_sql
from provtrack._analysis.query.references import Edit, Reference, References
from provtrack._analysis.query.run_row import FIELDS, RunRow, as_text
from provtrack._analysis.query.term_values import as_number
from provtrack._analysis.query.terms import FilterTerms
from provtrack._analysis.query.tokens import Token, split, tokenize
from provtrack._errors import BadValueError, warn

Column = tuple[list[Any], str]  # A value for each run, and their type in SQL.

_SELECT = 'SELECT "#" FROM "#runs" WHERE '
_CLAUSES = {"by", "limit", "offset", "fetch", "having", "qualify", "window", "using"}
_CLAUSES |= {"union", "except", "intersect"}
# A star, a subquery or a column's number can reach a field without naming it.
_REACHES_ANY_FIELD = re.compile(r"""(?i)[(,.]\s*\*|#\d+(?!\d*")|#runs|\b(select|from|columns)\b""")
_HUGE_INTEGER = "DECIMAL(38, 0)"
_NULL = '"NULL"'
_SCALARS = {None: _NULL, bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "VARCHAR"}


class _FilterSql:
    """The filter as DuckDB gets it, with a way back to the places in what was typed."""

    def __init__(self, where: str) -> None:
        self.typed = self.text = where
        self._origins = list(range(len(where) + 1))

    def edit(self, edits: Iterable[Edit]) -> None:
        for start, end, text in sorted(edits, reverse=True):
            self.text = self.text[:start] + text + self.text[end:]
            self._origins[start:end] = [self._origins[start]] * len(text)

    def origin(self, index: int) -> int:
        return self._origins[index]

    def error(self, origin: int | None, problem: str, hint: str = "") -> BadValueError:
        return database.error_in("filter", self.typed, origin, problem, hint)


def matching(rows: Sequence[RunRow], where: str, names: Names) -> list[RunRow]:
    """Return the rows for which `where` is true. They must be the first of `names.rows`."""
    sql = _FilterSql(database.checked_text("filter", where))
    if not sql.text.strip():
        raise BadValueError("The filter is empty. Leave it out for all runs.")
    columns = _replace_terms(sql, names)
    if sql.text.strip() == '"#term0"' and columns:  # A lone term has been evaluated already.
        return list(itertools.compress(rows, columns["#term0"][0]))
    references = References(tokenize(sql.text), names)
    _check_names(sql, references.resolved, rows, names)
    _warn_of_numbers_in_text(references.resolved, rows)
    words = FIELDS if _REACHES_ANY_FIELD.search(sql.text) else re.findall(r"\w+", sql.text.lower())
    for name, kind in FIELDS.items():
        if name in words:
            columns[name] = [getattr(row.run, name) for row in rows], kind
    unresolved = [(token, sql.origin(token.start)) for token in references.unresolved]
    tokens = [reference.token for reference in references.resolved]
    sql.edit([*references.edits, *((t.start, t.end, f' "#{n}" ') for n, t in enumerate(tokens))])
    _check_is_one_expression(sql)
    with database.connect() as connection:
        try:
            chosen = _evaluate(connection, _SELECT + sql.text, columns, references.resolved, rows)
        except duckdb.Error as error:
            raise _explain(error, sql, unresolved, names) from None
    return [row for index, row in enumerate(rows) if index in chosen]


def _replace_terms(sql: _FilterSql, names: Names) -> dict[str, Column]:
    """Join the terms that stand side by side with AND, and return a column for each."""
    columns: dict[str, Column] = {}
    edits: list[Edit] = []
    for terms in FilterTerms(sql.text, names).by_condition():
        for term in terms:
            if term.results is not None:
                name = f"#term{len(columns)}"
                columns[name] = term.results, "BOOLEAN"
                edits.append((term.start, term.end, f' "{name}" '))
        if len(terms) > 1:
            edits += [(a.end, b.start, ") AND (") for a, b in itertools.pairwise(terms)]
            edits += [(terms[0].start, terms[0].start, "(("), (terms[-1].end, terms[-1].end, "))")]
    sql.edit(edits)
    return columns


def _check_names(
    sql: _FilterSql, references: Sequence[Reference], rows: Sequence[RunRow], names: Names
) -> None:
    metrics = {reference.key.name for reference in references if reference.key.family == "metrics"}
    for row in rows:
        row.load(metrics)
    for reference in references:
        if not names.has(reference.key):
            raise sql.error(
                sql.origin(reference.token.start), *names.explain(reference.token.text, [])
            )


def _warn_of_numbers_in_text(references: Sequence[Reference], rows: Sequence[RunRow]) -> None:
    """SQL passes over a number that was logged as text, as all of MLflow's params are."""
    keys = (reference.key for reference in references if reference.compared_with == "number")
    for key in dict.fromkeys(key for key in keys if key.family == "params"):
        values = (row.value(key) for row in rows)
        texts = [value for value in values if isinstance(value, str)]
        n_runs = sum(as_number(text) is not None for text in texts)
        if n_runs:
            warn(
                f"{as_sql(key)} is a number written as text in {n_runs:,} of these runs, so this "
                f"filter does not compare it. Write `TRY_CAST({as_sql(key)} AS DOUBLE)` to do so."
            )


def _check_is_one_expression(sql: _FilterSql) -> None:
    first, *others = split(tokenize(sql.text), {";"})
    if any(others) or any(token.word in _CLAUSES for token in first):
        raise sql.error(None, "it must be one expression, such as `lr < 0.01`")


def _explain(
    error: duckdb.Error, sql: _FilterSql, unresolved: Sequence[tuple[Token, int]], names: Names
) -> BadValueError:
    at = database.position_of(error, _SELECT + sql.text)
    place = None if at is None else sql.origin(max(at - len(_SELECT), 0))
    column = database.missing_name(error, "column")
    hint = ""
    if column is not None:
        for token, origin in unresolved:
            if column.lower() in map(str.lower, token.parts):
                candidates = names.candidates(token.text)
                problem, hint = names.explain(token.text, candidates)
                quotes = "" if candidates else " Text goes in single quotes."
                return sql.error(origin, problem, hint + quotes)
        hint = 'Here a name needs its prefix: params."NAME" or metrics."CONTEXT/NAME".'
    elif database.missing_name(error, "table") is not None:
        hint = "A filter sees one run at a time. Use `sql` to query the views."
    elif "&&" in sql.typed or any(token.text == "," for token in tokenize(sql.typed)):
        hint = "Conditions are joined by `and` and `or`."
    # The user did not write the names that stand in for terms and references.
    message = re.sub(r' at or near ""#\w+""', "", database.message_of(error))
    return sql.error(place, message, hint)


def _evaluate(
    connection: database.Connection,
    query: str,
    columns: dict[str, Column],
    references: Sequence[Reference],
    rows: Sequence[RunRow],
) -> set[int]:
    """Return the indexes of the rows that pass, with one query for each combination of types."""
    columns = {"#": (list(range(len(rows))), "BIGINT"), **columns}
    mixed: dict[str, list[str]] = {}  # Each row's type, in the columns that have several.
    for number, reference in enumerate(references):
        cells = [_typed(reference.value(row)) for row in rows]
        counts = Counter(kind for value, kind in cells if value is not None)
        commonest = max(counts, key=counts.__getitem__, default=_NULL)
        columns[f"#{number}"] = [value for value, _ in cells], commonest
        if len(counts) > 1:
            mixed[f"#{number}"] = [commonest if value is None else kind for value, kind in cells]
    groups: dict[tuple[str, ...], list[int]] = {} if mixed else {(): list(range(len(rows)))}
    for index, kinds in enumerate(zip(*mixed.values(), strict=True)):
        groups.setdefault(kinds, []).append(index)

    chosen: set[int] = set()
    for kinds, indexes in groups.items():
        types = dict(zip(mixed, kinds, strict=True))
        table = {
            name: _as_sql([values[index] for index in indexes], types.get(name, kind))
            for name, (values, kind) in columns.items()
        }
        chosen.update(_select_where_types_fit(connection, query, table, list(mixed)))
    return chosen


def _select_where_types_fit(
    connection: database.Connection, query: str, table: dict[str, str], mixed: Sequence[str]
) -> list[int]:
    """Take a column of mixed types for NULL where its type does not suit it, as text in a sum."""

    def select(nulls: Iterable[str]) -> list[int]:
        columns = table | dict.fromkeys(nulls, "NULL")
        listed = ", ".join(f'{column} AS "{name}"' for name, column in columns.items())
        connection.execute(f'CREATE OR REPLACE VIEW "#runs" AS SELECT {listed}')
        return [index for (index,) in connection.execute(query).fetchall()]

    type_errors = duckdb.BinderException, duckdb.ConversionException
    with contextlib.suppress(*type_errors):
        return select([])
    nulls = set(mixed)
    chosen = select(nulls)  # If this fails too, the fault is in the filter.
    for name in reversed(mixed):
        with contextlib.suppress(*type_errors):
            chosen = select(nulls - {name})
            nulls.remove(name)
    return chosen


def _as_sql(values: list[Any], kind: str) -> str:
    """Write a column by way of JSON. Arrow would bring in pandas, which is slow to load."""
    if kind == _NULL:
        return "NULL"
    if kind == _HUGE_INTEGER:
        values = [None if value is None else str(value) for value in values]
    text = json.dumps(values, default=datetime.isoformat).replace("'", "''")
    return f"unnest(from_json('{text}', '{json.dumps([kind])}'))"


def _typed(value: Any) -> tuple[Any, str]:
    """Return a value as DuckDB can hold it, and its type there."""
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
    item_type = _common_type(value) if isinstance(value, list) else None
    return (value, f"{item_type}[]") if item_type else (as_text(value), "VARCHAR")


def _common_type(items: list[Any]) -> str | None:
    kinds = {type(item) for item in items if item is not None}
    if kinds == {list}:
        inner = _common_type([element for item in items for element in item or ()])
        return f"{inner}[]" if inner else None
    if any(type(item) is int and not -(2**63) <= item < 2**63 for item in items):
        return None
    if kinds == {int, float}:
        return "DOUBLE"
    return None if len(kinds) > 1 else _SCALARS.get(next(iter(kinds), None))
