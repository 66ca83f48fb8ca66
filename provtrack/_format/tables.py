"""The registry of tables: the one place that lists them, with their columns.

Compaction, SQL, `verify`, `sync` and `schemas/` all follow this list. The recorder imports it at
`start_run`, so it must not import pyarrow: `_storage/tables/schemas.py` makes the Arrow schemas.
"""

from typing import Literal, NamedTuple

# The types of columns, spelled as Arrow prints them.
STRING = "string"
BINARY = "binary"
INT32 = "int32"
INT64 = "int64"
FLOAT64 = "double"
TIMESTAMP = "timestamp[us, tz=UTC]"

# The contexts of what autolog records of training, and of what a command prints. They keep those
# series apart from any of the same name that the script logs.
AUTOLOG_CONTEXT = "autolog"
CONSOLE_CONTEXT = "console"
CONSOLE_STREAMS = ("stdout", "stderr")
# Where several ranks print to one stream, each also keeps its own lines, under these names.
RANK_STREAMS = ("rank_stdout", "rank_stderr")

# `layouts.py` describes the bytes of each, and `_storage/tables/codecs.py` decodes them.
Encoding = Literal["scalars", "text", "array", "image", "phase", "samples"]


def list_of(element_type: str) -> str:
    return f"list<item: {element_type}>"


class Column(NamedTuple):
    name: str
    type: str
    description: str
    nullable: bool = False


class Table(NamedTuple):
    """One table of points. A run keeps its Parquet files in a folder of the table's name."""

    encoding: Encoding  # of its records in the journal
    columns: list[Column]  # `name` comes first, and `_ORIGIN` last
    noun: str  # what a message calls one of its series
    how_to_record: str  # what a message advises if a run has no such series
    is_logged_by_user: bool = True


_NAME = Column("name", STRING, "The series' name, exactly as logged.")
_CONTEXT = Column("context", STRING, "Such as train or validation.", nullable=True)
_STEP = Column("step", INT64, "Null where the call gave no step.", nullable=True)
_KEY = [_NAME, _CONTEXT, _STEP]
_ORIGIN = [
    Column("rank", INT32, "The rank that logged it, itself or through a worker."),
    Column("time", TIMESTAMP, "When the call was made, by that host's clock."),
    Column("seq", INT64, "Order within the writer. Values of one call share it."),
    Column("writer", STRING, "The process that logged it."),
    Column("generation", INT32, "Rises with each attempt of the run."),
]

TABLES = {
    "metrics": Table(
        encoding="scalars",
        columns=[
            *_KEY,
            Column("value", FLOAT64, "The number."),
            Column("int_value", INT64, "The exact value of an int or bool.", nullable=True),
            *_ORIGIN,
        ],
        noun="metric",
        how_to_record="Record one with `log`.",
    ),
    "arrays": Table(
        encoding="array",
        columns=[
            *_KEY,
            Column("value", list_of(FLOAT64), "Numbers, row-major.", nullable=True),
            Column("int_value", list_of(INT64), "Exact ints or bools.", nullable=True),
            Column("text_value", list_of(STRING), "Strings, row-major.", nullable=True),
            Column("shape", list_of(INT64), "The length of each dimension."),
            Column("dtype", STRING, "The element type as logged, such as bfloat16."),
            *_ORIGIN,
        ],
        noun="array",
        how_to_record="Record one with `log`.",
    ),
    "texts": Table(
        encoding="text",
        columns=[*_KEY, Column("value", STRING, "The text."), *_ORIGIN],
        noun="text",
        how_to_record="Record one with `log`.",
    ),
    "images": Table(
        encoding="image",
        columns=[
            *_KEY,
            Column("value", BINARY, "A PNG file."),
            Column("height", INT64, "In pixels."),
            Column("width", INT64, "In pixels."),
            *_ORIGIN,
        ],
        noun="image",
        how_to_record="Record one with `log_image`.",
    ),
    "samples": Table(
        encoding="samples",
        columns=[
            Column("name", STRING, "The per-sample value's name, if any.", nullable=True),
            _CONTEXT,
            _STEP,
            Column("sample", INT64, "The sample's id, if an integer.", nullable=True),
            Column("sample_text", STRING, "The sample's id, if a string.", nullable=True),
            Column("value", FLOAT64, "The per-sample value, if any.", nullable=True),
            *_ORIGIN,
        ],
        noun="per-sample value",
        how_to_record="Record one with `log_samples(ids, values)`.",
    ),
    "phases": Table(
        encoding="phase",
        columns=[
            *_KEY,
            Column("duration_s", FLOAT64, "The host's time, from `time` on."),
            Column("device_duration_s", FLOAT64, "Time between CUDA events.", nullable=True),
            Column("parent", STRING, "The phase that encloses it.", nullable=True),
            *_ORIGIN,
        ],
        noun="phase",
        how_to_record="Record one with `phase` or `mark`.",
    ),
    "system": Table(
        encoding="scalars",
        columns=[
            _NAME,
            Column("value", FLOAT64, "In the unit that ends the name."),
            Column("host", STRING, "The machine.", nullable=True),
            Column("device", STRING, "A GPU's UUID, for instance.", nullable=True),
            Column("scope", STRING, "process, container, host or device.", nullable=True),
            *_ORIGIN,
        ],
        noun="system stat",
        how_to_record="Stats are sampled unless `system_interval` is None.",
        is_logged_by_user=False,
    ),
}
