"""Reads one metric file: text with any separator, Zarr or NetCDF."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft
from provtrack._importers.formats.prov4ml.labels import Label
from provtrack._importers.values import parse

Row = tuple[Any, Any, Any]  # step, value and time, each as it was parsed
_NUMBER = r"[0-9]{1,19}(?:\.[0-9]+)?"
# A value is not quoted and may hold the separator, so it is whatever lies between step and time.
_ROW = re.compile(rf"(-?{_NUMBER}|None)([^\w.\[(-]) *(.*)\2 *({_NUMBER})")
_WHOLE_TIME = re.compile(r"[^0-9.][0-9]{13}$")
_V3_HEADER = re.compile(r"epoch\W+value\W+timestep")
_ARRAYS = ("epochs", "values", "timestamps")
_NAMES = ("name", "context", "source")
_CHUNK_ROWS = 100_000


def label_in(path: Path) -> Label | None:
    """Return the key, context and source that a file holds. Version 3's text files have none."""
    if path.suffix == ".csv":
        return _label_in_header(path)
    library = _library_for(path)
    with contextlib.suppress(Exception), _opened(library, path) as group:  # `rows_in` reports it.
        if path.suffix == ".zarr":
            return Label.of(*(group.attrs[name] for name in _NAMES))
        return Label.of(*(group.getncattr(f"_{name}") for name in _NAMES))
    return None


def rows_in(path: Path, draft: Draft) -> Iterator[Row]:
    return _text_rows(path, draft) if path.suffix == ".csv" else _array_rows(path, draft)


def _label_in_header(path: Path) -> Label | None:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        header = file.readline().strip()
    if _V3_HEADER.fullmatch(header):
        return None
    stem = path.name.rpartition("_GR")[0]
    for separator in ("\t", ", ", ",", ";", "|", " "):
        cells = header.rsplit(separator, 2)
        if len(cells) == 3 and cells[1] and stem.endswith(cells[1]):
            return Label.of(*cells)
    return None


def _text_rows(path: Path, draft: Draft) -> Iterator[Row]:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        pending = ""  # NumPy and torch print a long list on several lines.
        for number, line in enumerate(file, 1):
            if not line.endswith("\n") and not _WHOLE_TIME.search(line):
                draft.cut_short(path, f"line {number:,}")
                return
            text = line.strip()
            if pending and not line[0].isspace():
                draft.leave_out(f"damaged lines of {path.name}")
                pending = ""
            match = _ROW.fullmatch(pending + text)
            if match:
                yield _number(match[1]), parse(match[3]), _number(match[4])
                pending = ""
            elif number > 1 and text:
                pending += f"{text} "
        if pending:
            draft.leave_out(f"damaged lines of {path.name}")


def _number(text: str) -> int | float | None:
    if text == "None":
        return None
    return float(text) if "." in text else int(text)


def _library_for(path: Path) -> Any:
    package = "zarr" if path.suffix == ".zarr" else "netCDF4"
    try:
        return importlib.import_module(package)
    except ImportError:
        raise BadValueError(
            f"Reading {path.name} needs {package}. Run `pip install {package}`, and import again."
        ) from None


@contextlib.contextmanager
def _opened(library: Any, path: Path) -> Iterator[Any]:
    if path.suffix == ".zarr":
        yield library.open_group(str(path), mode="r")
    else:
        with library.Dataset(path, "r") as dataset:
            dataset.set_auto_mask(False)
            yield dataset


def _array_rows(path: Path, draft: Draft) -> Iterator[Row]:
    library = _library_for(path)
    try:
        with _opened(library, path) as group:
            for row in _chunked(group):
                if row[2] > 0:
                    yield row
                else:  # The time is written last, so this is the filling of a write that failed.
                    draft.leave_out(f"unfinished rows of {path.name}")
    except Exception as error:  # Each codec has errors of its own.
        draft.status = "interrupted"
        draft.warn(f"{path.name} is cut short or damaged ({error}). The other series are imported.")


def _chunked(group: Any) -> Iterator[Row]:
    arrays = [group[name] for name in _ARRAYS]
    size = min(array.shape[0] for array in arrays)
    for start in range(0, size, _CHUNK_ROWS):
        end = min(start + _CHUNK_ROWS, size)
        yield from zip(*(np.asarray(array[start:end]).tolist() for array in arrays), strict=True)
