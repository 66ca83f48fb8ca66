"""W3C PROV-XML."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._exchange.exporters.merge import merged_document
from provtrack._read.view import RunView


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    merged_document(views).serialize(file, format="xml")
