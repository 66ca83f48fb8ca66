"""Runs one read-only SQL query over a store."""

import re

import duckdb
import pyarrow as pa

from provtrack._analysis.query import database
from provtrack._analysis.query.run_row import list_choices
from provtrack._analysis.query.sql_scope import READS_ANY_VIEW, Scope, scope_of
from provtrack._analysis.query.sql_views import VIEWS, View, run_schema
from provtrack._analysis.query.tokens import split, tokenize
from provtrack._errors import BadValueError, warn
from provtrack._format.paths import StorePaths

# Before 1.5, DuckDB can scan an Arrow stream only once, and 1.5 lets Arrow filter it, to which NaN
# is not the greatest number. Those releases get a copy in memory of what the query can use.
_CAN_STREAM = int(duckdb.__version__.partition(".")[0]) >= 2
_OPENS_A_QUERY = re.compile(r"\(|select|with|from|pivot\w*")


def run_query(store: StorePaths, query: str) -> pa.Table:
    query = database.checked_text("query", query)
    views: list[View] = []
    with database.connect() as connection:
        try:
            _check_statement(connection, query)
            named = _views_named(query)
            for name in VIEWS:
                is_named = name in named
                view = View(store, name, scope_of(name, query) if is_named else Scope())
                views.append(view)
                if is_named:
                    view.settle_types()
                if _CAN_STREAM:
                    connection.register(name, view)
                else:
                    rows = view.read_all() if is_named else view.schema.empty_table()
                    connection.from_arrow(rows).create(name)
            table = _relation(connection, query).to_arrow_table()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            for view in views:
                if view.failure:
                    raise view.failure from None
            at, message = database.position_of(error, query), database.message_of(error)
            raise database.error_in("query", query, at, message, _hint(error, query)) from None
        except RuntimeError as error:  # This is how DuckDB passes on Ctrl-C.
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
    statements = [tokens for tokens in split(tokenize(query), {";"}) if tokens]
    if len(statements) != 1:
        raise BadValueError(
            f"The query has {len(statements)} statements. Give one, such as `SELECT * FROM runs`."
        )
    first_word = statements[0][0].word
    # Some releases run a PRAGMA as they parse it, or call it a SELECT.
    kinds = ["PRAGMA"]
    if first_word != "pragma":
        kinds = [statement.type.name for statement in connection.extract_statements(query)]
    # A PIVOT first has to find its columns. DuckDB calls that MULTI, or a CREATE before the SELECT.
    if _OPENS_A_QUERY.fullmatch(first_word) and ("MULTI" in kinds or "SELECT" in kinds):
        kinds = [kind for kind in kinds if kind not in ("MULTI", "CREATE", "TRANSACTION")]
    for kind in kinds:
        if kind != "SELECT":
            raise BadValueError(f"A query can only read, so {kind} is refused. Use SELECT.")


def _relation(connection: database.Connection, query: str) -> duckdb.DuckDBPyRelation:
    try:
        return connection.sql(query)
    except (duckdb.BinderException, duckdb.CatalogException):
        connection.execute(query)  # This fails in the same way, and says where.
        raise


def _views_named(query: str) -> list[str]:
    if READS_ANY_VIEW.search(query):
        return list(VIEWS)
    return [view for view in VIEWS if re.search(rf"(?i)\b{view}\b", query)]


def _hint(error: Exception, query: str) -> str:
    if isinstance(error, duckdb.PermissionException):
        return "A query sees only the store's views: no file, and no network."
    column, table = database.missing_name(error, "column"), database.missing_name(error, "table")
    if column and _views_named(query):
        return " ".join(
            list_choices(f"columns of {view}", ["run_id", *run_schema(view).names])
            for view in _views_named(query)
        )
    if column or table:
        return list_choices("views", VIEWS, table or "")
    has_bare_group = re.search(r'(?i)(?<![".])\bgroup\b(?!\s+by)', query)
    if isinstance(error, duckdb.ParserException) and has_bare_group:
        return 'The column "group" needs its double quotes.'
    return ""
