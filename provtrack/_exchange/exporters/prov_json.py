"""W3C PROV-JSON."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._exchange.exporters.merge import merged_document
from provtrack._graph.serialise import to_prov_json
from provtrack._read.view import RunView


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    file.write(to_prov_json(merged_document(views)).encode())
