"""Snapshots what is logged, images and histograms included, as numbers, text and array bytes."""

import importlib
import inspect
import json
import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from provtrack._errors import BadTypeError, BadValueError, short_repr
from provtrack._format.text import escape
from provtrack._recorder.calls import checks
from provtrack._recorder.calls.cuda import is_on_device


class Array(NamedTuple):
    """A snapshot of a value that has a shape."""

    type_code: str  # "d" for float64, "q" for int64, "s" for a JSON list of strings
    dtype: str
    shape: tuple[int, ...]
    elements: bytes


HISTOGRAM_BINS = 64
MAX_PIXELS = 8_000_000
_CHANNELS = (1, 3, 4)


class OnDevice(NamedTuple):
    """A tensor that is checked but not yet read. Pass its host copy to `snapshot` again."""

    tensor: Any


Value = int | float | str | Array | OnDevice


def flatten(values: object, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield each value that is not None, under its keys joined with `/`."""
    if not isinstance(values, dict | Mapping):
        raise BadTypeError(
            f"log takes a mapping of names to values, not {short_repr(values)}. Write "
            'log({"loss": value}), or log_metric("loss", value).'
        )
    checks.nesting(depth, prefix)
    for key, value in values.items():
        # An inner key is often a class index or a layer number.
        name = prefix + checks.name(str(key) if prefix and type(key) is int else key)
        if type(value) is not float and isinstance(value, dict | Mapping):
            yield from flatten(value, f"{name}/", depth + 1)
        elif value is not None:
            yield checks.name(name) if prefix else name, value


def snapshot(name: str, value: Any) -> Value:
    """Return a copy that shares no memory with `value` and holds no autograd graph."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        if int(value) not in checks.INT64:
            raise _too_large(name, value)
        return int(value)
    if isinstance(value, str):
        _check_size(name, len(value), checks.MAX_TEXT_CHARACTERS, "characters")
        return str.__str__(value)
    if is_tensor(value):
        return _from_tensor(name, value)
    if isinstance(value, list | tuple | range):
        return _from_list(name, value)
    # As an array, a data frame would lose its column names.
    if hasattr(value, "__array__") and not (isinstance(value, type) or hasattr(value, "columns")):
        return _from_array(name, _numpy().asarray(value), value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise _unsupported(name, value)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def local_tensor(name: str, tensor: Any) -> Any:
    """Return this rank's part, dense and detached, on the CPU or a device that needs no wait."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()  # anything else on a DTensor may start a collective
    if tensor.is_meta or tensor.is_nested:
        raise _unsupported(name, tensor)
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout is not sys.modules["torch"].strided:
        tensor = tensor.to_dense()
    return tensor if tensor.is_cpu or is_on_device(tensor) else tensor.cpu()


def _from_tensor(name: str, tensor: Any) -> Value:
    torch = sys.modules["torch"]
    if not hasattr(tensor, "to_local"):  # before a sparse one is made dense
        _check_size(name, tensor.numel(), checks.MAX_ARRAY_ELEMENTS, "elements")
    dtype = str(tensor.dtype).removeprefix("torch.")
    tensor = local_tensor(name, tensor)
    _check_size(name, tensor.numel(), checks.MAX_ARRAY_ELEMENTS, "elements")
    if not tensor.is_cpu:
        return OnDevice(tensor)
    if tensor.ndim == 0 and not tensor.is_complex():
        return snapshot(name, tensor.item())
    if tensor.is_floating_point() or tensor.is_complex():  # NumPy lacks the narrow kinds
        tensor = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
    return _from_array(name, tensor.numpy(force=True), tensor, dtype)


def _from_list(name: str, value: Any) -> Value:
    if value and is_tensor(value[0]) and all(map(is_tensor, value)):
        tensors = [local_tensor(name, tensor) for tensor in value]
        if not tensors[0].is_cpu and len({(t.device, t.shape) for t in tensors}) == 1:
            return _from_tensor(name, sys.modules["torch"].stack(tensors))
    n_elements = 0
    kinds: set[type] = set()

    def plain(item: Any, depth: int) -> Any:
        nonlocal n_elements
        checks.nesting(depth, name)
        if is_tensor(item):
            item = local_tensor(name, item).cpu()
        if hasattr(item, "__array__"):  # as a tensor has
            item = _as_list(snapshot(name, item))
        if not isinstance(item, list | tuple | range):
            kinds.add(type(item))
            return item
        n_elements += len(item)
        _check_size(name, n_elements, checks.MAX_ARRAY_ELEMENTS, "elements")
        item_kinds = set(map(type, item))
        if item_kinds <= {int, float, bool, str}:
            kinds.update(item_kinds)
            return item
        return [plain(inner, depth + 1) for inner in item]

    items = plain(value, 1)
    dtype = None
    if any(issubclass(kind, str) for kind in kinds):
        dtype = "object"
    elif int in kinds and kinds <= {int, bool}:
        dtype = "int64"
    try:
        array = _numpy().array(items, dtype)
    except OverflowError:
        raise _too_large(name, value) from None
    except ValueError:
        raise BadValueError(
            f"{name!r} has rows of different lengths: {short_repr(value)}. Pad them, or log "
            "each row."
        ) from None
    return _from_array(name, array, value)


def _as_list(value: Value) -> Any:
    if not isinstance(value, Array):
        return value
    if value.type_code == "s":
        return _numpy().array(json.loads(value.elements), object).reshape(value.shape).tolist()
    return _numpy().frombuffer(value.elements, f"<{value.type_code}").reshape(value.shape).tolist()


def _from_array(name: str, array: Any, given: object, dtype: str | None = None) -> Value:
    _check_size(name, array.size, checks.MAX_ARRAY_ELEMENTS, "elements")
    kind, dtype = array.dtype.kind, dtype or array.dtype.name
    if "float" in dtype and kind == "V":  # the bfloat16 and float8 of ml_dtypes
        kind = "f"
    if kind == "c":
        array, kind = _numpy().stack([array.real, array.imag], axis=-1), "f"
    if kind == "u" and array.size and int(array.max()) not in checks.INT64:
        raise _too_large(name, given)
    if kind in "biuf":
        type_code = "d" if kind == "f" else "q"
        array = array.astype(f"<{type_code}", copy=False)
        return Array(type_code, dtype, array.shape, array.tobytes()) if array.ndim else array.item()
    texts = array.ravel().tolist()
    if kind not in "UOT" or not all(isinstance(text, str) for text in texts):
        raise _unsupported(name, given)
    if array.ndim == 0:
        return snapshot(name, texts[0])
    _check_size(name, sum(map(len, texts)), checks.MAX_TEXT_CHARACTERS, "characters")
    return Array("s", "str", array.shape, json.dumps(list(map(escape, texts))).encode())


def _numpy() -> Any:
    import numpy  # only once a value needs it

    return numpy


def _check_size(name: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise BadValueError(
            f"{name!r} has {size:,} {unit}, and a value can have {limit:,}. Save it to a file and "
            "use log_artifact."
        )


def _too_large(name: str, value: object) -> BadValueError:
    return BadValueError(
        f"{name!r}: {short_repr(value)} does not fit int64. Log it as a float or str."
    )


def _unsupported(name: str, value: object) -> BadTypeError:
    if inspect.isroutine(value):
        return BadTypeError(
            f"Cannot log {name!r}: {short_repr(value)} is a function. Call it, with ()."
        )
    return BadTypeError(
        f"Cannot log {name!r}: {short_repr(value)} ({type(value).__name__}). A value is a number, "
        "a string, or a list, array or tensor of either. Convert it, or save it and use "
        "log_artifact."
    )


def image_array(name: str, image: Any) -> Any:
    """Return the image as (H, W, C), reading only its shape. A tensor stays on its device."""
    np = _numpy()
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


def to_pixels(array: Any) -> Any:
    """Return bytes from 0 to 255. Floats count from 0 to 1, and are stretched if outside that."""
    np = _numpy()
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
        xp = _numpy()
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
    np = _numpy()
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
