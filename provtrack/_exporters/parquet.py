"""The metrics as one Parquet file."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from provtrack._api.run_view import RunView


def metrics_of(view: RunView) -> pa.Table:
    table = view.metrics()
    return table.add_column(0, "run_id", pa.repeat(view.id, table.num_rows))


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    first = metrics_of(views[0])
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for view in views[1:]:
            writer.write_table(metrics_of(view))
