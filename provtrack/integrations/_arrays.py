"""Converts other trackers' layouts of scalars, images and histograms to provtrack's."""

import math
import sys
from typing import Any

_GRID_COLUMNS = 8


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_scalar(value: Any) -> Any:
    """Make an array or tensor of one element a number, which it is to the other trackers."""
    shape = getattr(value, "shape", None)
    if shape and all(size == 1 for size in shape) and hasattr(value, "reshape"):
        return value.reshape(())
    return value


def as_image(images: Any, axes: str) -> Any:
    """Return one image for `log_image`, given `axes` such as "HWC". A batch (N) becomes a grid.

    A tensor stays a tensor, on its device.
    """
    import numpy as np

    is_torch = is_tensor(images)
    images = images.detach() if is_torch else np.asarray(images)
    axes = axes.upper()
    if len(axes) != images.ndim or not {"H", "W"} <= set(axes) <= set("NCHW"):
        raise ValueError(
            f"An image of shape {tuple(images.shape)} does not have the axes {axes!r}. Name each "
            "of its axes with N, C, H or W."
        )
    for missing in sorted(set("NC") - set(axes)):
        images, axes = images[None], missing + axes
    order = [axes.index(axis) for axis in "NCHW"]
    images = images.permute(order) if is_torch else images.transpose(order)

    count, channels, height, width = images.shape
    columns = min(count, _GRID_COLUMNS)
    shape = (channels, math.ceil(count / columns) * height, columns * width)
    grid = images.new_zeros(shape) if is_torch else np.zeros(shape, images.dtype)
    for index, image in enumerate(images):
        top, left = index // columns * height, index % columns * width
        grid[:, top : top + height, left : left + width] = image
    # Where a shape is ambiguous, log_image reads a tensor as CHW and an array as HWC.
    return grid if is_torch else grid.transpose(1, 2, 0)


def histogram_rows(edges: Any, counts: Any) -> list[list[Any]]:
    """Return the left edge, right edge and count of each bin, as `log_histogram` stores them."""
    return [list(row) for row in zip(edges[:-1], edges[1:], counts, strict=True)]


def as_flat_array(values: Any) -> Any:
    """Return the values as a flat NumPy array of float64. This waits for a GPU that holds them."""
    import numpy as np

    if is_tensor(values):
        values = values.detach().cpu().double()
    return np.asarray(values, np.float64).ravel()
