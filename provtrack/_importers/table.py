"""Turns the rows of a metric log into runs, for every format that has rows.

A wide table has a column for each metric. A long one has the columns `name` and `value`.
"""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from provtrack._errors import BadValueError, short_repr
from provtrack._format.text import unescape
from provtrack._importers.draft import Draft, ImportBatch, microseconds
from provtrack._importers.source import read_hparams
from provtrack._importers.values import as_value


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # Empty cells are left out.
    is_complete: bool = True  # This is false if the last value may have been cut off.


SAMPLE_ROWS = 1000
NO_TIMES = "It has no times, so each point is given that of the file's last change."
_STEPS = ("step", "global_step", "trainer/global_step", "steps", "iteration", "iter", "epoch")
# These serve where there is no step column, and stay metrics too. A prefix such as `time/` is free.
_COUNTERS = re.compile(
    r"(.*/)?((total|num|global|current|env|train|training)_)?"
    r"((time_?)?steps?|iterations?|iters?|epochs?)"
)
_TIMES = ("timestamp", "wall_time", "walltime", "time", "datetime", "date", "created_at")
_NAMES = ("name", "metric", "metric_name", "key", "tag")
_VALUES = ("value", "metric_value")
_CONTEXTS = ("context", "split", "phase", "stage", "mode")
_RUNS = ("run_id", "run_uuid", "run", "run_name")
_COMMON_FILE_NAMES = ("metrics", "log", "history", "results", "progress")
KNOWN_HEADINGS = frozenset(_STEPS + _TIMES + _NAMES + _VALUES)
# The cells under these headings are never read as numbers.
LABEL_HEADINGS = frozenset(("name", "metric_name", "context", "run_id", "run_uuid", "run_name"))
_STATISTIC = re.compile(r"(mean|average|avg|median|std|min|max|sum|total|best):?", re.IGNORECASE)
_MIN_TIME_S = 1e8  # A smaller number under "time" is a duration.
_MAX_RUNS = 10_000
_DOTTED_DATE = re.compile(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{4})")
_NAMED_DATE = re.compile(r"([0-9]{1,2})[ -]([A-Z][a-z]{2})[a-z]*[ -]([0-9]{4})")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_SLASHED_DATE = re.compile(r"([0-9]{4})/([0-9]{1,2})/([0-9]{1,2})")


def heading(name: str) -> str:
    """Normalise a column's name, so that `Global Step` is `global_step`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower()).strip("_")


def has_steps(names: Iterable[str]) -> bool:
    return any(_COUNTERS.fullmatch(heading(name)) for name in names)


class LineNumbers:
    """Counts lines for a warning, which names the first few."""

    def __init__(self) -> None:
        self.first: list[int] = []
        self._count = 0

    def add(self, line: int) -> None:
        self.first = [*self.first, line][:5]
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __str__(self) -> str:
        listed, more = ", ".join(map(str, self.first)), self._count - len(self.first)
        return f"{listed} and {more:,} more" if more else listed


class Columns:
    """The columns that hold the step, the time and so on, found by heading and first values."""

    def __init__(self, sample: list[Row]) -> None:
        self._sample = sample
        self._names = {heading(name): name for row in sample for name in row.cells}
        # Summary rows are known by a word in this column, so it must have some numbers too.
        self._labelled = self._find(_STEPS, object)
        if self._labelled and all(map(_is_word, self.values(self._labelled))):
            self._labelled = None
        self._sample = [row for row in sample if not self.is_summary(row)]
        self._names = {heading(name): name for row in self._sample for name in row.cells}
        self.name = self._find(_NAMES, str)
        self.value = self._find(_VALUES, object) if self.name else None
        self.name = self.name if self.value else None
        self.step = self._find(_STEPS[:-1], object) or self._find(_STEPS[-1:], int, float)
        if self.step and heading(self.step) == "epoch":
            is_fractional = any(epoch % 1 for epoch in self.values(self.step))
            self.step = None if is_fractional else self.step
        self.counter = None if self.step else self._find_counter()
        times = (self._names[key] for key in _TIMES if key in self._names)
        self.time = next((name for name in times if _are_times(self.values(name))), None)
        self.context = self._find(_CONTEXTS, str)
        self.run = self._find(_RUNS, str, int)
        # Beside `seq`, `attempt` shows that provtrack wrote the file.
        self.seq = self._find(["seq"], int) if self.name and "attempt" in self._names else None
        self.attempt = self._find(["attempt"], int) if self.seq else None
        self.rank = self._find(["rank", "global_rank"], int)
        if self.rank and not self.name and 0 not in self.values(self.rank):
            self.rank = None  # It is some other rank, such as that of a LoRA adapter.

    def _find_counter(self) -> str | None:
        """Return the column of whole numbers that counts furthest, such as `total_timesteps`."""
        counts = {}
        for key, name in self._names.items():
            values = self.values(name) if _COUNTERS.fullmatch(key) else []
            is_whole = all(isinstance(v, int | float) and v % 1 == 0 for v in values)
            if values and is_whole and values == sorted(values):
                counts[name] = len(set(values)), values[-1]
        rising = [name for name in counts if counts[name][0] > 1 or len(self._sample) == 1]
        return max(rising, key=counts.__getitem__, default=None)

    def is_summary(self, row: Row) -> bool:
        """Return whether a row sums up the others, as one that is labelled `mean` does."""
        if self._labelled is None:
            return False
        if self._labelled in row.cells:
            return _is_word(row.cells[self._labelled])
        name, first = next(iter(row.cells.items()), ("", None))
        is_label = isinstance(first, str) and heading(name) not in _NAMES + _RUNS
        return is_label and bool(_STATISTIC.fullmatch(str(first)))

    def named(self, wanted: str) -> str | None:
        return self._names.get(wanted)

    def values(self, name: str) -> list[Any]:
        return [row.cells[name] for row in self._sample if name in row.cells]

    def _find(self, headings: Iterable[str], *kinds: type) -> str | None:
        """Return the first column with one of these headings whose values are of these types."""
        names = (self._names[key] for key in headings if key in self._names)
        return next((n for n in names if all(isinstance(v, kinds) for v in self.values(n))), None)


def _is_word(value: object) -> bool:
    return isinstance(value, str) and not re.search("[0-9]", value)


def _are_times(values: list[Any]) -> bool:
    return sum(map(_is_time, values)) >= len(values) / 2


def _is_time(value: object) -> bool:
    if isinstance(value, int | float):
        return value >= _MIN_TIME_S
    return isinstance(value, str) and bool(re.search("[0-9]{4}|[0-9]/[0-9]", value))


class Notes:
    """The warnings about one file, which are kept until its drafts are known."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cut_at: int | None = None
        self._warnings: dict[str, None] = {}

    def cut_short(self, line: int) -> None:
        self._cut_at = line

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def report_to(self, draft: Draft) -> None:
        for message in self._warnings:
            draft.warn(message)
        if self._cut_at is not None:
            draft.cut_short(self._path, f"line {self._cut_at:,}")


class Table(Notes):
    """Reads one file's rows into drafts. A file is one run, unless it has a `run_id` column.

    Given a draft, it reads every row into that one.
    """

    def __init__(self, path: Path, batch: ImportBatch, draft: Draft | None = None) -> None:
        super().__init__(path)
        self._batch, self._only_draft = batch, draft
        self._drafts: dict[object, Draft] = {}
        self._is_numeric: dict[str, bool] = {}
        self._last_steps: dict[tuple[Draft, int], int] = {}  # by run and rank
        self._row_counts: Counter[tuple[Draft, int, object]] = Counter()  # by context too
        self._last_cells: dict[str, Any] = {}
        self._stepless = LineNumbers()
        self._summaries = LineNumbers()
        self._nameless = LineNumbers()

    def read(self, rows: Iterator[Row]) -> None:
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        columns = Columns(sample)
        for row in itertools.chain(sample, rows):
            if columns.is_summary(row):
                self._summaries.add(row.line)
                continue
            if columns.value in row.cells and columns.name not in row.cells:
                self._nameless.add(row.line)
                continue
            try:
                self._add_row(row, columns)
            except BadValueError as error:
                if row.is_complete:
                    raise BadValueError(f"Line {row.line:,}: {error}") from None
                self.cut_short(row.line)
        if not any(draft.identity_keys for draft in self._drafts.values()):
            raise BadValueError(
                "It holds no numbers. Expected a column for each metric beside `step`, or the "
                "columns `name` and `value`."
            )
        if self._summaries:
            self.warn(
                f"Lines with a word such as `mean` for a step are left out: {self._summaries}."
            )
        if self._nameless:
            self.warn(f"Lines with a value and no name are left out: {self._nameless}.")
        if self._stepless:
            self.warn(f"Lines with no step take that of the row before, or 0: {self._stepless}.")
        if self._row_counts:
            self.warn("It has no column of whole steps, so its rows are numbered from 0.")
        if columns.time is None:
            self.warn(NO_TIMES)
        for draft in self._drafts.values():
            self.report_to(draft)

    def _add_row(self, row: Row, columns: Columns) -> None:
        cells: dict[Any, Any] = row.cells
        run = cells.pop(columns.run, None)
        draft = self._draft(run)
        step = whole_number(cells.pop(columns.step, None), "step")
        if columns.counter:
            step = whole_number(cells.get(columns.counter), "step")
        time_us = self._parse_time(cells.pop(columns.time)) if columns.time in cells else None
        context = cells.pop(columns.context, None)
        rank = whole_number(cells.pop(columns.rank, 0), "rank") or 0
        attempt = (whole_number(cells.pop(columns.attempt, 1), "attempt") or 1) - 1
        if columns.run is None and columns.name is None:
            self._warn_of_another_run(cells, step, self._last_steps.get((draft, rank)))
        if step is not None:
            self._last_steps[draft, rank] = step
        elif (columns.step or columns.counter) and cells:
            step = self._last_steps.get((draft, rank), 0)
            self._stepless.add(row.line)
        elif cells and columns.name is None:
            step = self._row_counts[draft, rank, context]
            self._row_counts[draft, rank, context] += 1
        if columns.name in cells:
            name, value = str(cells.pop(columns.name)), cells.pop(columns.value, None)
            value = cells.pop("int_value", value)
            if cells.pop(columns.seq, None) is not None:
                name = _as_logged(name)
                context = None if context is None else _as_logged(str(context))
            for extra in cells:
                self.warn(
                    f"The column {short_repr(extra)} is left out: rows here are name and value."
                )
            cells = {name: value}
        context = None if context is None else str(context)
        for name, parsed in cells.items():
            is_number = isinstance(parsed, (float, int))
            value = parsed if is_number else as_value(parsed)
            if value is None:
                continue
            if self._is_numeric.setdefault(name, is_number) != is_number:
                self.warn(f"{short_repr(name)} has text among its numbers, which is kept as text.")
            if is_number and not draft.identity_keys:
                own_step = step if columns.step else None
                key = (run, name, own_step, value, time_us, draft.params)
                draft.identity_keys.add(ascii(key))
            draft.add(name, value, step, time_us, context, rank, attempt)
        if row.is_complete:
            draft.complete_points = draft.points

    def _warn_of_another_run(
        self, cells: dict[str, Any], step: int | None, last_step: int | None
    ) -> None:
        before, self._last_cells = self._last_cells, cells
        if step is not None and last_step is not None and step < last_step:
            for name, value in cells.items():
                if isinstance(value, str) and before.get(name, value) != value:
                    self.warn(
                        f"Its steps start again where {short_repr(name)} changes, but it is one "
                        "run. To split it there, rename that column to run_id."
                    )

    def _draft(self, run: object) -> Draft:
        key = str(run)
        if key in self._drafts:
            return self._drafts[key]
        if self._only_draft:
            return self._drafts.setdefault(str(None), self._only_draft)
        if len(self._drafts) == _MAX_RUNS:
            raise BadValueError(f"The file names over {_MAX_RUNS:,} runs. Split it.")
        draft = self._drafts[key] = self._batch.new_draft()
        draft.complete_points, folder = 0, self._path.parent
        if run is not None:
            draft.name, draft.experiment, draft.is_named_by_column = key, self._path.stem, True
        elif self._path.stem in _COMMON_FILE_NAMES and folder.name:
            draft.name, draft.experiment = folder.name, folder.parent.name or folder.name
        read_hparams(folder, draft)
        return draft

    def _parse_time(self, value: object) -> int | None:
        if isinstance(value, int | float):
            if not _MIN_TIME_S <= value < 1e19:
                return None
            # The number's size tells whether it counts s, ms, µs or ns.
            per_second = 1000 ** int(math.log10(value / _MIN_TIME_S) // 3)
            if type(value) is int:
                return int(value * 10**6 // per_second)
            return microseconds(value / per_second)
        text = _DOTTED_DATE.sub(lambda m: f"{m[3]}-{m[2]:0>2}-{m[1]:0>2}", str(value))
        text = _SLASHED_DATE.sub(lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text)
        with contextlib.suppress(ValueError, OverflowError):
            text = _NAMED_DATE.sub(
                lambda m: f"{m[3]}-{_MONTHS.index(m[2]) + 1:02}-{m[1]:0>2}", text
            )
            time = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text))
            if time.tzinfo is None:
                self.warn("Its times name no zone, and are taken as local time.")
            return microseconds(time.timestamp())
        raise BadValueError(
            f"The time {short_repr(value)} is ambiguous or unknown. Write times as "
            "2024-12-31 23:59:00, or as Unix time."
        )


def whole_number(value: object, what: str) -> int | None:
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
