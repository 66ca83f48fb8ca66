"""Prints lines and tables on standard output, with every control character escaped.

A terminal gets colour, and tables cut to its width. A pipe gets every cell whole.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from provtrack._api.formatting import printable, short_digests

GAP = 2
_ROOM_IN_A_PIPE = 160
_STATUS_STYLES = {"finished": "green", "running": "cyan", "interrupted": "yellow"}


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | Styled


def status(name: str) -> Styled:
    return Styled(name, _STATUS_STYLES.get(name, "bold red"))


@dataclass(frozen=True)
class Column:
    header: str
    cells: Sequence[Cell]
    right: bool = False
    least: int | None = None  # A terminal may cut the column down to this width, or not at all.
    above: str = ""  # A second line of header.


def _texts(column: Column) -> list[str]:
    return [cell if isinstance(cell, str) else cell.text for cell in column.cells]


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


class Screen:
    def __init__(self) -> None:
        self._console = Console()
        self.is_terminal = sys.stdout.isatty()
        self.room = self._console.width if self.is_terminal else _ROOM_IN_A_PIPE
        self._encoding = self._console.encoding
        self.ellipsis = "…" if self._encoding.startswith("utf") else "..."
        self._is_blank = True

    def digests(self, text: str) -> str:
        """Return the text with its digests short on a terminal, and whole in a pipe."""
        return short_digests(text) if self.is_terminal else text

    def line(self, *parts: Cell) -> None:
        self._write([self._safe(part) for part in parts])

    def heading(self, *parts: Cell) -> None:
        """Start a section. Bare strings are bold."""
        if not self._is_blank:
            self.line()
        self.line(*(Styled(part, "bold") if isinstance(part, str) else part for part in parts))

    def paragraph(self, text: str, style: str = "", *, wrap: bool = True) -> None:
        """Print indented lines. On a terminal they wrap between words."""
        for line in text.rstrip("\n").split("\n"):
            safe = self._safe(line.expandtabs()).text
            pieces = [safe]
            if wrap and self.is_terminal:
                wrapped = Text(safe).wrap(self._console, max(self.room - GAP, 20))
                pieces = [piece.plain.rstrip() for piece in wrapped]
            for piece in pieces:
                self._write([Styled(" " * GAP), Styled(piece, style)])

    def fields(self, fields: Mapping[str, str | None], *, indent: int = GAP) -> None:
        """Print labelled values, which are never cut. Empty ones are left out."""
        shown = {key: value for key, value in fields.items() if value}
        labels = Column("", [Styled(key, "dim") for key in shown])
        self.table([labels, Column("", list(shown.values()))], indent=indent)

    def width(self, column: Column) -> int:
        texts = [column.above, column.header, *_texts(column)]
        if _is_plain("".join(texts)):
            return max(map(len, texts))
        return max(cell_len(self._safe(text).text) for text in texts)

    def table(
        self,
        columns: Sequence[Column],
        *,
        indent: int = GAP,
        notes: Mapping[int, str] | None = None,
    ) -> None:
        """Print the columns that hold anything. `notes` are lines to put before those rows."""
        # rich's Table pads the ends of lines, and needs a minute for a long series.
        columns = [column for column in columns if any(column.cells)]
        widths = self._widths(columns, self.room - indent)
        for header in ([c.above for c in columns], [c.header for c in columns]):
            if any(header):
                self._row([Styled(text, "dim") for text in header], columns, widths, indent)
        if columns and not (self.is_terminal or notes):
            padded = (self._padded(c, width) for c, width in zip(columns, widths, strict=True))
            lines = map((" " * GAP).join, zip(*padded, strict=True))
            self._is_blank = False
            sys.stdout.write("".join(f"{' ' * indent}{line}".rstrip() + "\n" for line in lines))
            return
        rows = zip(*(column.cells for column in columns), strict=True)
        for index, row in enumerate([*rows, None]):  # A note may also follow the last row.
            if notes and index in notes:
                self.line(" " * indent, Styled(notes[index], "dim"))
            if row is not None:
                self._row(row, columns, widths, indent)

    def _padded(self, column: Column, width: int) -> list[str]:
        """Pad a whole column, which is many times faster than padding a cell at a time."""
        texts, pad = _texts(column), str.rjust if column.right else str.ljust
        if _is_plain("".join(texts)):
            return [pad(text, width) for text in texts]
        safe = (self._safe(text).text for text in texts)
        return [pad(text, width + len(text) - cell_len(text)) for text in safe]

    def _widths(self, columns: Sequence[Column], room: int) -> list[int]:
        widths = [self.width(column) for column in columns]
        if self.is_terminal:
            min_widths = {i: column.least for i, column in enumerate(columns) if column.least}
            widths = [min(w, room) if i in min_widths else w for i, w in enumerate(widths)]
            while sum(widths) + GAP * (len(widths) - 1) > room:
                shrinkable = [i for i, least in min_widths.items() if widths[i] > least]
                if not shrinkable:
                    break
                widths[max(shrinkable, key=widths.__getitem__)] -= 1
        return widths

    def _row(
        self, cells: Sequence[Cell], columns: Sequence[Column], widths: Sequence[int], indent: int
    ) -> None:
        parts = []
        spaces = indent  # They are written only if text follows, so that no line ends in spaces.
        for cell, column, width in zip(cells, columns, widths, strict=True):
            text, style = self._safe(cell)
            if cell_len(text) > width:
                text = self._cut(text, width)
            padding = width - cell_len(text)
            before, after = (padding, 0) if column.right else (0, padding)
            spaces += before
            if text:
                parts += [Styled(" " * spaces), Styled(text, style)]
                spaces = 0
            spaces += after + GAP
        self._write(parts)

    def _cut(self, text: str, width: int) -> str:
        """Cut out the middle, since the end is often all that tells two names apart."""
        kept = width - len(self.ellipsis)
        end = set_cell_size(text[::-1], kept // 2)[::-1]
        return set_cell_size(text, kept - kept // 2) + self.ellipsis + end

    def _safe(self, cell: Cell) -> Styled:
        text, style = (cell, "") if isinstance(cell, str) else cell
        if not _is_plain(text):
            # It is escaped here rather than by the stream, so that columns still line up.
            text = printable(text).encode(self._encoding, "backslashreplace").decode(self._encoding)
        return Styled(text, style)

    def _write(self, parts: Sequence[Styled]) -> None:
        self._is_blank = False
        if self.is_terminal:
            self._console.print(Text.assemble(*parts), soft_wrap=True)
        else:
            sys.stdout.write("".join(part.text for part in parts).rstrip() + "\n")
