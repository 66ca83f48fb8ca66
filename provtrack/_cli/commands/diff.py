"""`provtrack diff`: shows what differs between two runs."""

import argparse
import itertools
import json
import sys
import textwrap
from typing import Any

from provtrack._api import formatting
from provtrack._api.details import GapSummary
from provtrack._api.run_view import RunView
from provtrack._api.store import open_store
from provtrack._api.text import escape
from provtrack._cli import as_json, collapse_series
from provtrack._cli.pages.gaps import print_gaps
from provtrack._cli.parsing import completes_runs, label
from provtrack._cli.screen import GAP, Cell, Column, Screen, Styled, status

Row = dict[str, Any]

_COMPARED = {"params", "code", "inputs", "metrics"}
_MAX_LINES = 60
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    completes_runs(add("a", metavar="A", type=label, help="an id, the start of one, or a name"))
    completes_runs(add("b", metavar="B", type=label, help="the run to compare it with"))


def run(args: argparse.Namespace) -> int:
    store = open_store(args.store)
    a, b = store.run(args.a), store.run(args.b)
    rows = store.diff(a, b).to_pylist()
    gaps = {"A": _gaps_of(a), "B": _gaps_of(b)}
    if args.json:
        if any(gaps.values()):
            print("provtrack: gaps may hide further differences. See `show`.", file=sys.stderr)
        as_json.print_list(
            row | {side: json.loads(row[side] or "null") for side in "ab"} for row in rows
        )
        return 0

    screen = Screen()
    runs = [
        Column("", [Styled("A", "bold"), Styled("B", "bold")]),
        Column("", [a.id, b.id]),
        Column("", [escape(a.name), escape(b.name)], least=12),
        Column("", [status(a.status), status(b.status)]),
    ]
    screen.table(runs, indent=0)
    if not rows:
        screen.heading("No differences in what was recorded.")
    for section, section_rows in itertools.groupby(rows, lambda row: row["section"]):
        screen.heading(section.capitalize())
        if section == "metrics":
            _print_metrics(screen, list(section_rows))
        else:
            _print_section(screen, section, list(section_rows))
    for side, of_side in gaps.items():
        print_gaps(screen, f"Gaps in {side}, which may hide differences", of_side)
    return 0


def _gaps_of(run: RunView) -> list[GapSummary]:
    return [gap for gap in run.gaps if _COMPARED.intersection(gap.affects)]


def _print_metrics(screen: Screen, rows: list[Row]) -> None:
    left_out, note = collapse_series.folded(row["name"] for row in rows)
    if shown := [row for row in rows if row["name"] not in left_out]:
        _print_section(screen, "metrics", shown)
    if left_out:
        screen.paragraph(note, "dim")


def _print_section(screen: Screen, section: str, rows: list[Row]) -> None:
    shown = [
        row
        for _, same_name in itertools.groupby(rows, lambda row: row["name"])
        for row in _without_redundant(section, list(same_name))
    ]
    labels = [_label(row) for row in shown]
    sides = list(zip(*(_values(screen, section, row) for row in shown), strict=True))
    columns = [Column("", labels), Column("A", sides[0]), Column("B", sides[1])]
    if sum(GAP + screen.width(column) for column in columns) <= screen.room:
        screen.table(columns)
    else:
        # One goes above the other, since cutting a value could hide the part that differs.
        for name, a, b in zip(labels, *sides, strict=True):
            screen.paragraph(formatting.printable(name))
            for side, value in (("A", a), ("B", b)):
                _print_wrapped(screen, side, value if isinstance(value, str) else value.text)
    for row in rows:
        if row["detail"]:
            _print_detail(screen, row["detail"])


def _without_redundant(section: str, rows: list[Row]) -> list[Row]:
    """Keep the rows of one name that say something that the others do not."""
    if section == "metrics":
        rows = [row for row in rows if row["field"] not in ("min", "max")] or rows
    is_on_one_side = {row["change"] for row in rows} in ({"added"}, {"removed"})
    if is_on_one_side and rows[0]["field"] in ("last", "class_name", "sha256"):
        return rows[:1]
    return rows


def _label(row: Row) -> str:
    name: str = row["name"]
    return name if row["field"] in (None, "sha256") else f"{name} ({row['field']})"


def _values(screen: Screen, section: str, row: Row) -> list[Cell]:
    """Format both sides as briefly as still tells them apart."""
    cells: list[Cell] = []
    for text in (row["a"], row["b"]):
        value = json.loads(text or "null")
        if text is None:
            cells.append(Styled("(absent)", "dim"))
        elif section == "metrics":
            cells.append(formatting.number(value))
        elif section == "model" and row["field"] == "architecture":
            cells.append(formatting.count(value.count("\n") + 1, "line"))
        else:
            is_version = section in ("packages", "environment") and isinstance(value, str)
            whole = value if is_version and value else formatting.param(value)
            cells.append(screen.digests(whole))
    is_alike = cells[0] == cells[1] and not row["detail"]
    return [row["a"], row["b"]] if is_alike else cells


def _print_wrapped(screen: Screen, side: str, text: str) -> None:
    room = max(screen.room - 7, 20) if screen.is_terminal else sys.maxsize
    lines = textwrap.wrap(formatting.printable(text), room, break_on_hyphens=False)
    for number, line in enumerate(lines):
        screen.line("    ", Styled(" " if number else side, "dim"), "  ", line)


def _print_detail(screen: Screen, detail: str) -> None:
    lines = detail.removesuffix("\n").split("\n")
    shown = lines[:_MAX_LINES] if screen.is_terminal else lines
    screen.line()
    for line in shown:
        style = "bold" if line.startswith(("--- a/", "+++ b/")) else _LINE_STYLES.get(line[:1], "")
        screen.paragraph(line, style, wrap=False)
    if len(lines) > len(shown):
        more = formatting.count(len(lines) - len(shown), "more line")
        screen.paragraph(f"{screen.ellipsis} {more}; a pipe gets all", "dim")
