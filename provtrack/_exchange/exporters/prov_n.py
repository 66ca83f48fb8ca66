"""W3C PROV-N."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._exchange.exporters.merge import merged_document
from provtrack._read.view import RunView


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    file.write(f"{merged_document(views).get_provn()}\n".encode())
