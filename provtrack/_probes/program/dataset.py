"""Describes a dataset object without drawing a sample from it."""

import hashlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from provtrack._errors import BadTypeError, short_repr
from provtrack._format.events import Content
from provtrack._probes.program.dataset_sources import Sources, merged, sources_of

MAX_HASHED_BYTES = 2**30
_CHUNK_BYTES = 2**24
_MAX_LISTED_PARTS = 100
_MAX_WRAPPERS = 6
# Where torchvision's datasets, and the many written after them, say which data they hold.
_IDENTIFYING_ATTRIBUTES = ("root", "split", "train")

_TORCH_DATA = "torch.utils.data"


@dataclass(frozen=True)
class DatasetDescription:
    """What a dataset is. With neither `content` nor `sources`, only this description is known."""

    name: str
    details: dict[str, Any]
    content: Content | None
    sources: Sources


def describe_dataset(source: object) -> DatasetDescription:
    """Describe a dataset, a loader's dataset or an array, and hash it if it is plain CPU data."""
    if _is_instance(source, _TORCH_DATA, "DataLoader"):
        loader: Any = source
        dataset, extra = loader.dataset, {"loader": _loader_details(loader)}
    elif (
        _is_instance(source, _TORCH_DATA, "Dataset")
        or _is_array(source)
        or _is_hugging_face(source)
        or _is_splits(source)
    ):
        dataset, extra = source, {}
    else:
        raise BadTypeError(
            f"Cannot describe {short_repr(source)}, of type {type(source).__name__}, as a dataset. "
            "Pass a path, a URL, a torch Dataset or DataLoader, a Hugging Face dataset, "
            "a tensor or a NumPy array."
        )
    details = _details(dataset) | extra
    return DatasetDescription(_name(dataset), details, _content(dataset), _sources(dataset))


def _is_instance(value: object, module: str, class_name: str) -> bool:
    """Do `isinstance` with no import, since a library that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def _is_array(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor") or _is_instance(value, "numpy", "ndarray")


def _is_hugging_face(value: object) -> bool:
    """Whether it is a Hugging Face dataset, on disk or streamed."""
    has_source = hasattr(value, "_fingerprint") or hasattr(value, "_ex_iterable")
    return has_source and hasattr(value, "features")


def _is_splits(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(_is_hugging_face, value.values()))


def _sources(dataset: Any, depth: int = 0) -> Sources:
    """Find the files behind the Hugging Face datasets that this one is, or wraps."""
    if _is_hugging_face(dataset):
        return sources_of(dataset)
    if depth >= _MAX_WRAPPERS or not (depth == 0 or _may_wrap(dataset)):
        return Sources()
    held = dataset.values() if _is_splits(dataset) else getattr(dataset, "__dict__", {}).values()
    parts = [part for value in held for part in _datasets_in(value)]
    return merged(_sources(part, depth + 1) for part in parts)


def _datasets_in(value: object) -> list[object]:
    """List the datasets in an attribute, without going through a long list of samples."""
    if type(value) in (list, tuple) or isinstance(value, dict):
        items: Any = value.values() if isinstance(value, dict) else value
        return list(items) if _may_wrap(next(iter(items), None)) else []
    return [value] if _may_wrap(value) else []


def _may_wrap(value: object) -> bool:
    return (
        _is_instance(value, _TORCH_DATA, "Dataset")
        or _is_instance(value, "datasets", "Dataset")
        or _is_instance(value, "datasets", "IterableDataset")
        or _is_instance(value, "datasets", "Column")
    )


def _name(dataset: Any) -> str:
    if _is_instance(dataset, _TORCH_DATA, "Subset"):
        return _name(dataset.dataset)
    if _is_splits(dataset):
        dataset = next(iter(dataset.values()))
    return _hugging_face_info(dataset, "dataset_name") or type(dataset).__name__


def _details(dataset: Any) -> dict[str, Any]:
    details: dict[str, Any] = {"class": type(dataset).__name__}
    if _is_splits(dataset):
        return details | {"splits": {str(key): _details(part) for key, part in dataset.items()}}
    if _is_hugging_face(dataset):
        details |= _hugging_face_details(dataset)
    elif _is_array(dataset):
        details |= {"rows": _length(dataset), **_layout(dataset)}
    else:
        details |= {"rows": _length(dataset), **_torch_details(dataset)}
    return {key: value for key, value in details.items() if value is not None}


def _torch_details(dataset: Any) -> dict[str, Any]:
    if _is_instance(dataset, _TORCH_DATA, "Subset"):
        # The digest tells apart two splits of one size.
        indices = repr(_indices(dataset)).encode()
        return {
            "indices_sha256": hashlib.sha256(indices).hexdigest(),
            "dataset": _details(dataset.dataset),
        }
    if _is_instance(dataset, _TORCH_DATA, "ConcatDataset"):
        listed = dataset.datasets[:_MAX_LISTED_PARTS]
        return {"n_datasets": len(dataset.datasets), "datasets": list(map(_details, listed))}
    if _is_instance(dataset, _TORCH_DATA, "TensorDataset"):
        return {"tensors": list(map(_layout, getattr(dataset, "tensors", ())))}
    attributes = getattr(dataset, "__dict__", {})
    details: dict[str, Any] = {}
    for name in _IDENTIFYING_ATTRIBUTES:
        value = attributes.get(name)
        if isinstance(value, str | bool | os.PathLike):
            details[name] = value if isinstance(value, bool) else os.fsdecode(value)
    return details


def _hugging_face_details(dataset: Any) -> dict[str, Any]:
    features, split = dataset.features, getattr(dataset, "split", None)
    is_known = isinstance(features, Mapping)
    return {
        "rows": getattr(dataset, "num_rows", None),
        "fingerprint": getattr(dataset, "_fingerprint", None),
        "features": {str(name): str(kind) for name, kind in features.items()} if is_known else None,
        "split": None if split is None else str(split),
        "config": _hugging_face_info(dataset, "config_name"),
        "version": _hugging_face_info(dataset, "version"),
    }


def _hugging_face_info(dataset: object, field: str) -> str | None:
    value = (
        getattr(getattr(dataset, "info", None), field, None) if _is_hugging_face(dataset) else None
    )
    return None if value is None else str(value)


def _loader_details(loader: Any) -> dict[str, Any]:
    # A loader that was given a batch sampler has only placeholders for these settings.
    batches = loader if loader.batch_sampler is None else loader.batch_sampler
    sampler = getattr(batches, "sampler", batches)
    return {
        "batch_size": getattr(batches, "batch_size", None),
        "drop_last": getattr(batches, "drop_last", None),
        "sampler": None if _is_stream(loader.dataset) else type(sampler).__name__,
        "num_workers": loader.num_workers,
    }


def _is_stream(dataset: object) -> bool:
    return _is_instance(dataset, _TORCH_DATA, "IterableDataset")


def _length(dataset: Any) -> int | None:
    if _is_stream(dataset):
        return None  # a stream that has a length may find it by reading itself through
    try:
        return len(dataset)
    except (TypeError, NotImplementedError):
        return None


def _layout(array: Any) -> dict[str, Any]:
    shape = None if getattr(array, "is_nested", False) else list(array.shape)
    return {"dtype": str(array.dtype).removeprefix("torch."), "shape": shape}


def _indices(subset: Any) -> list[Any]:
    indices = subset.indices
    values = indices.tolist() if _is_array(indices) else indices
    return [index.item() if hasattr(index, "item") else index for index in values]


def _content(dataset: object) -> Content | None:
    """Hash the rows that the dataset yields, so that equal data has one digest however held."""
    try:
        arrays, rows = _select(dataset)
        if not arrays or not all(map(_is_plain, arrays)):
            return None
        shapes = [list(a.shape) if rows is None else [len(rows), *a.shape[1:]] for a in arrays]
        size = sum(math.prod(s) * a.dtype.itemsize for a, s in zip(arrays, shapes, strict=True))
        if size > MAX_HASHED_BYTES:
            return None
        digest = hashlib.sha256()
        for array, shape in zip(arrays, shapes, strict=True):
            digest.update(f"{_layout(array)['dtype']} {shape}\n".encode())
            for chunk in _chunks(array, rows):
                digest.update(_bytes(chunk))
    except IndexError:  # a subset with indices out of range: the loader will say so
        return None
    return Content(sha256=digest.hexdigest(), size_bytes=size)


def _select(dataset: Any) -> tuple[list[Any], list[int] | None]:
    """Return the arrays behind a dataset, and which of their rows it holds (None for all)."""
    if _is_array(dataset):
        return [dataset], None
    if _indexes_like(dataset, "TensorDataset"):
        return list(dataset.tensors), None
    if _indexes_like(dataset, "Subset"):
        arrays, rows = _select(dataset.dataset)
        if arrays:
            indices = _indices(dataset)
            return arrays, indices if rows is None else [rows[index] for index in indices]
    return [], None


def _indexes_like(dataset: Any, class_name: str) -> bool:
    """A subclass with its own `__getitem__` may yield anything, whatever tensors it holds."""
    return _is_instance(dataset, _TORCH_DATA, class_name) and (
        type(dataset).__getitem__ is getattr(sys.modules[_TORCH_DATA], class_name).__getitem__
    )


def _is_plain(array: Any) -> bool:
    """Whether its bytes are its values and are in memory: no memmap, DTensor or sparse tensor."""
    if _is_instance(array, "numpy", "ndarray"):
        return type(array) is sys.modules["numpy"].ndarray and not array.dtype.hasobject
    torch = sys.modules["torch"]
    return (
        type(array) in (torch.Tensor, torch.nn.Parameter)
        and array.is_cpu
        and array.layout == torch.strided
        and not (array.is_quantized or array.is_nested)
    )


def _chunks(array: Any, rows: list[int] | None) -> Iterator[Any]:
    """Yield the chosen rows a few at a time, so that hashing never doubles the memory in use."""
    if array.ndim == 0:
        yield array.reshape(1)
        return
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    if row_bytes:
        step = max(1, _CHUNK_BYTES // row_bytes)
        for start in range(0, len(array if rows is None else rows), step):
            yield array[start : start + step] if rows is None else array[rows[start : start + step]]


def _bytes(chunk: Any) -> Any:
    if _is_instance(chunk, "numpy", "ndarray"):
        return chunk.tobytes()
    torch = sys.modules["torch"]
    # It is viewed as bytes before it goes to NumPy, which lacks bfloat16.
    packed = chunk.detach().clone(memory_format=torch.contiguous_format)
    return packed.view(-1).view(torch.uint8).numpy()
