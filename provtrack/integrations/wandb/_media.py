"""Images, tables and histograms. wandb's own are recognised too, by their attributes."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import provtrack
from provtrack.integrations._adapter import log_each, warn_on_error, warn_unsupported
from provtrack.integrations._arrays import as_flat_array, as_scalar, histogram_rows, is_tensor
from provtrack.integrations._calls import UnsupportedName, tolerant, warn_ignored
from provtrack.integrations.wandb._convert import Leaves, leaves, plain
from provtrack.integrations.wandb._images import as_pillow, copy_pixels

# Media are told apart by their attributes, so a table must not answer to every name.
_UNSUPPORTED_IN_TABLE = (
    *("bind_to_run", "captions", "cast", "file_is_set", "from_json", "get_media_subdir"),
    *("has_been_logged", "init_from_json", "is_bound", "path_is_reference", "set_fk", "set_pk"),
    *("to_data_array", "to_json", "type_mapping", "with_suffix"),
)
_tolerant = tolerant("wandb.Table")


class Image:
    """An image, which is copied when this is made.

    Args:
        data_or_path: An array, tensor, Pillow image, Matplotlib figure or image file. Numbers
            are levels from 0 to 255. Floats that are all below 2, which wandb shows as black, run
            from 0 to 1, and floats that are negative are stretched to fit.
        caption: Logged as the text `<name>/caption`.
        mode: The Pillow mode to convert an array or tensor to, such as `"L"`.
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
        self._pixels, self._caption = None, caption
        with warn_on_error("wandb.Image"):
            is_image = media_kind(data_or_path) == "image"
            self._pixels = _pixels_of(data_or_path) if is_image else copy_pixels(data_or_path)
            if mode is not None and hasattr(self._pixels, "shape"):
                self._pixels = self.image.convert(mode)

    @property
    def image(self) -> Any:
        """The picture as a Pillow image, or None if it could not be made."""
        return as_pillow(self._pixels)

    @image.setter
    def image(self, picture: Any) -> None:
        self._pixels = copy_pixels(picture)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._pixels = state.pop("image", None)  # as saved checkpoints name it
        vars(self).update(state)


class Html(str):
    """HTML, which is logged as text. `data` is the text, an open file, or a path to `*.html`."""

    def __new__(cls, data: Any, inject: bool = True, data_is_not_path: bool = False) -> Self:
        with warn_on_error("wandb.Html"):
            if hasattr(data, "read"):
                data.seek(0)
                data = data.read()
            elif not data_is_not_path and str(data).endswith(".html") and os.path.isfile(data):
                data = Path(data).read_text(encoding="utf-8")
        return super().__new__(cls, data)

    @property
    def html(self) -> str:
        return str(self)


class Table:
    """A table, which is logged as JSON text. Media in a cell are logged as `<name>/<column>`.

    Args:
        columns: The names of its columns.
        data, rows, dataframe: Its rows, or a DataFrame, which brings its own columns.
        *checks, **more_checks: Ignored.
    """

    MAX_ROWS = 10_000
    MAX_ARTIFACT_ROWS = 200_000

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

    def add_computed_columns(self, fn: Callable[[int, dict[Any, Any]], dict[str, Any]]) -> None:
        """Append columns that are computed from each row.

        Args:
            fn: Takes a row's index and its cells by column, and returns the new cells by column.
        """
        rows = [fn(n, dict(zip(self.columns, row, strict=False))) for n, row in self.iterrows()]
        for name in dict.fromkeys(name for row in rows for name in row):
            self.add_column(name, [row.get(name) for row in rows])

    def get_index(self) -> list[int]:
        """Return the index of each row."""
        return list(range(len(self.data)))

    def index_ref(self, index: int) -> int:
        """Return the index, since tables are not joined.

        Args:
            index: A row's index.
        """
        return index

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
        if name not in _UNSUPPORTED_IN_TABLE:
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
            if np_histogram is None and num_bins == 64 and not getattr(sequence, "is_cpu", True):
                self._values = sequence.detach().clone()  # `log_histogram` counts on the device
                return
            import numpy as np

            if np_histogram is None:
                values = as_flat_array(sequence)
                np_histogram = np.histogram(values[np.isfinite(values)], num_bins)
            self.histogram, self.bins = (
                np.asarray(plain(each)).ravel().tolist() for each in np_histogram
            )


def log_row(
    run: provtrack.Run, row: Leaves, step: int | None, *, context: str | None = None
) -> None:
    """Log a row. Its plain values go in one call, so that any of them can be another's x-axis."""
    values: dict[str, Any] = {}
    for path, value in row:
        name = "/".join(path)
        if type(value) in (float, int, str):
            values[name] = value
            continue
        with warn_on_error(f"The value {name!r}"):
            items = value if isinstance(value, list | tuple) else [value]
            if is_tensor(value) or hasattr(type(value), "dtype"):
                values[name] = as_scalar(value)
            elif any(map(media_kind, items)):
                for item in items:
                    _log_media(run, name, item, step, context)
            else:
                value = plain(value)
                if isinstance(value, dict):  # it was a dataclass
                    log_row(run, leaves(value, path), step, context=context)
                else:
                    values[name] = _json_text(value) if is_json(value) else value
    log_each(run, values, step, context=context)


def is_json(value: object) -> bool:
    """Tell whether this is a list that is no array of numbers, and so is logged as JSON text."""
    return isinstance(value, list) and _shape(value) is None and not any(map(media_kind, value))


def table_text(table: Any, write_image: Callable[[Any], object] | None = None) -> str:
    """Return a table as JSON. An image in a cell becomes what `write_image` returns for it."""
    return _json_text({"columns": table.columns, "data": table.data}, write_image)


def media_kind(value: object) -> str | None:
    """Tell media apart by their attributes, so that wandb's own are recognised. None for others."""
    if isinstance(value, float | int | str):
        return None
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
    return "image" if hasattr(type(value), "image") and hasattr(value, "_caption") else None


def _shape(value: Any) -> tuple[int, ...] | None:
    """Return the shape of a number or of nested lists of numbers. None if it has none."""
    if not isinstance(value, list):
        return () if isinstance(value, int | float) else getattr(value, "shape", None)
    shapes = set(map(_shape, value)) or {()}
    inner = shapes.pop()
    return None if shapes or inner is None else (len(value), *inner)


def _log_media(
    run: provtrack.Run, name: str, value: Any, step: int | None, context: str | None
) -> None:
    # Media that are unsupported or could not be made match no case. They have warned already.
    match media_kind(value):
        case None:
            log_row(run, [((name,), value)], step, context=context)
        case "picture":
            run.log_image(name, copy_pixels(value), step, context=context)
        case "image" if _pixels_of(value) is not None:
            if getattr(value, "_boxes", None) or getattr(value, "_masks", None):
                warn_unsupported("The boxes and masks of a wandb.Image")
            run.log_image(name, _pixels_of(value), step, context=context)
            run.log({f"{name}/caption": value._caption}, step, context=context)
        case "frame":
            _log_media(run, name, Table(dataframe=value), step, context)
        case "table":
            run.log({name: table_text(value)}, step, context=context)
            for row in value.data:
                for column, cell in zip(value.columns, row, strict=False):
                    if media_kind(cell):
                        _log_media(run, f"{name}/{column}", cell, step, context)
        case "histogram" if getattr(value, "_values", None) is not None:
            run.log_histogram(name, value._values, step, context=context)
        case "histogram" if value.bins is not None:
            run.log({name: histogram_rows(value.bins, value.histogram)}, step, context=context)


def _json_text(value: object, write_image: Callable[[Any], object] | None = None) -> str:
    def convert(part: Any) -> Any:
        kind = media_kind(part)
        if kind == "image" and write_image is not None:
            return write_image(part)
        if kind:
            return f"<{kind}>"
        return part.tolist() if hasattr(part, "tolist") else str(part)

    return json.dumps(value, ensure_ascii=False, default=convert, skipkeys=True)


def _is_frame(value: object) -> bool:
    return hasattr(value, "itertuples")


def _pixels_of(image: Any) -> Any:
    return image._pixels if isinstance(image, Image) else image.image
