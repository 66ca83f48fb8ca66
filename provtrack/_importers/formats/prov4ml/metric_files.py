"""Reads prov4ml's metric files: rows of step, value and time, as text, Zarr or NetCDF."""

import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from provtrack._errors import BadValueError
from provtrack._importers.draft import Draft
from provtrack._importers.formats.prov4ml.document import Label, Row
from provtrack._importers.literals import parse

Rows = Iterator[Row]
_NUMBER = r"[0-9]{1,19}(?:\.[0-9]+)?"
# A value is not quoted and may hold the separator, so it is whatever lies between step and time.
_ROW = re.compile(rf"(-?{_NUMBER}|None)([^\w.\[(-]) *(.*)\2 *({_NUMBER})")
_V3_HEADER = re.compile(r"epoch\W+value\W+timestep")
_ARRAYS = ("epochs", "values", "timestamps")
_CHUNK_ROWS = 100_000


def label_in(path: Path) -> Label | None:
    """Return the key, context and source in a text file's header, as before version 3."""
    if path.suffix != ".csv":
        return None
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


def read_rows(path: Path, draft: Draft) -> Rows:
    return _text_rows(path, draft) if path.suffix == ".csv" else _array_rows(path)


def _text_rows(path: Path, draft: Draft) -> Rows:
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        pending = ""  # NumPy and torch print a long list on several lines.
        for number, line in enumerate(file, 1):
            if not line.endswith("\n"):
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


def _array_rows(path: Path) -> Rows:
    package = "zarr" if path.suffix == ".zarr" else "netCDF4"
    try:
        library = importlib.import_module(package)
    except ImportError:
        raise BadValueError(
            f"Reading {path.name} needs {package}. Run `pip install {package}`, and import again."
        ) from None
    try:
        if package == "zarr":
            yield from _chunked(library.open_group(str(path), mode="r"))
        else:
            with library.Dataset(path, "r") as dataset:
                dataset.set_auto_mask(False)
                yield from _chunked(dataset)
    except Exception as error:  # Each codec has errors of its own.
        raise BadValueError(
            f"{path} cannot be read ({error}). Move it away to import the rest of the run."
        ) from None


def _chunked(group: Any) -> Rows:
    arrays = [group[name] for name in _ARRAYS]
    size = min(array.shape[0] for array in arrays)
    for start in range(0, size, _CHUNK_ROWS):
        end = min(start + _CHUNK_ROWS, size)
        yield from zip(*(np.asarray(array[start:end]).tolist() for array in arrays), strict=True)
