"""The writer's calls for images and figures, which give the pixels that torch's writer gives."""

import importlib
import sys
from typing import Any

from provtrack.integrations._adapter import warn_on_error, warn_unsupported
from provtrack.integrations._arrays import as_image, is_tensor
from provtrack.integrations._calls import warn_ignored
from provtrack.integrations.tensorboard._sink import Sink


class ImageCalls:
    """The part of `SummaryWriter` that logs pictures."""

    _sink: Sink

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image. Unless it is uint8, its values run from 0 to 1, and are clipped to that.

        Args:
            tag, img_tensor, global_step: Its name, its pixels, and the step.
            dataformats: The order of its axes.
            walltime: Ignored, with a warning.
        """
        self._sink.log_image(tag, as_pixels(img_tensor, dataformats), global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch or a list of images as one grid.

        Args:
            tag, img_tensor, global_step, walltime, dataformats: As for `add_image`.
        """
        if isinstance(img_tensor, list) and "N" not in dataformats.upper():
            dataformats = f"N{dataformats}"
        self._sink.log_image(tag, as_pixels(img_tensor, dataformats), global_step, walltime)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Any = None,
    ) -> None:
        """Log an image, with its boxes as arrays beside it. They are not drawn on it.

        Args:
            tag, img_tensor, global_step, walltime, dataformats: As for `add_image`.
            box_tensor, labels: Logged as `<tag>/boxes` and `<tag>/labels`.
            rescale: Ignored, with a warning.
        """
        warn_ignored("SummaryWriter.add_image_with_boxes", {"rescale": rescale != 1})
        labels = [labels] if isinstance(labels, str) else labels
        self._sink.log({f"{tag}/boxes": box_tensor, f"{tag}/labels": labels}, global_step, walltime)
        self._sink.log_image(tag, as_pixels(img_tensor, dataformats), global_step, walltime)

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: Any = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a Matplotlib figure as an image. Those of one size in a list become a grid.

        Args:
            tag, figure, global_step, walltime: As for `add_image`.
            close: Whether to close the figure afterwards.
        """
        pyplot = sys.modules.get("matplotlib.pyplot")
        by_size: dict[tuple[int, ...], list[Any]] = {}
        for one_figure in figure if isinstance(figure, list | tuple) else [figure]:
            with warn_on_error("SummaryWriter.add_figure"):
                pixels = _render(one_figure)
                by_size.setdefault(pixels.shape, []).append(pixels)
                if close and pyplot:
                    pyplot.close(one_figure)
        for batch in by_size.values():
            self._sink.log_image(tag, as_pixels(batch, "NHWC"), global_step, walltime)

    def add_video(
        self,
        tag: str,
        vid_tensor: Any,
        global_step: Any = None,
        fps: float = 4,
        walltime: float | None = None,
    ) -> None:
        """Warn that videos are not recorded.

        Args:
            tag, vid_tensor, global_step, fps, walltime: Ignored.
        """
        remedy = "Save the video and pass it to provtrack.log_artifact."
        warn_unsupported("SummaryWriter.add_video", remedy)


def as_pixels(images: Any, axes: str) -> Any:
    """Return one image of bytes, for `log_image`. A tensor stays on its device."""
    import numpy as np

    if isinstance(images, list) and images and is_tensor(images[0]):
        images = sys.modules["torch"].stack(images)
    image = as_image(images, axes)
    if is_tensor(image):
        torch = sys.modules["torch"]
        if image.dtype != torch.uint8:
            image = (image.float().nan_to_num().clip(0, 1) * 255).to(torch.uint8)
        # Two channels are grey and alpha, which `log_image` takes only as four.
        return torch.cat([image[:1], image[:1], image]) if len(image) == 2 else image
    if image.dtype != np.uint8:
        image = (np.nan_to_num(image.clip(0, 1).astype(np.float32)) * 255).astype(np.uint8)
    return image[..., [0, 0, 0, 1]] if image.shape[2] == 2 else image


def _render(figure: Any) -> Any:
    """Return a figure's red, green and blue, as (H, W, 3)."""
    import numpy as np

    own_canvas = figure.canvas
    canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg(figure)
    try:
        canvas.draw()
    finally:
        figure.set_canvas(own_canvas)
    return np.asarray(canvas.buffer_rgba())[..., :3]
