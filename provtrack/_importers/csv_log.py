"""CSV metric logs, as loggers write them and as spreadsheets save them."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from provtrack._errors import BadValueError, short_repr
from provtrack._importers import rows
from provtrack._importers.literals import parse
from provtrack._importers.rows import KNOWN_HEADINGS, SAMPLE_ROWS, Row, Table, heading
from provtrack._importers.source import NewDraft
from provtrack._importers.text_files import open_text

FORMAT = "csv"
SUFFIXES = (".csv", ".tsv")
_DELIMITERS = ",;\t|"
_MAX_LINES_BEFORE_HEADER = 50
_MAX_LINE_CHARACTERS = 1 << 20
_MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\u2013", "\u2014"})
_WORDS = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?")
_SPACED = re.compile(r"[-+]?[0-9]{1,3}([ '\u2019][0-9]{3})+([.,][0-9]+)?")
_NEGATIVE = re.compile(r"\(([0-9.,]+)\)|([0-9.,]+)-")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+") for mark in ".,"}


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def is_log(path: Path) -> bool:
    with open_text(path) as file:
        return rows.has_steps(_find_header(file).names)


def read(path: Path, new_draft: NewDraft) -> None:
    with open_text(path) as file:
        header = _find_header(file)
        for name, count in Counter(filter(None, header.names)).items():
            if count > 1:
                raise BadValueError(
                    f"Two columns are named {short_repr(name)}. Rename one of them."
                )
        table = Table(path, new_draft)
        table.read(_rows(file, header, table))


def _find_header(file: TextIO) -> _Header:
    """The first line that has a known heading; else the first that is as wide as the data."""
    lines = [file.readline(_MAX_LINE_CHARACTERS) for _ in range(_MAX_LINES_BEFORE_HEADER)]
    found = []
    for number, line in enumerate(lines, 1):
        try:
            splits = [(d, _split(line, d)) for d in _DELIMITERS]
        except csv.Error:
            continue
        delimiter, cells = max(splits, key=lambda split: len(split[1]))
        if any(names := [cell.strip() for cell in cells]):
            found.append(_Header(number, delimiter, [names[0].lstrip("# "), *names[1:]]))
    named = [each for each in found if not any(map(_NUMBER.fullmatch, each.names))]

    def width(header: _Header) -> int:
        return sum(map(bool, header.names))

    known = [h for h in found if width(h) > 1 and KNOWN_HEADINGS & set(map(heading, h.names))]
    # A line of notes above the table, such as "Date, 1 May", may have a known word too.
    header = max(known or named, key=lambda h: (h in named, width(h)), default=None)
    if header is None or (not known and any(h.line < header.line for h in found if h not in named)):
        raise BadValueError("It has no header row. Name the columns, such as `step,loss`.")
    return header


def _split(line: str, delimiter: str) -> list[str]:
    return next(_reader([line.replace("\0", "")], delimiter), [])


def _reader(lines: Any, delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _rows(file: TextIO, header: _Header, table: Table) -> Iterator[Row]:
    records = _records(file, header, table)
    sample = list(itertools.islice(records, SAMPLE_ROWS))
    numbers = _Numbers([cell for _, cells, _ in sample for cell in cells])
    labels = {name for name in header.names if heading(name) in rows.LABEL_HEADINGS}
    for line, cells, is_settled in itertools.chain(sample, records):
        try:
            values = {
                name: cell if name in labels else numbers.value(cell)
                for name, cell in zip(header.names, cells, strict=False)
                if cell and name
            }
        except BadValueError as error:
            raise BadValueError(f"Line {line:,}: {error}") from None
        yield Row(line, {name: v for name, v in values.items() if v is not None}, is_settled)


def _records(file: TextIO, header: _Header, table: Table) -> Iterator[tuple[int, list[str], bool]]:
    last = ""

    def lines() -> Iterator[str]:
        nonlocal last
        file.seek(0)
        for line in itertools.islice(file, header.line, None):
            last = line
            yield line.rstrip("\0\x1a")

    reader, width = _reader(lines(), header.delimiter), len(header.names)
    unnamed = [n for n, name in enumerate(header.names) if n and not name]  # the first is an index
    try:
        for record in reader:
            line, cells = header.line + reader.line_num, [cell.strip() for cell in record]
            has_line_end = last.endswith(("\n", "\r"))
            is_comment = last.startswith("#") and len(cells) != width
            if not any(cells) or is_comment or cells == header.names:
                continue
            if not has_line_end and (len(cells) < width or last.count('"') % 2 or "\0" in last):
                table.cut_short(line)
            elif any(cells[width:]) or any(cells[n] for n in unnamed if n < len(cells)):
                raise BadValueError(
                    f"Line {line:,} has a value under no heading. Name every column, and quote "
                    f"values that hold {header.delimiter!r}."
                )
            elif width > 1 and not any(cells[1:]) and not _NUMBER.fullmatch(cells[0]):
                table.warn("Lines that hold only a note are left out.")
            else:
                if not has_line_end:
                    table.warn(f"Line {line:,} has no line end. Check that it is not cut short.")
                yield line, cells, has_line_end
    except csv.Error as error:
        line = header.line + reader.line_num
        raise BadValueError(f"Line {line:,}: {error}. Look for an unclosed quote.") from None


class _Numbers:
    """Reads cells. `1,234` means what the file's other numbers show that it must."""

    def __init__(self, sample: list[str]) -> None:
        self._decimal_marks = set()
        for cell in filter(_NUMBER.fullmatch, map(_tidied, sample)):
            mark = "," if cell.rfind(",") > cell.rfind(".") else "."
            if cell.count(mark) == 1 and not _GROUPED[mark].fullmatch(cell):
                self._decimal_marks.add(mark)

    def value(self, cell: str) -> Any:
        if "_" not in cell and not (self._decimal_marks == {","} and "." in cell):
            try:
                return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
            except ValueError:
                pass
        if (word := cell.lower()) in _MISSING or word in _WORDS:
            return _WORDS.get(word)
        if cell.startswith(("[", "tensor(", "np.")):
            return parse(cell)
        number = _tidied(cell.removesuffix("%").rstrip())
        if not _NUMBER.fullmatch(number):
            return cell
        try:
            plain = self._with_point(number)
            if cell.endswith("%"):
                return float(f"{plain}e-2")
            return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
        except BadValueError:
            raise
        except ValueError:
            return cell

    def _with_point(self, number: str) -> str:
        mark, other = ",." if number.rfind(",") > number.rfind(".") else ".,"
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


def _tidied(cell: str) -> str:
    """Without the spaces, full-width digits and accountants' minus signs of a spreadsheet."""
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if negative := _NEGATIVE.fullmatch(cell):
        cell = f"-{negative[1] or negative[2]}"
    return re.sub(r"[^-+.,0-9]", "", cell) if _SPACED.fullmatch(cell) else cell
