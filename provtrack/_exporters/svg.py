"""The folded graph, drawn."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._api.run_view import RunView
from provtrack._exporters.pictures.drawing import draw_svg
from provtrack._exporters.pictures.folding import fold


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    file.write(draw_svg(*fold([view.prov() for view in views])).encode())
