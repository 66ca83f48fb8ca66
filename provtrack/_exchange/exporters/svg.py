"""The folded graph, drawn."""

from collections.abc import Sequence
from typing import BinaryIO

from provtrack._exchange.pictures.drawing import draw_svg
from provtrack._exchange.pictures.folding import fold
from provtrack._read.view import RunView


def write(views: Sequence[RunView], file: BinaryIO) -> None:
    file.write(draw_svg(*fold([view.prov() for view in views])).encode())
