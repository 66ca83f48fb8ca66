"""Images, tables and histograms. wandb's own are recognised too, by their attributes."""

import importlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import provtrack
from provtrack.integrations._adapter import log_each, unsupported, warn_on_error
from provtrack.integrations._arrays import bins, is_tensor, on_host, picture, scalar
from provtrack.integrations._calls import Absent, left_out, tolerant

_tolerant = tolerant("wandb.Table")


class Image:
    """A copy, taken now, of an array, tensor, Pillow image, Matplotlib figure or image file."""

    def __init__(
        self,
        data_or_path: Any,
        mode: str | None = None,
        caption: str | None = None,
        *args: Any,
        **more: Any,
    ) -> None:
        more |= dict(zip(("grouping", "classes", "boxes", "masks"), args, strict=False))
        more.pop("file_type", None)
        left_out("wandb.Image", more)
        self.image, self._caption = None, caption
        with warn_on_error("wandb.Image"):
            self.image = _pixels(data_or_path)


class Table:
    """Logged as JSON text, with `columns` and `data`."""

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        *checks: Any,
        **more_checks: Any,
    ) -> None:
        self.columns: list[Any] = (
            ["Input", "Output", "Expected"] if columns is None else list(columns)
        )
        self.data: list[list[Any]] = []
        with warn_on_error("wandb.Table"):
            given: Any = next((each for each in (data, dataframe, rows) if each is not None), ())
            if _is_frame(given):
                self.columns, given = list(given.columns), given.itertuples(index=False)
            self.data = [list(row) for row in given]

    def add_data(self, *data: Any) -> None:
        self.data.append(list(data))

    add_row = add_data

    @_tolerant
    def add_column(self, name: str, data: Any, optional: bool = False) -> None:
        rows = self.data or [[] for _ in data]
        self.data = [[*row, cell] for row, cell in zip(rows, data, strict=True)]
        self.columns.append(name)

    def get_column(self, name: str, convert_to: str | None = None) -> Any:
        cells = [row[self.columns.index(name)] for row in self.data]
        return importlib.import_module("numpy").array(cells) if convert_to else cells

    def get_dataframe(self) -> Any:
        return importlib.import_module("pandas").DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)

    def __getattr__(self, name: str) -> Absent:
        if name not in ("add_computed_columns", "cast", "set_fk", "set_pk"):
            raise AttributeError(f"'Table' object has no attribute {name!r}")
        return Absent(f"wandb.Table.{name}")


class Histogram:
    """Of `sequence`, or already counted by `numpy.histogram`."""

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        self._values = self.histogram = self.bins = None
        with warn_on_error("wandb.Histogram"):
            if np_histogram is None and num_bins == 64:  # as log_histogram counts, on the device
                self._values = (
                    sequence.detach().clone() if is_tensor(sequence) else on_host(sequence).copy()
                )
            else:
                numpy = importlib.import_module("numpy")
                counted = np_histogram or numpy.histogram(on_host(sequence), num_bins)
                self.histogram, self.bins = (on_host(each).tolist() for each in counted)


def log_row(
    run: provtrack.Run, row: Mapping[Any, Any], step: int | None, *, context: str | None = None
) -> None:
    """The plain values as one call, so that any of them can be another's x-axis."""
    plain: dict[str, Any] = {}
    for name, value in _flat(row, ""):
        if isinstance(value, float | int | str):
            plain[name] = value
            continue
        with warn_on_error(f"The value {name!r}"):
            is_media = isinstance(value, list | tuple) and value and _kind(value[0])
            for each in value if is_media else [value]:
                if _kind(each):
                    _log_media(run, name, each, step, context)
                else:
                    plain[name] = scalar(each)
    log_each(run, plain, step, context=context)


def table_text(table: Any) -> str:
    return json.dumps(
        {"columns": table.columns, "data": table.data}, ensure_ascii=False, default=_cell
    )


def _flat(row: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _kind(value: object) -> str | None:
    if isinstance(value, Absent):
        return "absent"
    if hasattr(value, "savefig") or hasattr(value, "getbands"):
        return "picture"
    if _is_frame(value):
        return "frame"
    if hasattr(value, "columns") and hasattr(value, "add_data"):
        return "table"
    if hasattr(value, "histogram") and hasattr(value, "bins"):
        return "histogram"
    return "image" if hasattr(value, "image") and hasattr(value, "_caption") else None


def _log_media(
    run: provtrack.Run, name: str, value: Any, step: int | None, context: str | None
) -> None:
    match _kind(value):
        case "picture":
            run.log_image(name, _pixels(value), step, context=context)
        case "image" if value.image is not None:
            if getattr(value, "_boxes", None) or getattr(value, "_masks", None):
                unsupported("The boxes and masks of a wandb.Image")
            run.log_image(name, value.image, step, context=context)
            run.log({f"{name}/caption": value._caption}, step, context=context)
        case "frame":
            _log_media(run, name, Table(dataframe=value), step, context)
        case "table":
            run.log({name: table_text(value)}, step, context=context)
            for row in value.data:
                for column, cell in zip(value.columns, row, strict=False):
                    if _kind(cell):
                        _log_media(run, f"{name}/{column}", cell, step, context)
        case "histogram" if getattr(value, "_values", None) is not None:
            run.log_histogram(name, value._values, step, context=context)
        case "histogram" if value.bins is not None:
            run.log({name: bins(value.bins, value.histogram)}, step, context=context)
        case _:
            pass  # its maker has warned


def _cell(value: Any) -> Any:
    if kind := _kind(value):
        return f"<{kind}>"
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _is_frame(value: object) -> bool:
    return hasattr(value, "itertuples")


def _pixels(data: Any) -> Any:
    if _kind(data) == "image":
        return data.image
    if hasattr(data, "get_figure") and not hasattr(data, "savefig"):
        data = data.get_figure()  # of axes, or of what is drawn on them
    if hasattr(data, "savefig"):  # a figure, or pyplot itself
        figure, data = data, io.BytesIO()
        figure.savefig(data, format="png")
    if isinstance(data, str | os.PathLike | io.BytesIO):
        with importlib.import_module("PIL.Image").open(data) as opened:
            return opened.copy()
    if is_tensor(data):
        return picture(data, "NCHW"[-data.ndim :])
    if hasattr(data, "getbands"):
        return data.copy()
    array = importlib.import_module("numpy").array(data)
    return array.squeeze() if array.ndim > 3 else array
