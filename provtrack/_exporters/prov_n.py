"""W3C PROV-N."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._api.run_view import RunView
from provtrack._exporters.merge import merged_document


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    file.write(f"{merged_document(views).get_provn()}\n".encode())
