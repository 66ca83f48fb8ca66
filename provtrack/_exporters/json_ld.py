"""PROV-JSONLD. The context is embedded, so a reader needs no network."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._api.run_view import RunView
from provtrack._exporters.merge import merged_document


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    merged_document(views).serialize(file, format="jsonld", context="embed", indent=1)
    file.write(b"\n")
