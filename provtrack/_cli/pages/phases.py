"""The part of `show` that says where the time went."""

from collections.abc import Iterator
from typing import Any

from provtrack._analysis.phases.breakdown import Breakdown
from provtrack._api import formatting
from provtrack._cli.screen import Column, Screen, Styled

Row = dict[str, Any]
_MAX_ROWS = 30


def print_phases(screen: Screen, phases: Breakdown | None) -> None:
    if phases is None:
        return
    if phases.step is not None:
        rates = (("steps", phases.steps_per_s), ("samples", phases.samples_per_s))
        facts = [formatting.count(phases.steps, "step")]
        facts += [f"{_rate(rate)} {what}/s" for what, rate in rates if rate]
        facts += ["estimated from part of the run"] * phases.estimated
        screen.heading("Training step", Styled(f"  {', '.join(facts)}"))
        rows = list(_nested(phases.training))
        if sum(not row["name"].startswith(" ") for row in rows) > 1:
            rows.insert(0, phases.step | {"name": "(all)", "context": None, "share": 1.0})
        _table(screen, rows, "share", [f"{row['share']:.1%}" for row in rows])
    for title, found in (("Evaluation", phases.evaluation), ("Other phases", phases.other)):
        if rows := list(_nested(found)):
            screen.heading(title)
            _table(screen, rows, "calls", [f"{row['count']:,}" for row in rows])


def _rate(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 100 else f"{per_s:.3g}"


def _nested(rows: list[Row]) -> Iterator[Row]:
    """Each phase under its parent, indented."""
    names, left = {row["name"] for row in rows}, dict(enumerate(rows))
    inside: dict[str | None, list[int]] = {}
    for index, row in left.items():
        inside.setdefault(row["parent"] if row["parent"] in names else None, []).append(index)

    def walk(indices: list[int], depth: int) -> Iterator[Row]:
        for index in indices:
            if row := left.pop(index, None):
                yield row | {"name": "  " * depth + row["name"]}
                yield from walk(inside.pop(row["name"], []), depth + 1)

    return walk([*inside.get(None, []), *left], 0)


def _table(screen: Screen, rows: list[Row], header: str, cells: list[str]) -> None:
    shown = rows[:_MAX_ROWS]
    has_contexts = len({row["context"] for row in shown} - {None}) > 1
    device = [formatting.interval(row["device"] and row["device"]["mean_s"]) for row in shown]
    screen.table(
        [
            Column("phase", [row["name"] for row in shown], least=12),
            Column("context", [(row["context"] or "") * has_contexts for row in shown], least=10),
            Column(header, cells[:_MAX_ROWS], right=True),
            *(
                Column(
                    figure, [formatting.interval(row[f"{figure}_s"]) for row in shown], right=True
                )
                for figure in ("mean", "p50", "p95", "p99")
            ),
            Column("device mean", device, right=True),
        ]
    )
    if len(rows) > _MAX_ROWS:
        screen.paragraph(f"{len(rows) - _MAX_ROWS:,} more: see --json", "dim")
