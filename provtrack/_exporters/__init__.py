"""Runs in other tools' formats. A format is one module here and one row of `EXPORTERS`."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from provtrack._api.run_view import RunView


class Exporter(NamedTuple):
    """`views` is the run that was asked for, then any that lie upstream of it."""

    module: str  # has `write(views, file)`, and is imported only when its format is chosen
    summary: str
    extensions: tuple[str, ...]
    binary: bool = False
    directory: bool = False  # the module also has `write_directory(views, path)`

    def write(self, views: Sequence["RunView"], file: BinaryIO) -> None:
        self._load().write(views, file)

    def write_directory(self, views: Sequence["RunView"], path: Path) -> None:
        self._load().write_directory(views, path)

    def fits(self, path: str) -> bool:
        return path.lower().endswith(self.extensions)

    def _load(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module}")


EXPORTERS = {
    "prov-json": Exporter("prov_json", "the graph as W3C PROV-JSON", (".json",)),
    "prov-n": Exporter("prov_n", "as PROV-N", (".provn",)),
    "prov-xml": Exporter("prov_xml", "as PROV-XML", (".provx", ".xml")),
    "turtle": Exporter("turtle", "as PROV-O", (".ttl",)),
    "json-ld": Exporter("json_ld", "as PROV-JSONLD", (".jsonld",)),
    "dot": Exporter("dot", "a picture, for Graphviz", (".dot", ".gv")),
    "svg": Exporter("svg", "a picture", (".svg",)),
    "ro-crate": Exporter(
        "ro_crate", "a directory or zip with the artifacts", (".zip",), binary=True, directory=True
    ),
    "card": Exporter("card", "a model card in Markdown", (".md",)),
    "csv": Exporter("csv", "the metrics, for a spreadsheet", (".csv",)),
    "parquet": Exporter("parquet", "the metrics", (".parquet",), binary=True),
}
