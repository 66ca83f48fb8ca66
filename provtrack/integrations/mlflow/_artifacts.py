"""MLflow's calls for artifacts. Each is copied into the store before the call returns."""

import contextlib
import json
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from provtrack.integrations._calls import tolerant
from provtrack.integrations.mlflow._runs import record_for

_tolerant = tolerant("mlflow")


@_tolerant
def log_artifact(
    local_path: Any, artifact_path: str | None = None, run_id: str | None = None
) -> None:
    """Record a file or directory as the output `<artifact_path>/<its name>`.

    Args:
        local_path: The file or directory.
        artifact_path: MLflow's folder for it.
        run_id: As for `log_params`.
    """
    record_for(run_id).log_artifact(local_path, artifact_path, copy=True)


@_tolerant
def log_artifacts(
    local_dir: Any, artifact_path: str | None = None, run_id: str | None = None
) -> None:
    """Record what a directory holds.

    Args:
        local_dir: The directory.
        artifact_path: The name of the output. Without one, each entry is an output.
        run_id: As for `log_params`.
    """
    record_for(run_id).log_artifacts(local_dir, artifact_path, copy=True)


@_tolerant
def log_text(text: str, artifact_file: str, run_id: str | None = None) -> None:
    """Record text as a file.

    Args:
        text: The text.
        artifact_file: The name of the output, such as `notes/summary.txt`.
        run_id: As for `log_params`.
    """
    with _new_file(artifact_file, run_id) as path:
        path.write_text(text, encoding="utf-8")


@_tolerant
def log_stream(stream: IO[bytes], artifact_file: str, run_id: str | None = None) -> None:
    """Record the rest of a binary stream as a file.

    Args:
        stream: The stream.
        artifact_file, run_id: As for `log_text`.
    """
    with _new_file(artifact_file, run_id) as path, open(path, "wb") as file:
        shutil.copyfileobj(stream, file)


@_tolerant
def log_dict(dictionary: Any, artifact_file: str, run_id: str | None = None) -> None:
    """Record a dict as JSON, or as YAML if the name ends in `.yaml` or `.yml`.

    Args:
        dictionary: The dict.
        artifact_file, run_id: As for `log_text`.
    """
    import yaml

    with _new_file(artifact_file, run_id) as path:
        if path.suffix in (".yaml", ".yml"):
            text = yaml.dump(dictionary, indent=2, default_flow_style=False)
        else:
            text = json.dumps(dictionary, indent=2, default=str)
        path.write_text(text, encoding="utf-8")


@_tolerant
def log_figure(
    figure: Any, artifact_file: str, *, save_kwargs: Mapping[str, Any] | None = None
) -> None:
    """Record a figure as a file.

    Args:
        figure: A figure of Matplotlib or Plotly.
        artifact_file: As for `log_text`. Its extension gives the format.
        save_kwargs: Keywords for the figure's own method that saves it.
    """
    options = save_kwargs or {}
    with _new_file(artifact_file, None) as path:
        if hasattr(figure, "savefig"):
            figure.savefig(path, **options)
        elif path.suffix == ".html":
            figure.write_html(path, **{"include_plotlyjs": "cdn", **options})
        else:
            figure.write_image(path, **options)


@_tolerant
def log_image(
    image: Any,
    artifact_file: str | None = None,
    key: str | None = None,
    step: int | None = None,
    timestamp: int | None = None,
    synchronous: bool | None = False,
) -> None:
    """Record a picture, as a file or as a point of a series.

    Args:
        image: A Pillow image, or an array of shape (H, W) or (H, W, C). Floats run from 0 to 1.
        artifact_file: As for `log_text`.
        key, step: The series and the step, in place of `artifact_file`.
        timestamp, synchronous: Ignored.
    """
    if artifact_file is not None:
        with _new_file(artifact_file, None) as path:
            _as_picture(image).save(path)
    elif key is not None:
        record_for(None).log_image(key, _as_picture(image), step)
    else:
        raise TypeError("Pass artifact_file= or key=.")


@_tolerant
def log_table(data: Any, artifact_file: str, run_id: str | None = None) -> None:
    """Record a table as a file. Its rows follow those that were logged under that name before.

    Args:
        data: A pandas DataFrame, or a dict of columns or of one row's values.
        artifact_file: As for `log_text`. It ends in `.json` or `.parquet`.
        run_id: As for `log_params`.
    """
    import pandas

    try:
        table = pandas.DataFrame(data)
    except ValueError:
        table = pandas.DataFrame([data])
    is_parquet = artifact_file.endswith(".parquet")
    earlier = record_for(run_id).find_artifact(artifact_file)
    if earlier is not None:
        if is_parquet:
            rows = pandas.read_parquet(earlier)
        else:
            rows = pandas.read_json(earlier, orient="split", dtype=False, convert_dates=False)
        table = pandas.concat([rows, table], ignore_index=True)
    with _new_file(artifact_file, run_id) as path:
        if is_parquet:
            table.to_parquet(path, index=False)
        else:
            table.to_json(path, orient="split", index=False, date_format="iso")


@contextlib.contextmanager
def _new_file(artifact_file: str, run_id: str | None) -> Iterator[Path]:
    """Give a path to write to, and then record that file."""
    record = record_for(run_id)
    folder, name = posixpath.split(posixpath.normpath(artifact_file))
    with tempfile.TemporaryDirectory() as temporary:
        yield Path(temporary, name)
        record.log_artifact(Path(temporary, name), folder, copy=True)


def _as_picture(image: Any) -> Any:
    import numpy
    import PIL.Image

    if isinstance(image, PIL.Image.Image):
        return image
    pixels = numpy.asarray(image)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    scale = 1 if numpy.issubdtype(pixels.dtype, numpy.integer) else 255
    return PIL.Image.fromarray((pixels * scale).clip(0, 255).astype(numpy.uint8))
