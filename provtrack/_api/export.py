"""Writes a run to a file or directory, in one of the formats of `_exporters`."""

import contextlib
import os

from provtrack._api.output import filling, is_stream, output_path, writing
from provtrack._api.run_view import RunView
from provtrack._errors import BadValueError
from provtrack._exporters import EXPORTERS

__all__ = ["EXPORTERS", "export_run"]


def export_run(
    view: RunView, path: str | os.PathLike[str], *, format: str | None, lineage: bool
) -> None:
    """Do the work of `RunView.export`. The path `-` is standard output."""
    path = output_path(path, format, EXPORTERS)
    if format is None:
        matching = (name for name, exporter in EXPORTERS.items() if exporter.has_extension(path))
        format = next(matching, "prov-json")
    exporter = EXPORTERS[format]

    views = [view]
    if lineage:
        from provtrack._api.lineage import trace

        store = view._paths.store
        views += [RunView(store.run(run_id)) for run_id in trace(store, view, "why", None).runs[1:]]

    with contextlib.ExitStack() as stack:
        records = [stack.enter_context(view._record()) for view in views]
        if exporter.directory_writer and not (exporter.has_extension(path) or is_stream(path)):
            exporter.write_directory(records, stack.enter_context(filling(path)))
            return
        file = stack.enter_context(writing(path))
        if exporter.binary and file.isatty():
            raise BadValueError(
                f"{format} is not text, and would garble the terminal. "
                f"Name a file, such as run{exporter.extensions[0]}."
            )
        exporter.write(records, file)
