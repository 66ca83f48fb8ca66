"""W3C PROV-JSON."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._api.run_view import RunView
from provtrack._exporters.merge import merged_document
from provtrack._prov.serialise import to_prov_json


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    file.write(to_prov_json(merged_document(views)).encode())
