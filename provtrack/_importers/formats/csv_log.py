"""Reads CSV metric logs, as loggers write them and as spreadsheets save them."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from provtrack._errors import BadValueError, short_repr
from provtrack._format.decoding import as_text
from provtrack._importers.draft import ImportBatch
from provtrack._importers.table import (
    KNOWN_HEADINGS,
    LABEL_HEADINGS,
    SAMPLE_ROWS,
    Notes,
    Row,
    Table,
    has_steps,
    heading,
)
from provtrack._importers.values import parse

_DELIMITERS = ",;\t|"
_MAX_LINES_BEFORE_HEADER = 50
_MAX_LINE_CHARACTERS = 1 << 20
_MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\u2013", "\u2014"})
_BOOLEANS = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?")
_SPACED = re.compile(r"[-+]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]+)?")
_NEGATIVE = re.compile(r"\(([0-9.,]+)\)|([0-9.,]+)-")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+") for mark in ".,"}


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]

    @property
    def width(self) -> int:
        return sum(name != "" for name in self.names)


def is_log(path: Path) -> bool:
    with open(path, "rb") as binary, as_text(binary) as file:
        return has_steps(_find_header(file).names)


def sample(path: Path) -> list[Row]:
    return list(itertools.islice(rows(path, Notes(path)), SAMPLE_ROWS))


def read(path: Path, batch: ImportBatch) -> None:
    table = Table(path, batch)
    table.read(rows(path, table))


def rows(path: Path, notes: Notes) -> Iterator[Row]:
    with open(path, "rb") as binary, as_text(binary) as file:
        header = _find_header(file)
        for name, count in Counter(filter(None, header.names)).items():
            if count > 1:
                raise BadValueError(
                    f"Two columns are named {short_repr(name)}. Rename one of them."
                )
        yield from _rows(file, header, notes)


def headings(path: Path) -> list[str]:
    with open(path, "rb") as binary, as_text(binary) as file:
        return _find_header(file).names


def read_cells(
    path: Path, notes: Notes
) -> tuple[list[tuple[int, list[str], bool]], Callable[[str], Any]]:
    """Return all of `_records`, and the parser of a cell, for a format with columns of its own."""
    with open(path, "rb") as binary, as_text(binary) as file:
        records = list(_records(file, _find_header(file), notes))
    first = [cell for _, cells, _ in records[:SAMPLE_ROWS] for cell in cells]
    return records, _CellParser(first).value


def _find_header(file: TextIO) -> _Header:
    """Return the widest early line with a known heading, or else the widest with no number."""
    candidates = []
    for number in range(1, _MAX_LINES_BEFORE_HEADER + 1):
        line = file.readline(_MAX_LINE_CHARACTERS).replace("\0", "")
        try:
            splits: dict[str, list[str]] = {
                mark: next(_reader([line], mark), []) for mark in _DELIMITERS
            }
        except csv.Error:
            continue
        delimiter = max(splits, key=lambda mark: len(splits[mark]))
        names = [cell.strip() for cell in splits[delimiter]]
        if any(names):
            candidates.append(_Header(number, delimiter, [names[0].lstrip("# "), *names[1:]]))
    textual = [row for row in candidates if not any(map(_NUMBER.fullmatch, row.names))]
    known = [
        row for row in candidates if row.width > 1 and KNOWN_HEADINGS & set(map(heading, row.names))
    ]
    if known:
        # A line of notes above the table, such as "Date, 1 May", may have a known word too.
        return max(known, key=lambda row: (row in textual, row.width))
    header = max(textual, key=lambda row: row.width, default=None)
    if header is None or any(row.line < header.line for row in candidates if row not in textual):
        raise BadValueError("It has no header row. Name the columns, such as `step,loss`.")
    return header


def _reader(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _rows(file: TextIO, header: _Header, notes: Notes) -> Iterator[Row]:
    records = _records(file, header, notes)
    first = list(itertools.islice(records, SAMPLE_ROWS))
    parser = _CellParser([cell for _, cells, _ in first for cell in cells])
    labels = {name for name in header.names if heading(name) in LABEL_HEADINGS}
    for line, cells, is_complete in itertools.chain(first, records):
        try:
            values = {
                name: cell if name in labels else parser.value(cell)
                for name, cell in zip(header.names, cells, strict=False)
                if cell and name
            }
        except BadValueError as error:
            raise BadValueError(f"Line {line:,}: {error}") from None
        yield Row(line, {name: v for name, v in values.items() if v is not None}, is_complete)


def _records(file: TextIO, header: _Header, notes: Notes) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each data line's number, its cells, and whether it has a line end."""
    last = ""

    def lines() -> Iterator[str]:
        nonlocal last
        file.seek(0)
        for line in itertools.islice(file, header.line, None):
            last = line
            yield line.rstrip("\0\x1a")

    reader, width = _reader(lines(), header.delimiter), len(header.names)
    # An unnamed first column is a data frame's index.
    unnamed = [n for n, name in enumerate(header.names) if n and not name]
    fewest_cells = width  # Some loggers leave out the empty cells at the end of a row.
    try:
        for record in reader:
            line, cells = header.line + reader.line_num, [cell.strip() for cell in record]
            has_line_end = last.endswith(("\n", "\r"))
            is_comment = last.startswith("#") and len(cells) != width
            if not any(cells) or is_comment or cells == header.names:
                continue
            if not has_line_end and (
                len(cells) < fewest_cells or last.count('"') % 2 or "\0" in last
            ):
                notes.cut_short(line)
            elif any(cells[width:]) or any(cells[n] for n in unnamed if n < len(cells)):
                raise BadValueError(
                    f"Line {line:,} has a value under no heading. Name every column, and quote "
                    f"values that hold {header.delimiter!r}."
                )
            elif width > 1 and not any(cells[1:]) and not _NUMBER.fullmatch(cells[0]):
                notes.warn("Lines that hold only a note are left out.")
            else:
                fewest_cells = min(fewest_cells, len(cells))
                yield line, cells, has_line_end
    except csv.Error as error:
        line = header.line + reader.line_num
        raise BadValueError(f"Line {line:,}: {error}. Look for an unclosed quote.") from None


class _CellParser:
    """Parses cells. The file's other numbers decide whether `1,234` has a decimal comma."""

    def __init__(self, sample: list[str]) -> None:
        self._decimal_marks = set()
        for cell in filter(_NUMBER.fullmatch, map(_normalise_number, sample)):
            mark = _last_mark(cell)
            if cell.count(mark) == 1 and not _GROUPED[mark].fullmatch(cell):
                self._decimal_marks.add(mark)

    def value(self, cell: str) -> Any:
        if "_" not in cell and not (self._decimal_marks == {","} and "." in cell):
            try:
                return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
            except ValueError:
                pass
        word = cell.lower()
        if word in _MISSING or word in _BOOLEANS:
            return _BOOLEANS.get(word)
        if cell.startswith(("[", "tensor(", "np.")):
            return parse(cell)
        number = _normalise_number(cell.removesuffix("%").rstrip())
        if not _NUMBER.fullmatch(number):
            return cell
        try:
            plain = self._with_decimal_point(number)
            if cell.endswith("%"):
                return float(f"{plain}e-2")
            return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
        except BadValueError:
            raise
        except ValueError:
            return cell

    def _with_decimal_point(self, number: str) -> str:
        mark = _last_mark(number)
        other = "." if mark == "," else ","
        if other in number:
            is_grouped = _GROUPED[other].fullmatch(number.rpartition(mark)[0])
            return number.replace(other, "").replace(mark, ".") if is_grouped else number
        if _GROUPED[mark].fullmatch(number):
            if number.count(mark) > 1 or self._decimal_marks == {other}:
                return number.replace(mark, "")
            if mark == "," and self._decimal_marks != {mark}:
                raise BadValueError(
                    f"{number} could be {number.replace(',', '')} or {number.replace(',', '.')}. "
                    "Save the file without thousands separators, and with decimal points."
                )
        return number.replace(mark, ".")


def _last_mark(number: str) -> str:
    return "," if number.rfind(",") > number.rfind(".") else "."


def _normalise_number(cell: str) -> str:
    """Undo the spaces, full-width digits and accountants' minus signs of a spreadsheet."""
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    negative = _NEGATIVE.fullmatch(cell)
    if negative:
        cell = f"-{negative[1] or negative[2]}"
    return re.sub(r"[^-+.,0-9]", "", cell) if _SPACED.fullmatch(cell) else cell
