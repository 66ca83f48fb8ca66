"""One read-only SQL query over a store."""

import re

import duckdb
import pyarrow as pa

from provtrack._analysis.query import database
from provtrack._analysis.query.database import Problem
from provtrack._analysis.query.run_row import list_choices
from provtrack._analysis.query.sql_scope import Scope, scopes
from provtrack._analysis.query.sql_views import VIEWS, View, own_schema
from provtrack._errors import BadValueError, warn
from provtrack._format.paths import StorePaths

_OPENS_A_QUERY = re.compile(rb"(?i)\(|(select|with|from|pivot\w*)\b")


def run_query(store: StorePaths, query: str) -> pa.Table:
    query = database.checked_text("query", query)
    views: list[View] = []
    with database.connect() as connection:
        try:
            _check_statement(connection, query)
            narrowed = scopes(database.syntax_tree(connection, query))
            for name in VIEWS:
                views.append(view := View(store, name, narrowed.get(name, Scope())))
                if name in _views_named(query):
                    view.settle_types()
                connection.register(name, view)
            table = _bound(connection, query).to_arrow_table()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if failure := next((view.failure for view in views if view.failure), None):
                raise failure from None
            problem = Problem.of(error)
            raise problem.explain("query", query, _hint(problem, query)) from None
        except RuntimeError as error:  # how DuckDB passes on Ctrl-C
            if isinstance(error.__cause__, KeyboardInterrupt):
                raise error.__cause__ from None
            raise
        finally:
            for view in views:
                view.is_closed = True
    for message in dict.fromkeys(message for view in views for message in list(view.warnings)):
        warn(message)
    return table


def _check_statement(connection: database.Connection, query: str) -> None:
    statements = connection.extract_statements(query)
    if len(statements) != 1:
        raise BadValueError(
            f"The query has {len(statements)} statements. Give one, such as `SELECT * FROM runs`."
        )
    kind = statements[0].type.name
    if kind == "MULTI":  # a PIVOT first has to find its columns
        tokens = (at for at, token in duckdb.tokenize(query) if token.name != "comment")
        if _OPENS_A_QUERY.match(query.encode(), next(tokens)):
            return
    if kind != "SELECT":
        raise BadValueError(f"A query can only read, so {kind} is refused. Use SELECT.")


def _bound(connection: database.Connection, query: str) -> duckdb.DuckDBPyRelation:
    try:
        return connection.sql(query)
    except (duckdb.BinderException, duckdb.CatalogException):
        connection.execute(query)  # fails in the same way, and says where
        raise


def _views_named(query: str) -> list[str]:
    return [view for view in VIEWS if re.search(rf"(?i)\b{view}\b", query)]


def _hint(problem: Problem, query: str) -> str:
    if "disabled by configuration" in problem.message:
        return "A query sees only the store's views: no file, and no network."
    if problem.missing == "column" and (named := _views_named(query)):
        return " ".join(
            list_choices(f"columns of {view}", ["run_id", *own_schema(view).names])
            for view in named
        )
    if problem.missing:
        return list_choices("views", VIEWS, problem.name)
    if "syntax error" in problem.message and re.search(r'(?i)(?<![".])\bgroup\b(?!\s+by)', query):
        return 'The column "group" needs its double quotes.'
    return ""
