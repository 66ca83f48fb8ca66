"""Turns the rows of a metric log, wide or long, into runs. CSV and JSON Lines share it."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from provtrack._errors import BadValueError, short_repr
from provtrack._format.text import unescape
from provtrack._importers.draft import Draft, microseconds
from provtrack._importers.literals import as_value
from provtrack._importers.source import NewDraft, read_hparams


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # without the empty ones
    is_settled: bool = True  # false if it may have been cut off inside its last value


SAMPLE_ROWS = 1000
_STEPS = ("step", "global_step", "trainer/global_step", "steps", "iteration", "iter", "epoch")
_TIMES = ("timestamp", "wall_time", "walltime", "time", "datetime", "date", "created_at")
_NAMES = ("name", "metric", "metric_name", "key", "tag")
_VALUES = ("value", "metric_value")
_CONTEXTS = ("context", "split", "phase", "stage", "mode")
_RUNS = ("run_id", "run_uuid", "run", "run_name")
_COMMON_FILE_NAMES = ("metrics", "log", "history", "results", "progress")
KNOWN_HEADINGS = frozenset(_STEPS + _TIMES + _NAMES + _VALUES)
# Their cells are never numbers.
LABEL_HEADINGS = frozenset(("name", "metric_name", "context", "run_id", "run_uuid", "run_name"))
_STATISTIC = re.compile(r"(mean|average|avg|median|std|min|max|sum|total|best):?", re.IGNORECASE)
_MIN_TIME_S = 1e8  # a smaller number under "time" is a duration
_MAX_RUNS = 10_000
_DOTTED_DATE = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{4})")
_NAMED_DATE = re.compile(r"([0-9]{1,2})[ -]([A-Z][a-z]{2})[a-z]*[ -]([0-9]{4})")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_SLASHED_DATE = re.compile(r"([0-9]{4})/([0-9]{1,2})/([0-9]{1,2})")


def heading(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower()).strip("_")


def has_steps(names: Iterable[str]) -> bool:
    return not set(map(heading, names)).isdisjoint(_STEPS)


class Lines:
    """Counts lines for a warning, which names the first few."""

    def __init__(self) -> None:
        self.first: list[int] = []
        self._count = 0

    def add(self, line: int) -> None:
        self.first, self._count = [*self.first, line][:5], self._count + 1

    def __len__(self) -> int:
        return self._count

    def __str__(self) -> str:
        more = self._count - len(self.first)
        return ", ".join(map(str, self.first)) + f" and {more:,} more" * bool(more)


class _Columns:
    """Which column says what, judged by its heading and by its first values."""

    def __init__(self, sample: list[Row]) -> None:
        self._sample = sample
        self._names = {heading(name): name for row in sample for name in row.cells}
        counter = self._find(_STEPS, object)
        self._counter = counter if counter and not all(map(_is_word, self._of(counter))) else None
        self._sample = [row for row in sample if self.label_of(row) is None]
        self._names = {heading(name): name for row in self._sample for name in row.cells}
        self.name = self._find(_NAMES, str)
        self.value = self._find(_VALUES, object) if self.name else None
        self.name = self.name if self.value else None
        self.step = self._find(_STEPS[:-1], object) or self._find(_STEPS[-1:], int, float)
        if self.step and heading(self.step) == "epoch" and any(v % 1 for v in self._of(self.step)):
            self.step = None
        times = (self._names[each] for each in _TIMES if each in self._names)
        self.time = next((name for name in times if _is_moment(self._of(name)[0])), None)
        self.context = self._find(_CONTEXTS, str)
        self.run = self._find(_RUNS, str, int)
        # Beside `seq`, `attempt` shows that provtrack wrote the file.
        self.seq = self._find(["seq"], int) if self.name and "attempt" in self._names else None
        self.attempt = self._find(["attempt"], int) if self.seq else None
        self.rank = self._find(["rank", "global_rank"], int)
        if self.rank and not self.name and 0 not in self._of(self.rank):
            self.rank = None  # of a LoRA adapter, for instance

    def label_of(self, row: Row) -> object:
        """What a row that sums up the others calls itself, such as `mean`. None for any other."""
        if self._counter is None:
            return None
        if self._counter in row.cells:
            return step if _is_word(step := row.cells[self._counter]) else None
        name, first = next(iter(row.cells.items()), ("", None))
        is_label = isinstance(first, str) and heading(name) not in _NAMES + _RUNS
        return first if is_label and _STATISTIC.fullmatch(str(first)) else None

    def _of(self, name: str) -> list[Any]:
        return [row.cells[name] for row in self._sample if name in row.cells]

    def _find(self, headings: Iterable[str], *kinds: type) -> str | None:
        names = (self._names[each] for each in headings if each in self._names)
        return next((n for n in names if all(isinstance(v, kinds) for v in self._of(n))), None)


def _is_word(value: object) -> bool:
    return isinstance(value, str) and not re.search("[0-9]", value)


def _is_moment(value: object) -> bool:
    if isinstance(value, int | float):
        return value >= _MIN_TIME_S
    return isinstance(value, str) and bool(re.search("[0-9]{4}|[0-9]/[0-9]", value))


class Table:
    """One file's runs. Most files hold one; a `run_id` column tells several apart."""

    def __init__(self, path: Path, new_draft: NewDraft) -> None:
        self._path, self._new_draft = path, new_draft
        self._drafts: dict[object, Draft] = {}
        self._cut_at: int | None = None
        self._warnings: dict[str, None] = {}
        self._is_numeric: dict[str, bool] = {}
        self._last_steps: dict[tuple[Draft, int], int] = {}  # by run and rank
        self._last_cells: dict[str, Any] = {}
        self._stepless = Lines()
        self._labelled = Lines()
        self._nameless = Lines()

    def cut_short(self, line: int) -> None:
        self._cut_at = line

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def read(self, rows: Iterator[Row]) -> None:
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        columns = _Columns(sample)
        for row in itertools.chain(sample, rows):
            if columns.label_of(row) is not None:
                self._labelled.add(row.line)
                continue
            if columns.value in row.cells and columns.name not in row.cells:
                self._nameless.add(row.line)
                continue
            try:
                self._take(row, columns)
            except BadValueError as error:
                if row.is_settled:
                    raise BadValueError(f"Line {row.line:,}: {error}") from None
                self.cut_short(row.line)
        if not any(draft.marks for draft in self._drafts.values()):
            raise BadValueError(
                "It holds no numbers. Expected a column for each metric beside `step`, or the "
                "columns `name` and `value`."
            )
        if self._labelled:
            self.warn(
                f"Lines with a word such as `mean` for a step are left out: {self._labelled}."
            )
        if self._nameless:
            self.warn(f"Lines with a value and no name are left out: {self._nameless}.")
        if self._stepless:
            self.warn(f"Lines with no step take that of the row before, or 0: {self._stepless}.")
        if columns.time is None:
            self.warn("It has no times, so each point is given that of the file's last change.")
        for draft in self._drafts.values():
            for message in self._warnings:
                draft.warn(message)
            if self._cut_at is not None:
                draft.cut_short(self._path, f"line {self._cut_at:,}")

    def _take(self, row: Row, columns: _Columns) -> None:
        cells: dict[Any, Any] = row.cells
        draft = self._draft(run := cells.pop(columns.run, None))
        step = _whole(cells.pop(columns.step, None), "step")
        time_us = self._time(cells.pop(columns.time)) if columns.time in cells else None
        context = cells.pop(columns.context, None)
        rank = _whole(cells.pop(columns.rank, 0), "rank") or 0
        attempt = (_whole(cells.pop(columns.attempt, 1), "attempt") or 1) - 1
        if columns.run is None and columns.name is None:
            self._check_for_another_run(cells, step, self._last_steps.get((draft, rank)))
        if step is not None:
            self._last_steps[draft, rank] = step
        elif columns.step is not None and cells:
            step = self._last_steps.get((draft, rank), 0)
            self._stepless.add(row.line)
        if columns.name in cells:
            name, value = str(cells.pop(columns.name)), cells.pop(columns.value, None)
            value = cells.pop("int_value", value)
            if cells.pop(columns.seq, None) is not None:
                name, context = _as_logged(name), context and _as_logged(str(context))
            for extra in cells:
                self.warn(
                    f"The column {short_repr(extra)} is left out: rows here are name and value."
                )
            cells = {name: value}
        context = None if context is None else str(context)
        for name, parsed in cells.items():
            is_number = isinstance(parsed, (float, int))
            if (value := parsed if is_number else as_value(parsed)) is None:
                continue
            if self._is_numeric.setdefault(name, is_number) != is_number:
                self.warn(f"{short_repr(name)} has text among its numbers, which is kept as text.")
            if is_number and not draft.marks:
                draft.marks.add(ascii((run, name, step, value, time_us, draft.params)))
            draft.add(name, value, step, time_us, context, rank, attempt)
        if row.is_settled:
            draft.settled_points = draft.points

    def _check_for_another_run(
        self, cells: dict[str, Any], step: int | None, last_step: int | None
    ) -> None:
        before, self._last_cells = self._last_cells, cells
        if step is not None and last_step is not None and step < last_step:
            for name, value in cells.items():
                if isinstance(value, str) and before.get(name, value) != value:
                    self.warn(
                        f"Its steps start again where {short_repr(name)} changes, but it is one run. "
                        "To split it there, rename that column to run_id."
                    )

    def _draft(self, run: object) -> Draft:
        if (draft := self._drafts.get(key := str(run))) is not None:
            return draft
        if len(self._drafts) == _MAX_RUNS:
            raise BadValueError(f"The file names over {_MAX_RUNS:,} runs. Split it.")
        draft = self._drafts[key] = self._new_draft()
        draft.settled_points, folder = 0, self._path.parent
        if run is not None:
            draft.name, draft.experiment, draft.is_named_by_a_column = key, self._path.stem, True
        elif self._path.stem in _COMMON_FILE_NAMES and folder.name:
            draft.name, draft.experiment = folder.name, folder.parent.name or folder.name
        read_hparams(folder, draft)
        return draft

    def _time(self, value: object) -> int | None:
        if isinstance(value, int | float):
            if not _MIN_TIME_S <= value < 1e19:
                return None
            # Seconds, or thousandths, millionths or billionths of one, by their size.
            per_second = 1000 ** int(math.log10(value / _MIN_TIME_S) // 3)
            return (
                int(value * 10**6 // per_second)
                if type(value) is int
                else (microseconds(value / per_second))
            )
        text = _DOTTED_DATE.sub(lambda m: f"{m[3]}-{m[2]:0>2}-{m[1]:0>2}", str(value))
        text = _SLASHED_DATE.sub(lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text)
        with contextlib.suppress(ValueError, OverflowError):
            text = _NAMED_DATE.sub(
                lambda m: f"{m[3]}-{_MONTHS.index(m[2]) + 1:02}-{m[1]:0>2}", text
            )
            moment = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text))
            if moment.tzinfo is None:
                self.warn("Its times name no zone, and are taken as local time.")
            return microseconds(moment.timestamp())
        raise BadValueError(
            f"The time {short_repr(value)} is ambiguous or unknown. Write times as "
            "2024-12-31 23:59:00, or as Unix time."
        )


def _whole(value: object, what: str) -> int | None:
    if value is None or type(value) is int:
        return value
    if isinstance(value, float) and (value.is_integer() or math.isnan(value)):
        return None if math.isnan(value) else int(value)
    raise BadValueError(
        f"The {what} {short_repr(value)} is not a whole number. Mend it, or rename the column."
    )


def _as_logged(name: str) -> str:
    """Undo what `export` does to keep a spreadsheet from taking a name for a formula."""
    return unescape(name.removeprefix("'"))
