"""Images and histograms, as the arrays that are stored for them."""

import importlib
import sys
from typing import Any

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._recorder.calls.values import is_tensor, local_tensor

HISTOGRAM_BINS = 64
MAX_PIXELS = 8_000_000
_CHANNELS = (1, 3, 4)


def image_array(name: str, image: Any) -> Any:
    """Return the image as (H, W, C), reading only its shape. A tensor stays on its device."""
    import numpy as np

    if hasattr(image, "savefig"):  # a Matplotlib figure
        canvas = image.canvas
        if not hasattr(canvas, "buffer_rgba"):
            backend = importlib.import_module("matplotlib.backends.backend_agg")
            canvas = backend.FigureCanvasAgg(image)
        canvas.draw()
        image = canvas.buffer_rgba()
    elif hasattr(image, "convert") and image.mode not in ("L", "RGB", "RGBA"):  # a Pillow image
        image = image.convert("RGBA")
    in_torch = is_tensor(image)
    array = local_tensor(name, image) if in_torch else _numbers(name, image, "log_image")
    shape = tuple(array.shape)
    if len(shape) == 2:
        array = array[:, :, None]
    elif len(shape) == 3 and shape[0] in _CHANNELS and (in_torch or shape[2] not in _CHANNELS):
        array = array.permute(1, 2, 0) if in_torch else np.moveaxis(array, 0, -1)
    if array.ndim != 3 or array.shape[2] not in _CHANNELS or 0 in shape:
        raise BadValueError(
            f"The image {name!r} has the shape {shape}. Pass (H, W), or (C, H, W) or (H, W, C) "
            "with 1, 3 or 4 channels; lay a batch out as a grid first."
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise BadValueError(
            f"The image {name!r} has the shape {shape}, over {MAX_PIXELS:,} pixels. Scale it "
            "down, or save it and use log_artifact."
        )
    return array


def pixels(array: Any) -> Any:
    """Return bytes from 0 to 255. Floats count from 0 to 1, and are stretched if outside that."""
    import numpy as np

    if is_tensor(array):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    if array.dtype == np.uint8:
        return array
    full_scale = 255 if array.dtype.kind in "iu" else 1
    values = array.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, full_scale)
    if low >= 0 and high <= full_scale:
        low, high = 0, full_scale
    scaled = (np.nan_to_num(values, nan=low, posinf=high, neginf=low) - low) / ((high - low) or 1)
    return np.rint(scaled * 255).astype(np.uint8)


def histogram(name: str, values: Any) -> Any:
    """Return rows of (left edge, right edge, count), over the finite values.

    The code serves NumPy and torch alike. It never branches on a value: that would wait for a GPU.
    """
    in_torch = is_tensor(values)
    if in_torch:
        xp, flat = sys.modules["torch"], local_tensor(name, values).reshape(-1)
        flat = flat if flat.dtype == xp.float64 else flat.float()
    else:
        flat = _numbers(name, values, "log_histogram").astype("float64").reshape(-1)
        xp = sys.modules["numpy"]
    if len(flat) == 0:
        raise BadValueError(f"The histogram {name!r} has no values. Pass at least one.")
    finite = xp.isfinite(flat)
    low, high = xp.where(finite, flat, xp.inf).min(), xp.where(finite, flat, -xp.inf).max()
    low, high = xp.where(finite.any(), low, 0), xp.where(finite.any(), high, 0)
    # Halved, so that the span of the largest floats does not overflow.
    half = xp.where(high > low, high / 2 - low / 2, 0.5)
    position = (xp.where(finite, flat, low) / 2 - low / 2) / half
    bins = (position * HISTOGRAM_BINS).clip(0, HISTOGRAM_BINS - 1)
    if in_torch:
        counts = flat.new_zeros(HISTOGRAM_BINS, dtype=xp.int64)
        counts = counts.scatter_add_(0, bins.long(), finite.long()).double()
        steps = xp.arange(HISTOGRAM_BINS + 1, device=flat.device, dtype=xp.float64)
    else:
        counts = xp.bincount(bins.astype("int64"), finite, HISTOGRAM_BINS)
        steps = xp.arange(HISTOGRAM_BINS + 1)
    edges = 2 * (low / 2 + half * (steps / HISTOGRAM_BINS))
    return xp.stack([edges[:-1], edges[1:], counts], 1)


def _numbers(name: str, given: object, call: str) -> Any:
    import numpy as np

    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise BadTypeError(
            f"{call} cannot use {short_repr(given)} for {name!r}. Pass an array or tensor of "
            "numbers; a file goes to log_artifact."
        )
    return array
