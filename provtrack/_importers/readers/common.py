"""Readers of the kinds of file that several tools write."""

import json
from pathlib import Path
from typing import Any

from provtrack._errors import BadValueError
from provtrack._format.decoding import as_text
from provtrack._importers.formats import csv_log
from provtrack._importers.formats.jsonl_log import flatten
from provtrack._importers.layout import Reader, RunFolder
from provtrack._importers.source import Yaml12Loader, read_yaml
from provtrack._importers.table import NO_TIMES, Notes, Table, heading, whole_number
from provtrack._importers.values import as_value, parse


def read_json(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as binary, as_text(binary) as file:
            document = json.loads(file.read().rstrip("\0\x1a"), object_hook=_without_tags)
    except (ValueError, RecursionError) as error:
        raise BadValueError(f"{path} is not valid JSON ({error}). Mend it.") from None
    if not isinstance(document, dict):
        raise BadValueError(f"{path} does not hold names with values. Mend it.")
    return document


def _without_tags(node: dict[str, Any]) -> Any:
    """Return the plain data under jsonpickle's tag for a tuple, a set or a NumPy value."""
    if str(node.get("py/object")).startswith("numpy."):
        return node.get("value", node.get("values", node))
    return node.get("py/tuple", node.get("py/set", node))


def params(files: list[Path], run: RunFolder) -> None:
    """Read the run's params from JSON or YAML."""
    for path in files:
        is_json = path.suffix == ".json"
        run.draft.params |= read_json(path) if is_json else read_yaml(path, Yaml12Loader)


def table(files: list[Path], run: RunFolder) -> None:
    """Read a CSV file that has all of the run's values, which any event files only repeat."""
    (path,) = files
    rows = Table(path, run.batch, run.draft)
    rows.read(csv_log.rows(path, rows))
    if run.boards:
        run.draft.warn(f"Its event files are left out, as the same values are in {path.name}.")


def file_per_metric(root: str) -> Reader:
    """Make a reader of tables that each hold one metric, which their path under `root` names.

    A JSON file among them has the latest values, of which some may be in no table.
    """

    def read(files: list[Path], run: RunFolder) -> None:
        draft, points = run.draft, []
        for path in files:
            if path.suffix != ".json":
                name = path.relative_to(run.path / root).with_suffix("").as_posix()
                points += [(name, *point) for point in _series(path, run)]
        # In this order, a log that has grown begins with the points that it had before.
        points.sort(key=lambda point: point[2])
        draft.complete_points = sum(point[2] < points[-1][2] for point in points)
        for name, value, step, time_us in points:
            draft.add(name, value, step, time_us)
            if step == points[0][2]:
                draft.identity_keys.add(ascii((name, value, step, time_us, draft.params)))
        if files[-1].suffix == ".json":
            _add_latest(files[-1], {(name, str(value)) for name, value, _, _ in points}, run)
        if not any(time_us for _, _, _, time_us in points):
            draft.warn(NO_TIMES)

    return read


def _series(path: Path, run: RunFolder) -> list[tuple[Any, int, int | None]]:
    """Return the value, step and time of each row."""
    notes, points = Notes(path), []
    try:
        for row in csv_log.rows(path, notes):
            cells = {heading(name): cell for name, cell in row.cells.items()}
            step = whole_number(cells.pop("step", None), "step") or 0
            time_ms = cells.pop("timestamp", None)
            time_us = int(time_ms * 1000) if isinstance(time_ms, int | float) else None
            if heading(path.stem) in cells:
                cells = {path.stem: cells[heading(path.stem)]}
            for cell in cells.values():
                value = as_value(parse(cell) if isinstance(cell, str) else cell)
                points.append((value, step, time_us))
    except BadValueError as error:
        run.draft.warn(f"{path} is read only up to a fault. {error}")
    notes.report_to(run.draft)
    return points


def _add_latest(path: Path, known: set[tuple[str, str]], run: RunFolder) -> None:
    draft = run.draft
    try:
        latest = dict(flatten(read_json(path)))
        step = whole_number(latest.pop("step", None), "step") or 0
    except BadValueError as error:
        draft.warn(f"A file is left out: {error}")
        return
    names = {name for name, _ in known}
    for name, parsed in latest.items():
        value = as_value(parsed)
        if value is not None and (name, str(value)) not in known:
            draft.add(name, value, step, None, "summary" if name in names else None)
    if not known:
        draft.identity_keys.add(ascii((latest, draft.params)))
