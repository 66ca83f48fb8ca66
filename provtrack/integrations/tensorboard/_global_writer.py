"""tensorboardX's `GlobalSummaryWriter`, whose calls take no step."""

import functools
from typing import Any

from provtrack.integrations.tensorboard._file_writer import FileWriter
from provtrack.integrations.tensorboard._writer import SummaryWriter


class GlobalSummaryWriter:
    """A writer that counts each tag's steps from 0, as a run does for values that have none."""

    def __init__(self, *args: Any, coalesce_process: bool = True, **options: Any) -> None:
        self.smw = SummaryWriter(*args, **options)

    @staticmethod
    @functools.cache
    def getSummaryWriter() -> "GlobalSummaryWriter":
        """Return the one writer that all modules of the process share."""
        return GlobalSummaryWriter()

    @property
    def file_writer(self) -> FileWriter:
        return self.smw._get_file_writer()

    def add_scalar(self, tag: str, scalar_value: Any, walltime: float | None = None) -> None:
        self.smw.add_scalar(tag, scalar_value, None, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, walltime: float | None = None, dataformats: str = "CHW"
    ) -> None:
        self.smw.add_image(tag, img_tensor, None, walltime, dataformats)

    def add_text(self, tag: str, text_string: str, walltime: float | None = None) -> None:
        self.smw.add_text(tag, text_string, None, walltime)

    def close(self) -> None:
        self.smw.close()
