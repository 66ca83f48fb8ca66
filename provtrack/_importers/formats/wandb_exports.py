"""Reads the CSV files that W&B's site exports: the data of a chart, and the table of runs.

A chart has its x-axis in the first column, and then `<run> - <metric>` for each line, with copies
that end in `__MIN` and `__MAX`. The table has a row for each run, under the heading `Name`.
"""

import contextlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from provtrack._errors import BadValueError, short_repr
from provtrack._format.events import EndStatus
from provtrack._importers.draft import Draft, ImportBatch, microseconds
from provtrack._importers.formats import csv_log
from provtrack._importers.table import Notes, Row, Table, heading

_BOUNDS = ("__MIN", "__MAX")
_STATUSES: dict[str, EndStatus] = {"finished": "finished", "failed": "failed"}
# W&B's own columns that become the params `wandb.<name>`.
_LABELS = {
    "ID": "id",
    "Notes": "notes",
    "Job Type": "job_type",
    "Sweep": "sweep",
    "Commit": "commit",
    "GitHub": "github",
    "Description": "description",
    "GPU Count": "gpu_count",
    "GPU Type": "gpu_type",
}
_OWN_COLUMNS = {
    *("Name", "State", "User", "Tags", "Group", "Hostname"),
    *("Created", "Runtime", "End Time", "Updated", *_LABELS),
}
_STATES = {"finished", "failed", "crashed", "killed", "running", "preempted", "pending"}


class _Line(NamedTuple):
    number: int
    texts: list[str]
    values: list[Any]
    is_complete: bool


def is_log(path: Path) -> bool:
    names = csv_log.headings(path)
    return _is_chart(names) or _is_table_of_runs(path, names)


def read(path: Path, batch: ImportBatch) -> None:
    names = csv_log.headings(path)
    if _is_chart(names):
        table = Table(path, batch)
        table.read(_Chart(path, names, table).rows())
    else:
        _read_runs(path, names, batch)


def _is_chart(names: list[str]) -> bool:
    named = [name for name in names if name]
    if any(name.endswith(_BOUNDS) and name[: -len("__MIN")] in named for name in named):
        return True
    return named[:1] == ["Step"] and len(named) > 1 and all(" - " in name for name in named[1:])


def _is_line(name: str, names: list[str]) -> bool:
    """Return whether a chart's column is of a run, and so is no x-axis."""
    return " - " in name or name.endswith(_BOUNDS) or name + _BOUNDS[0] in names


def _is_table_of_runs(path: Path, names: list[str]) -> bool:
    if "value" in map(heading, names):
        return False
    if {"Created", "Runtime"} <= set(names):
        return True
    if "Name" in names and path.name.startswith("wandb_export"):
        return True
    if not {"Name", "State"} <= set(names):
        return False
    column = names.index("State")
    records, _ = csv_log.read_cells(path, Notes(path))
    return any(_STATES.intersection(cells[column : column + 1]) for _, cells, _ in records)


class _NotesOnRuns(Notes):
    def cut_short(self, line: int) -> None:
        """Warn, and leave the runs of the other lines with their own status."""
        self.warn(f"Line {line:,} is cut short, and is left out.")


def _lines(
    path: Path, names: list[str], notes: Notes, is_text: Callable[[str], bool] = lambda _: False
) -> Iterator[_Line]:
    """Yield each line with a cell for every column. An empty cell has the value None."""
    records, parse = csv_log.read_cells(path, notes)
    for number, cells, is_complete in records:
        texts = cells[: len(names)] + [""] * (len(names) - len(cells))
        try:
            values = [
                parse(text) if text and name and not is_text(name) else None
                for name, text in zip(names, texts, strict=True)
            ]
        except BadValueError as error:
            raise BadValueError(f"Line {number:,}: {error}") from None
        yield _Line(number, texts, values, is_complete)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


class _Chart:
    """Turns a chart's lines into the rows of a long table."""

    def __init__(self, path: Path, names: list[str], table: Table) -> None:
        self._table = table
        self._lines = list(_lines(path, names, table))
        named = [column for column, name in enumerate(names) if name]
        others = [column for column in named if _is_line(names[column], names)]
        rest = [column for column in named if column not in others] or [others.pop(0)]
        self._x = next((column for column in rest if heading(names[column]) == "step"), rest[0])
        self._x_name = names[self._x]
        for column in rest:
            if column != self._x:
                table.warn(f"The column {short_repr(names[column])} is of no run, and is left out.")
        self._runs: dict[str, dict[str, int]] = defaultdict(dict)  # the column of each metric
        known = [name.removesuffix(" - _step") for name in names if name.endswith(" - _step")]
        seen: Counter[str] = Counter()
        for column in others:
            name = names[column]
            starts = (run for run in known if name.startswith(f"{run} - "))
            run = max(starts, key=len, default=name.rpartition(" - ")[0])
            metric = name.removeprefix(f"{run} - ")
            seen[name] += 1  # W&B lets several runs have one name.
            suffix = f" ({seen[name]})" if seen[name] > 1 else ""
            self._runs[(run or path.stem) + suffix][metric] = column
        for columns in self._runs.values():
            self._drop_copies(columns)

    def _drop_copies(self, columns: dict[str, int]) -> None:
        """Drop the bounds of a metric, unless they show that its values are aggregates."""
        for metric in list(columns):
            bounds = [metric + bound for bound in _BOUNDS if metric + bound in columns]
            pairs = (
                (line.values[columns[metric]], line.values[columns[bound]])
                for bound in bounds
                for line in self._lines
            )
            differ = any(_is_number(a) and _is_number(b) and abs(a - b) > 0 for a, b in pairs)
            if differ and metric != "_step":
                self._table.warn(
                    f"W&B averaged {short_repr(metric)} over runs or steps, so its __MIN and __MAX "
                    "are kept too."
                )
            else:
                for bound in bounds:
                    del columns[bound]

    def rows(self) -> Iterator[Row]:
        xs = [line.values[self._x] for line in self._lines]
        is_step = heading(self._x_name) == "step"
        has_whole_xs = all(x % 1 == 0 for x in xs if _is_number(x))
        for index, (line, x) in enumerate(zip(self._lines, xs, strict=True)):
            if isinstance(x, str):
                self._table.warn(f"Lines with text under {short_repr(self._x_name)} are left out.")
                continue
            for run, columns in self._runs.items():
                values = {name: line.values[column] for name, column in columns.items()}
                step = values.pop("_step", None)
                values = {name: value for name, value in values.items() if value is not None}
                if not values:
                    continue
                if is_step or (step is None and has_whole_xs):
                    step = x
                elif step is None:
                    self._table.warn("It has no steps, so its rows are counted from 0.")
                    step = index
                if isinstance(step, float) and math.isfinite(step) and step % 1:
                    self._table.warn("W&B averaged some steps, which are rounded down.")
                    step = math.floor(step)
                if not is_step and x is not None:
                    values.setdefault(self._x_name, x)
                for name, value in values.items():
                    cells = {"run_name": run, "step": step, "name": name, "value": value}
                    present = {key: cell for key, cell in cells.items() if cell is not None}
                    yield Row(line.number, present, line.is_complete)


def _read_runs(path: Path, names: list[str], batch: ImportBatch) -> None:
    own = {name: names.index(name) for name in _OWN_COLUMNS.intersection(names)}
    others = [column for column, name in enumerate(names) if name and column not in own.values()]
    # By default W&B lists its own columns, then the config and the summary in alphabetical order.
    turns = [b for a, b in itertools.pairwise(others) if names[b] <= names[a]]
    summary_start = turns[0] if len(turns) == 1 and names[:2] == ["Name", "State"] else None
    notes, seen = _NotesOnRuns(path), Counter[str]()
    notes.warn(
        "Its rows are runs, without their history. It does not mark config and summary apart, so "
        + (
            "every column is taken as a param, and every number as a summary value too."
            if summary_start is None
            else f"the columns from {short_repr(names[summary_start])} on are taken as the summary."
        )
    )
    for line in _lines(path, names, notes, _OWN_COLUMNS.__contains__):
        facts = {
            name: line.texts[at] for name, at in own.items() if line.texts[at] not in ("", "-")
        }
        if "State" in own and "State" not in facts:
            notes.warn("Lines with no State are not runs, and are left out.")
            continue
        draft = batch.new_draft()
        draft.experiment = path.stem
        _describe_run(draft, facts)
        values = {column: line.values[column] for column in others}
        key = facts.get("ID") or ascii((draft.name, draft.started_us or values))
        seen[key] += 1
        draft.identity_keys.add(f"{key} {seen[key]}")
        for column, value in values.items():
            is_summary = summary_start is not None and column >= summary_start
            if value is not None and not is_summary:
                draft.params[names[column]] = value
            if (is_summary and value is not None) or (summary_start is None and _is_number(value)):
                point = value if isinstance(value, int | float) else line.texts[column]
                draft.add(names[column], point, None, draft.ended_us, "summary")
    if not any(draft.params or draft.points for draft in batch.drafts):
        raise BadValueError("It lists no run with a config or a summary. Export more columns.")
    for draft in batch.drafts:
        notes.report_to(draft)


def _describe_run(draft: Draft, facts: dict[str, str]) -> None:
    """Take what W&B's own columns say of a run."""
    draft.name = facts.get("Name", draft.name)
    draft.status = _STATUSES.get(facts.get("State", "finished").lower(), "interrupted")
    draft.host, draft.user = facts.get("Hostname"), facts.get("User")
    draft.tags = [tag.strip() for tag in facts.get("Tags", "").split(",") if tag.strip()]
    draft.buffer(0, 0).start["group"] = facts.get("Group")
    draft.params = {f"wandb.{key}": facts[name] for name, key in _LABELS.items() if name in facts}
    draft.started_us = _time_us(draft, facts.get("Created"))
    draft.ended_us = _time_us(draft, facts.get("End Time"))
    if draft.started_us and not draft.ended_us:
        draft.ended_us = draft.started_us
        with contextlib.suppress(ValueError, OverflowError):
            draft.ended_us += round(float(facts.get("Runtime", 0)) * 1e6)


def _time_us(draft: Draft, text: str | None) -> int | None:
    try:
        return microseconds(datetime.fromisoformat(text).timestamp()) if text else None
    except ValueError:
        draft.warn("Its times are not as W&B writes them, so that of the file's change is used.")
        return None
