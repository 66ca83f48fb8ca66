"""Writes runs in other tools' formats. A new format is one function and one row of `EXPORTERS`.

The function is called as `write(records, file)`. `records` holds the run that was asked for, then
any that lie upstream of it, and `file` is open for writing bytes.
"""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from provtrack._storage.run import RunRecord


class Exporter(NamedTuple):
    """One format. Its functions are named as `module:function`, and imported only when used."""

    writer: str
    summary: str
    extensions: tuple[str, ...]
    binary: bool = False
    directory_writer: str | None = None  # called with a directory in place of the file

    def write(self, records: Sequence[RunRecord], file: BinaryIO) -> None:
        pkgutil.resolve_name(f"{__name__}.{self.writer}")(records, file)

    def write_directory(self, records: Sequence[RunRecord], path: Path) -> None:
        pkgutil.resolve_name(f"{__name__}.{self.directory_writer}")(records, path)

    def has_extension(self, path: str) -> bool:
        return path.lower().endswith(self.extensions)


EXPORTERS = {
    "prov-json": Exporter("prov_formats:write_json", "the graph as W3C PROV-JSON", (".json",)),
    "prov-n": Exporter("prov_formats:write_provn", "as PROV-N", (".provn",)),
    "prov-xml": Exporter("prov_formats:write_xml", "as PROV-XML", (".provx", ".xml")),
    "turtle": Exporter("prov_formats:write_turtle", "as PROV-O", (".ttl",)),
    "json-ld": Exporter("prov_formats:write_json_ld", "as PROV-JSONLD", (".jsonld",)),
    "dot": Exporter("pictures.run_boxes:write_dot", "a picture, for Graphviz", (".dot", ".gv")),
    "svg": Exporter("pictures.run_boxes:write_svg", "a picture", (".svg",)),
    "ro-crate": Exporter(
        "ro_crate:write_zip",
        "a directory or zip with the artifacts",
        (".zip",),
        binary=True,
        directory_writer="ro_crate:write_directory",
    ),
    "card": Exporter("card:write_card", "a model card in Markdown", (".md",)),
    "csv": Exporter("tables:write_csv", "the metrics, for a spreadsheet", (".csv",)),
    "parquet": Exporter("tables:write_parquet", "the metrics", (".parquet",), binary=True),
    "perfetto": Exporter("perfetto:write_trace", "all ranks' phases on a timeline", (".perfetto",)),
}
