"""The views that SQL sees. Each is read when it is scanned, one run at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from provtrack._analysis.query.run_row import as_text
from provtrack._analysis.query.runs_table import FIELD_TYPES
from provtrack._analysis.query.sql_scope import Scope
from provtrack._format.paths import RunPaths, StorePaths
from provtrack._format.tables import TABLES
from provtrack._storage import artifact_lookup
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.lookup import existing_run_ids, listings, read_listing, read_summary
from provtrack._storage.gaps import read_gaps
from provtrack._storage.run import RunRecord
from provtrack._storage.series.history import read_rows
from provtrack._storage.series.samples import sample_batches
from provtrack._storage.series.saved_summaries import summaries_of
from provtrack._storage.tables.columns import with_column
from provtrack._storage.tables.schemas import points_schema, with_run_id

VIEWS = ("runs", "params", "summaries", *TABLES, "artifacts", "gaps")
_BATCH_ROWS = 122_880
_TEXT, _FLOAT, _INT = pa.string(), pa.float64(), pa.int64()
_SCHEMAS = {
    "runs": pa.schema({name: kind for name, kind in FIELD_TYPES.items() if name != "id"}),
    "params": pa.schema(
        {"name": _TEXT, "value": _TEXT, "number": _FLOAT, "int_value": _INT, "type": _TEXT}
    ),
    "summaries": pa.schema(
        {"name": _TEXT, "context": _TEXT, "count": _INT, "last": _FLOAT, "last_step": _INT}
        | {"min": _FLOAT, "max": _FLOAT, "direction": _TEXT, "best": _FLOAT, "best_step": _INT}
        | {"goal": _FLOAT, "goal_step": _INT}
        | {"time_to_goal_s": _FLOAT, "train_time_to_goal_s": _FLOAT}
    ),
    "artifacts": artifact_lookup.SCHEMA,
    "gaps": pa.schema(
        {"kind": _TEXT, "affects": pa.list_(_TEXT), "message": _TEXT, "path": _TEXT}
        | {"attempt": pa.int32(), "inferred": pa.bool_()}
    ),
}


def run_schema(view: str) -> pa.Schema:
    """Return the columns of one run's rows: all of the view's but `run_id`."""
    return points_schema(view) if view in TABLES else _SCHEMAS[view]


class View:
    """An Arrow stream that starts afresh for each scan, so a query may use it twice.

    DuckDB scans on threads of its own. So warnings and failures are kept for the caller to raise.
    """

    def __init__(self, store: StorePaths, name: str, scope: Scope) -> None:
        self._store, self._name, self._scope = store, name, scope
        self._names = sorted(scope.names or ())
        self.schema = run_schema(name).insert(0, pa.field("run_id", pa.string()))
        self.warnings: dict[str, None] = {}
        self.failure: Exception | None = None
        self.is_closed = False
        if name == "samples":
            self._type_samples(pa.string())

    def settle_types(self) -> None:
        """Make sample ids integers, unless one that the query can reach is a string."""
        if self._name == "samples":
            for paths in self._runs():
                try:
                    batches = sample_batches(RunRecord(paths), self._names, columns=["sample_text"])
                    if any(rows["sample_text"].null_count < rows.num_rows for rows in batches):
                        return
                except OSError:  # The scan warns of it.
                    continue
            self._type_samples(pa.int64())

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(self._batches(), self.schema)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, self._batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _type_samples(self, kind: pa.DataType) -> None:
        at = self.schema.get_field_index("sample")
        self.schema = self.schema.set(at, pa.field("sample", kind))

    def _runs(self) -> Iterator[RunPaths]:
        for run_id in existing_run_ids(self._store, self._scope.run_ids):
            if not self.is_closed:
                yield self._store.run(run_id)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            if self._name in ("runs", "params"):
                cells = [row for run in self._listings() for row in self._from_listing(run)]
                yield from pa.Table.from_pylist(cells, self.schema).to_batches(_BATCH_ROWS)
                return
            for paths in self._runs():
                try:
                    for rows in self._tables(paths):
                        rows = with_run_id(rows, paths.id).cast(self.schema)
                        yield from rows.to_batches(_BATCH_ROWS) if rows.num_rows else ()
                except OSError as error:
                    self._leave_out(paths, error)
        except Exception as error:
            self.failure = error
            raise

    def _tables(self, paths: RunPaths) -> Iterator[pa.Table]:
        if self._name == "summaries":
            yield pa.Table.from_pylist(self._summaries(paths), _SCHEMAS[self._name])
            return
        record = RunRecord(paths)
        if self._name == "artifacts":
            yield artifact_lookup.as_table(record, "current")
        elif self._name == "gaps":
            yield pa.Table.from_pylist(list(map(dict, read_gaps(record))), _SCHEMAS["gaps"])
        elif self._name == "samples":
            yield from map(self._with_one_id, sample_batches(record, self._names))
        else:
            yield read_rows(record, self._name, self._names)
        self._note_damage(record)

    def _listings(self) -> Iterator[Listing]:
        if self._scope.run_ids is None and not self.is_closed:
            yield from sorted(listings(self._store, self.warnings.setdefault), key=lambda r: r.id)
            return
        for paths in self._runs():
            try:
                run = read_listing(paths)
                if run.attempts:
                    yield run
            except OSError as error:
                self._leave_out(paths, error)

    def _from_listing(self, run: Listing) -> list[dict[str, Any]]:
        if self._name == "runs":
            return [{name: getattr(run, name) for name in FIELD_TYPES} | {"run_id": run.id}]
        return [_param(name, value) | {"run_id": run.id} for name, value in run.params().items()]

    def _summaries(self, paths: RunPaths) -> Sequence[dict[str, Any]]:
        summaries = read_summary(paths).series
        if summaries is None:
            record = RunRecord(paths)
            summaries = summaries_of(record, self._names)
            self._note_damage(record)
        return [dict(summary) for summary in summaries]

    def _with_one_id(self, rows: pa.Table) -> pa.Table:
        if self.schema.field("sample").type == pa.string():
            text = pc.coalesce(rows["sample_text"], rows["sample"].cast(pa.string()))
            rows = with_column(rows, "sample", text)
        elif rows["sample"].null_count:  # A live run has just logged its first string id.
            rows = rows.filter(pc.is_valid(rows["sample"]))
        return rows.drop_columns("sample_text")

    def _leave_out(self, paths: RunPaths, error: OSError) -> None:
        self.warnings[f"Run {paths.id} is left out: {error}"] = None

    def _note_damage(self, record: RunRecord) -> None:
        for damage in record.damage:
            self.warnings[f"Run {record.paths.id}: {damage}. What is intact was read."] = None


def _param(name: str, value: Any) -> dict[str, Any]:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_exact = is_number and isinstance(value, int) and -(2**63) <= value < 2**63
    return {
        "name": name,
        "value": None if value is None else as_text(value),
        "number": float(str(value)) if is_number else None,  # A huge int becomes infinite.
        "int_value": value if is_exact else None,
        "type": "null" if value is None else type(value).__name__,
    }
