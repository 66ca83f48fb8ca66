"""Images, tables and histograms. wandb's own are recognised too, by their attributes."""

import importlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import provtrack
from provtrack.integrations import _arrays
from provtrack.integrations._adapter import log_each, warn_on_error, warn_unsupported
from provtrack.integrations._arrays import as_flat_array, as_scalar, is_tensor
from provtrack.integrations._calls import UnsupportedName, tolerant, warn_ignored

_tolerant = tolerant("wandb.Table")


class Image:
    """An image, which is copied when this is made.

    Args:
        data_or_path: An array, tensor, Pillow image, Matplotlib figure or image file.
        caption: Logged as the text `<name>/caption`.
        mode: Ignored.
        *args, **more: Boxes, masks and the like are ignored, with a warning.
    """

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
        warn_ignored("wandb.Image", more)
        self.image, self._caption = None, caption
        with warn_on_error("wandb.Image"):
            self.image = _copy_pixels(data_or_path)


class Table:
    """A table, which is logged as JSON text. Media in a cell are logged as `<name>/<column>`.

    Args:
        columns: The names of its columns.
        data, rows, dataframe: Its rows, or a DataFrame, which brings its own columns.
        *checks, **more_checks: Ignored.
    """

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        *checks: Any,
        **more_checks: Any,
    ) -> None:
        if columns is None:
            columns = ["Input", "Output", "Expected"]
        self.columns: list[Any] = list(columns)
        self.data: list[list[Any]] = []
        with warn_on_error("wandb.Table"):
            source: Any = next((arg for arg in (data, dataframe, rows) if arg is not None), ())
            if _is_frame(source):
                self.columns = list(source.columns)
                source = source.itertuples(index=False)
            self.data = [list(row) for row in source]

    def add_data(self, *data: Any) -> None:
        """Append a row.

        Args:
            *data: A cell for each column.
        """
        self.data.append(list(data))

    add_row = add_data

    @_tolerant
    def add_column(self, name: str, data: Any, optional: bool = False) -> None:
        """Append a column.

        Args:
            name, data: Its name, and a cell for each row.
            optional: Ignored.
        """
        rows = self.data or [[] for _ in data]
        self.data = [[*row, cell] for row, cell in zip(rows, data, strict=True)]
        self.columns.append(name)

    def get_column(self, name: str, convert_to: str | None = None) -> Any:
        """Return a column's cells.

        Args:
            name, convert_to: The column's name, and `"numpy"` for an array rather than a list.
        """
        import numpy as np

        cells = [row[self.columns.index(name)] for row in self.data]
        return np.array(cells) if convert_to else cells

    def get_dataframe(self) -> Any:
        """Return the table as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.data, columns=self.columns)

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        """Iterate over each row's index and cells."""
        return enumerate(self.data)

    def __getattr__(self, name: str) -> UnsupportedName:
        if name not in ("add_computed_columns", "cast", "set_fk", "set_pk"):
            raise AttributeError(f"'Table' object has no attribute {name!r}")
        return UnsupportedName(f"wandb.Table.{name}")


class Histogram:
    """A histogram, which is logged as an array of each bin's edges and count.

    Args:
        sequence, num_bins: The values to count, and the number of bins.
        np_histogram: Counts and edges from `numpy.histogram`, in place of those.
    """

    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        self._values = self.histogram = self.bins = None
        with warn_on_error("wandb.Histogram"):
            if np_histogram is not None or num_bins != 64:
                import numpy as np

                counts, edges = np_histogram or np.histogram(as_flat_array(sequence), num_bins)
                self.histogram = as_flat_array(counts).tolist()
                self.bins = as_flat_array(edges).tolist()
            elif is_tensor(sequence):  # `log_histogram` counts 64 bins, on the tensor's device
                self._values = sequence.detach().clone()
            else:
                self._values = as_flat_array(sequence).copy()


def log_row(
    run: provtrack.Run, row: Mapping[Any, Any], step: int | None, *, context: str | None = None
) -> None:
    """Log a row. Its plain values go in one call, so that any of them can be another's x-axis."""
    plain: dict[str, Any] = {}
    for name, value in _flatten(row, ""):
        if isinstance(value, float | int | str):
            plain[name] = value
            continue
        if _arrays.is_tensor(value):
            plain[name] = as_scalar(value)
            continue
        with warn_on_error(f"The value {name!r}"):
            is_media_list = isinstance(value, list | tuple) and value and _media_kind(value[0])
            items = value if is_media_list else [value]
            for item in items:
                if _media_kind(item):
                    _log_media(run, name, item, step, context)
                else:
                    plain[name] = as_scalar(item)
    log_each(run, plain, step, context=context)


def table_text(table: Any) -> str:
    content = {"columns": table.columns, "data": table.data}
    return json.dumps(content, ensure_ascii=False, default=_cell_as_json)


def _flatten(row: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _media_kind(value: object) -> str | None:
    """Tell media apart by their attributes, so that wandb's own are recognised. None for others."""
    if isinstance(value, UnsupportedName):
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
    # Media that are unsupported or could not be made match no case. They have warned already.
    match _media_kind(value):
        case "picture":
            run.log_image(name, _copy_pixels(value), step, context=context)
        case "image" if value.image is not None:
            if getattr(value, "_boxes", None) or getattr(value, "_masks", None):
                warn_unsupported("The boxes and masks of a wandb.Image")
            run.log_image(name, value.image, step, context=context)
            run.log({f"{name}/caption": value._caption}, step, context=context)
        case "frame":
            _log_media(run, name, Table(dataframe=value), step, context)
        case "table":
            run.log({name: table_text(value)}, step, context=context)
            for row in value.data:
                for column, cell in zip(value.columns, row, strict=False):
                    if _media_kind(cell):
                        _log_media(run, f"{name}/{column}", cell, step, context)
        case "histogram" if getattr(value, "_values", None) is not None:
            run.log_histogram(name, value._values, step, context=context)
        case "histogram" if value.bins is not None:
            run.log(
                {name: _arrays.histogram_rows(value.bins, value.histogram)}, step, context=context
            )


def _cell_as_json(value: Any) -> Any:
    kind = _media_kind(value)
    if kind:
        return f"<{kind}>"
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _is_frame(value: object) -> bool:
    return hasattr(value, "itertuples")


def _copy_pixels(data: Any) -> Any:
    if _media_kind(data) == "image":
        return data.image
    if hasattr(data, "get_figure") and not hasattr(data, "savefig"):
        data = data.get_figure()  # the figure of axes, or of what is drawn on them
    if hasattr(data, "savefig"):  # a figure, or pyplot itself
        figure, data = data, io.BytesIO()
        figure.savefig(data, format="png")
    if isinstance(data, str | os.PathLike | io.BytesIO):
        with importlib.import_module("PIL.Image").open(data) as opened:
            return opened.copy()
    if is_tensor(data):
        return _arrays.as_image(data, "NCHW"[-data.ndim :])
    if hasattr(data, "getbands"):
        return data.copy()
    import numpy as np

    array = np.array(data)
    return array.squeeze() if array.ndim > 3 else array
