"""The schemas of the Parquet tables."""

import pyarrow as pa

TIME = pa.timestamp("us", tz="UTC")
FORMAT_KEY = b"provtrack.format"
STATS_KEY = b"provtrack.series"


def _column(name: str, kind: pa.DataType, meaning: str, *, nullable: bool = False) -> pa.Field:
    return pa.field(name, kind, nullable, metadata={"description": meaning})


_NAME = _column("name", pa.string(), "The series' name, exactly as logged.")
_KEY = [
    _NAME,
    _column("context", pa.string(), "Such as train or validation.", nullable=True),
    _column("step", pa.int64(), "Null where the call gave no step.", nullable=True),
]
_ORIGIN = [
    _column("rank", pa.int32(), "The rank that logged it, itself or through a worker."),
    _column("time", TIME, "When the call was made, by that host's clock."),
    _column("seq", pa.int64(), "Order within the writer. Values of one call share it."),
    _column("writer", pa.string(), "The process that logged it."),
    _column("generation", pa.int32(), "Rises with each attempt of the run."),
]

SCHEMAS = {
    "metrics": pa.schema(
        [
            *_KEY,
            _column("value", pa.float64(), "The number."),
            _column("int_value", pa.int64(), "The exact value of an int or bool.", nullable=True),
            *_ORIGIN,
        ]
    ),
    "arrays": pa.schema(
        [
            *_KEY,
            _column("value", pa.list_(pa.float64()), "Numbers, row-major.", nullable=True),
            _column("int_value", pa.list_(pa.int64()), "Exact ints or bools.", nullable=True),
            _column("text_value", pa.list_(pa.string()), "Strings, row-major.", nullable=True),
            _column("shape", pa.list_(pa.int64()), "The length of each dimension."),
            _column("dtype", pa.string(), "The element type as logged, such as bfloat16."),
            *_ORIGIN,
        ]
    ),
    "texts": pa.schema([*_KEY, _column("value", pa.string(), "The text."), *_ORIGIN]),
    "images": pa.schema(
        [
            *_KEY,
            _column("value", pa.binary(), "A PNG file."),
            _column("height", pa.int64(), "In pixels."),
            _column("width", pa.int64(), "In pixels."),
            *_ORIGIN,
        ]
    ),
    "phases": pa.schema(
        [
            *_KEY,
            _column("duration_s", pa.float64(), "On the host, from `time` on."),
            _column("device_duration_s", pa.float64(), "Between CUDA events.", nullable=True),
            _column("parent", pa.string(), "The phase that encloses it.", nullable=True),
            *_ORIGIN,
        ]
    ),
    "samples": pa.schema(
        [
            _column("name", pa.string(), "Of the per-sample value, if any.", nullable=True),
            *_KEY[1:],
            _column("sample", pa.int64(), "The sample's id, if an integer.", nullable=True),
            _column("sample_text", pa.string(), "The sample's id, if a string.", nullable=True),
            _column("value", pa.float64(), "The per-sample value, if any.", nullable=True),
            *_ORIGIN,
        ]
    ),
    "system": pa.schema(
        [
            _NAME,
            _column("value", pa.float64(), "In the unit that ends the name."),
            _column("host", pa.string(), "The machine.", nullable=True),
            _column("device", pa.string(), "A GPU's UUID, for instance.", nullable=True),
            _column("scope", pa.string(), "process, container, host or device.", nullable=True),
            *_ORIGIN,
        ]
    ),
}
SCHEMAS_WITHOUT_DESCRIPTIONS = {
    table: pa.schema([column.remove_metadata() for column in schema])
    for table, schema in SCHEMAS.items()
}
