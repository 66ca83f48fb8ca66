"""The Arrow schemas of the registry's tables: as they are written, read and shown."""

import functools

import pyarrow as pa

from provtrack._format.tables import TABLES, TIMESTAMP, Column
from provtrack._storage.tables.columns import empty_table, from_strings

TIME = pa.timestamp("us", tz="UTC")


def _arrow_type(name: str) -> pa.DataType:
    if name.startswith("list<"):
        return pa.list_(_arrow_type(name.removeprefix("list<item: ").removesuffix(">")))
    return TIME if name == TIMESTAMP else pa.type_for_alias(name)


def _field(column: Column) -> pa.Field:
    return pa.field(column.name, _arrow_type(column.type), column.nullable)


# The columns of each table's Parquet files.
SCHEMAS = {name: pa.schema(map(_field, table.columns)) for name, table in TABLES.items()}


@functools.cache
def stored_schema(table: str) -> pa.Schema:
    """Return the columns that are read from a file. The others follow from the file's name."""
    in_file_name = ("writer", "generation")
    return pa.schema([field for field in SCHEMAS[table] if field.name not in in_file_name])


def points_schema(table: str) -> pa.Schema:
    """Return the columns that `RunView` and SQL show for a table."""
    schema = with_attempt(empty_table(stored_schema(table)), pa.nulls(0, pa.int32())).schema
    return pa.schema([field for field in schema if field.name != "sample_text"])


def with_attempt(rows: pa.Table, attempt: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Put an `attempt` column after `rank`."""
    return rows.add_column(rows.schema.get_field_index("rank") + 1, "attempt", attempt)


def with_run_id(rows: pa.Table, run_id: str) -> pa.Table:
    """Put a `run_id` column before the others."""
    return rows.add_column(0, "run_id", pa.repeat(from_strings([run_id])[0], rows.num_rows))
