"""Converts what `wandb.Image` takes to the pixels that wandb would show."""

import importlib
import io
import os
import sys
from typing import Any

from provtrack.integrations._arrays import as_image, is_tensor


def copy_pixels(data: Any) -> Any:
    """Return a Pillow image, or an array or tensor of bytes. A tensor stays on its device."""
    if hasattr(data, "get_figure") and not hasattr(data, "savefig"):
        data = data.get_figure()  # the figure of axes, or of what is drawn on them
    if hasattr(data, "savefig"):  # a figure, or pyplot itself
        figure, data = data, io.BytesIO()
        figure.savefig(data, format="png")
    if isinstance(data, str | os.PathLike | io.BytesIO):
        with importlib.import_module("PIL.Image").open(data) as opened:
            return opened.copy()
    if hasattr(data, "getbands"):
        return data.copy()
    if is_tensor(data):
        torch, image = sys.modules["torch"], as_image(data, "NCHW"[-data.ndim :])
        if image.is_floating_point() or image.dtype == torch.bool:
            wide = torch.promote_types(image.dtype, torch.float32)
            image = _levels(image.to(wide), torch).long()
        return image.to(torch.uint8)
    import numpy as np

    array = np.asarray(data)
    if array.dtype.kind in "fb":
        array = _levels(array.astype(float), np).astype(np.int64)
    return (array.squeeze() if array.ndim > 3 else array).astype(np.uint8)


def as_pillow(pixels: Any) -> Any:
    """Return the pixels as a Pillow image. This waits for a GPU that holds them."""
    if pixels is None or hasattr(pixels, "getbands"):
        return pixels
    if is_tensor(pixels):
        pixels = pixels.permute(1, 2, 0).cpu().numpy()
    is_grey = pixels.ndim == 3 and pixels.shape[2] == 1
    return importlib.import_module("PIL.Image").fromarray(pixels[..., 0] if is_grey else pixels)


def _levels(image: Any, library: Any) -> Any:
    """Take floats for levels from 0 to 255, as wandb does, unless that would give no picture.

    wandb would show floats below 2 as black, and a byte cannot hold a negative one. So these run
    from 0 to 1, or from the least to the greatest. Nothing here waits for a GPU.
    """
    image = library.nan_to_num(image, nan=0.0, posinf=0.0, neginf=0.0)
    least, greatest = image.min(), image.max()
    stretched = (image - least) / (greatest - least).clip(min=1e-30)
    fractions = library.where(least < 0, stretched, image.clip(0, 1))
    return library.where((greatest < 2) | (least <= -1), (fractions * 255).round(), image)
