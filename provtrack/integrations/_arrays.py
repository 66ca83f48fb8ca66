"""Other trackers' layouts of images and histograms, as provtrack's. Tensors stay tensors."""

import sys
from typing import Any

_GRID_COLUMNS = 8


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def scalar(value: Any) -> Any:
    """An array or tensor of one element counts as a number, as it does in the other trackers."""
    shape = getattr(value, "shape", None)
    if shape and all(size == 1 for size in shape) and hasattr(value, "reshape"):
        return value.reshape(())
    return value


def picture(images: Any, axes: str) -> Any:
    """One image for `log_image`, from `axes` such as "HWC". Those of a batch (N) make a grid."""
    import numpy as np

    tensor = is_tensor(images)
    images, axes = images.detach() if tensor else np.asarray(images), axes.upper()
    if len(axes) != images.ndim or not {"H", "W"} <= set(axes) <= set("NCHW"):
        raise ValueError(
            f"An image of shape {tuple(images.shape)} does not have the axes {axes!r}. Name each "
            "of its axes with N, C, H or W."
        )
    for missing in sorted(set("NC") - set(axes)):
        images, axes = images[None], missing + axes
    order = [axes.index(axis) for axis in "NCHW"]
    images = images.permute(order) if tensor else images.transpose(order)
    count, channels, height, width = images.shape
    columns = min(count, _GRID_COLUMNS)
    shape = (channels, -(-count // columns) * height, columns * width)
    grid = images.new_zeros(shape) if tensor else np.zeros(shape, images.dtype)
    for index, image in enumerate(images):
        top, left = index // columns * height, index % columns * width
        grid[:, top : top + height, left : left + width] = image
    # Where a shape can be read both ways, log_image takes channels first of a tensor only.
    return grid if tensor else grid.transpose(1, 2, 0)


def bins(edges: Any, counts: Any) -> list[list[Any]]:
    """A row of left edge, right edge and count for each bin, as `log_histogram` stores them."""
    return [list(row) for row in zip(edges[:-1], edges[1:], counts, strict=True)]


def on_host(values: Any) -> Any:
    """As flat float64, for what has to be computed here."""
    import numpy as np

    values = values.detach().cpu().double() if is_tensor(values) else values
    return np.asarray(values, np.float64).ravel()
