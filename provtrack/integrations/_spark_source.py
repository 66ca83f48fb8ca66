"""A view as a Python data source, to which Spark pushes a query's filters.

Spark keeps one plan for each loaded Python source: the last that it made. In a temporary view that
gives wrong rows, since both sides of a self-join get one side's filters, and a query with no
filter gets those of the query before it. So the view is a table that loads the source anew for
each scan. Such a table can be written only for the JVM, and is compiled by Janino, which Spark has.
"""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import (
    DataSource,
    DataSourceReader,
    EqualNullSafe,
    EqualTo,
    Filter,
    GreaterThan,
    GreaterThanOrEqual,
    In,
    InputPartition,
    LessThan,
    LessThanOrEqual,
)
from pyspark.sql.types import StructType

from provtrack.integrations._spark_views import Scope, View

_TABLE_CLASS = """
import java.util.*;
import org.apache.spark.sql.connector.catalog.*;
import org.apache.spark.sql.connector.read.ScanBuilder;
import org.apache.spark.sql.execution.datasources.v2.python.*;
import org.apache.spark.sql.types.*;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

public class ProvtrackTable implements SupportsRead {
    private String name;
    private StructType schema;

    public void describe(String name, String schema) {
        this.name = name;
        this.schema = (StructType) DataType.fromJson(schema);
    }
    public String name() { return name; }
    public StructType schema() { return schema; }
    public Set capabilities() { return Collections.singleton(TableCapability.BATCH_READ); }
    public ScanBuilder newScanBuilder(CaseInsensitiveStringMap options) {
        PythonDataSourceV2 source = new PythonDataSourceV2();
        source.setShortName(name);
        return new PythonTable(source, name, schema).newScanBuilder(options);
    }
}
"""


def pushdown_frame(session: SparkSession, view: View, schema: StructType) -> DataFrame:
    """Return the view's rows. It raises if the session has no JVM, or one of another shape."""
    # The name is new, so that a frame of an earlier call goes on reading its own store.
    source_name = f"provtrack_{view.name}_{uuid.uuid4().hex[:8]}"

    # The store is in a closure and not in an option, since plans show those, and it may hold keys.
    class Source(DataSource):
        @classmethod
        def name(cls) -> str:
            return source_name

        def reader(self, schema: StructType) -> DataSourceReader:
            return _Reader(view)

    jvm: Any = session._jvm
    compiler = jvm.org.codehaus.janino.SimpleCompiler()
    # Py4J remembers methods by the name of their class, so no two classes may share one.
    compiler.cook(_TABLE_CLASS.replace("ProvtrackTable", source_name))
    table = compiler.getClassLoader().loadClass(source_name).newInstance()
    table.describe(source_name, schema.json())
    sql, nothing = jvm.org.apache.spark.sql, jvm.scala.Option.empty()
    relation = sql.execution.datasources.v2.DataSourceV2Relation.create(table, nothing, nothing)
    frame = sql.classic.Dataset.ofRows(session._jsparkSession, relation)
    session.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    session.dataSource.register(Source)
    return DataFrame(frame, session)


class _Reader(DataSourceReader):
    def __init__(self, view: View) -> None:
        self._view, self._scope = view, Scope()

    def pushFilters(self, filters: list[Filter]) -> Iterable[Filter]:
        """Narrow the scope. All filters are handed back, so Spark still applies each itself."""
        for each in filters:
            _narrow(self._scope, each)
        return filters

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(reads) for reads in self._view.tasks(self._scope) or [[]]]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return self._view.read(partition.value)


def _narrow(scope: Scope, condition: Any) -> None:
    column = getattr(condition, "attribute", None)
    if isinstance(condition, In):
        values = [value for value in condition.value if value is not None]
    else:
        values = [getattr(condition, "value", None)]
    is_equality = isinstance(condition, EqualTo | EqualNullSafe | In)
    if is_equality and all(isinstance(value, str) for value in values):
        if column == ("run_id",):
            scope.run_ids = _common(scope.run_ids, values)
        elif column == ("name",):
            scope.names = _common(scope.names, values)
    if column == ("step",) and values and all(isinstance(value, int) for value in values):
        if is_equality or isinstance(condition, GreaterThan | GreaterThanOrEqual):
            low = min(values) + isinstance(condition, GreaterThan)
            scope.min_step = low if scope.min_step is None else max(low, scope.min_step)
        if is_equality or isinstance(condition, LessThan | LessThanOrEqual):
            high = max(values) - isinstance(condition, LessThan)
            scope.max_step = high if scope.max_step is None else min(high, scope.max_step)


def _common(allowed: set[str] | None, values: list[str]) -> set[str]:
    return set(values) if allowed is None else allowed.intersection(values)
