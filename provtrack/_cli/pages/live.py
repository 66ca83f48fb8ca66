"""A run on one screen that is drawn again until the run ends."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Group
from rich.live import Live
from rich.text import Text

from provtrack._api import formatting
from provtrack._api.details import RankHealth, RunProgress
from provtrack._api.text import series_key
from provtrack._cli import collapse_series
from provtrack._cli.screen import Column, Screen, Styled, status

_PAGES_SKIPPED_IN_A_PIPE = 10
_MAX_RANKS = 8
_BAR_WIDTH = 24
_LEVELS, _PLAIN_LEVELS = "▁▂▃▄▅▆▇█", "_.-=+*#@"


class _TerminalPage(Screen):
    """Collects its lines, so that the terminal is drawn all at once."""

    def __init__(self) -> None:
        super().__init__()
        # While rich draws, standard output is a proxy, which may deny that it is a terminal.
        self.is_terminal, self.room = True, self._console.width
        self.lines: list[Text] = []
        self.height = self._console.height

    def _write(self, parts: Sequence[Styled]) -> None:
        self._is_blank = False
        self.lines.append(Text.assemble(*parts, no_wrap=True, overflow="crop"))


def print_progress(updates: Iterable[RunProgress]) -> None:
    """Draw each update over the last on a terminal. A pipe gets a page now and then."""
    if Screen().is_terminal:
        with Live(auto_refresh=False, transient=True) as live:
            for progress in updates:
                page = _TerminalPage()
                _status(page, progress)
                _metrics(page, progress, max_rows=page.height - len(page.lines) - 5)
                live.update(Group(*page.lines), refresh=True)
        return
    for progress in itertools.islice(updates, 0, None, _PAGES_SKIPPED_IN_A_PIPE):
        screen = Screen()
        _status(screen, progress)
        _metrics(screen, progress, max_rows=50)
        print(flush=True)


def _status(page: Screen, progress: RunProgress) -> None:
    run = progress.run
    elapsed = f"  {formatting.duration(run.duration_s)}"
    if len(run.attempts) > 1:
        elapsed += f"  attempt {len(run.attempts)}"
    page.heading(run.name, Styled(f"  {run.id}  "), status(run.status), Styled(elapsed, "dim"))
    _progress_bar(page, progress)
    _ranks(page, progress)
    for notice in run.notices[-2:]:
        page.line(Styled(f"  {notice}", "yellow"))


def _progress_bar(page: Screen, progress: RunProgress) -> None:
    figures, rate = [], progress.steps_per_s
    if progress.step is not None:
        figures.append(f"step {progress.step:,}")
    if rate:
        figures.append(f"{rate:,.0f} steps/s" if rate >= 100 else f"{rate:.2f} steps/s")
    if progress.left_s is not None:
        figures.append(f"about {formatting.duration(progress.left_s)} left")
    if progress.stalled_s is not None:
        figures.append(f"no new step for {formatting.duration(progress.stalled_s)}")
    bar: list[Styled] = []
    if progress.done is not None:
        full, empty = "━━" if page.ellipsis == "…" and page.is_terminal else "#-"
        filled = round(progress.done * _BAR_WIDTH)
        bar = [Styled(full * filled, "cyan"), Styled(empty * (_BAR_WIDTH - filled), "dim")]
        bar.append(Styled(f" {progress.done:.0%}  "))
    page.line("  ", *bar, ", ".join(figures))


def _ranks(page: Screen, progress: RunProgress) -> None:
    def worst_first(row: RankHealth) -> tuple[bool, float]:
        is_well = row.rank.status in ("running", "finished") and not row.trouble
        return is_well, -np.inf if row.step is None else row.step

    rows = sorted(progress.ranks, key=worst_first)[:_MAX_RANKS]
    rows.sort(key=lambda row: row.rank.rank)
    counts = Counter(row.rank.status for row in progress.ranks)
    note = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    not_started = (progress.run.attempts[-1].world_size or 0) - len(progress.ranks)
    if not_started > 0:
        note += f", {not_started:,} not started"
    if len(rows) < len(progress.ranks):
        note += "; those in trouble or furthest behind:"
    page.heading("Ranks", Styled(f"  {note}", "dim"))

    def figures(header: str, values: list[Any], as_text: Callable[[Any], str]) -> Column:
        cells = ["" if value is None else as_text(value) for value in values]
        return Column(header, cells, right=True)

    def stat(header: str, name: str) -> Column:
        as_text = formatting.size if name.endswith("_bytes") else "{:.0f}%".format
        return figures(header, [row.stats.get(name) for row in rows], as_text)

    silences_s = [row.silent_s for row in rows]
    page.table(
        [
            figures("rank", [row.rank.rank for row in rows], str),
            Column("host", [row.rank.host or "" for row in rows], least=8),
            Column("status", [status(row.rank.status) for row in rows]),
            figures("step", [row.step for row in rows], "{:,}".format),
            figures("logged", silences_s, lambda seconds: f"{formatting.duration(seconds)} ago"),
            stat("cpu", "process_cpu_percent"),
            stat("memory", "memory_rss_bytes"),
            stat("gpu", "gpu_utilization_percent"),
            stat("gpu memory", "gpu_memory_used_bytes"),
            Column("", [Styled(row.trouble, "bold red") for row in rows], least=12),
        ]
    )


def _metrics(page: Screen, progress: RunProgress, max_rows: int) -> None:
    curves = [(series_key(curve.context, curve.name), curve.values) for curve in progress.curves]
    left_out, _ = collapse_series.folded(key for key, _ in curves)
    shown = [(key, values) for key, values in curves if key not in left_out][: max(max_rows, 3)]
    note = f"  of rank {progress.curves_rank}" if shown and len(progress.ranks) > 1 else ""
    if len(shown) < len(curves):
        note += f"  ({len(shown)} of {len(curves):,})"
    page.heading("Metrics", Styled(note, "dim"))
    if not shown:
        page.paragraph("None yet. `provtrack.log` records them.", "dim")
        return
    levels = _LEVELS if page.ellipsis == "…" else _PLAIN_LEVELS
    width = max(min(page.room // 2 - 4, 60), 8)
    page.table(
        [
            Column("", [key for key, _ in shown], least=12),
            Column("", [formatting.number(float(values[-1])) for _, values in shown], right=True),
            Column("", [Styled(sparkline(values, width, levels), "cyan") for _, values in shown]),
        ]
    )


def sparkline(values: NDArray[np.float64], width: int, levels: str = _LEVELS) -> str:
    """Each cell shows its points' mean, or a spike among them. `!` is a NaN or an infinity."""
    cells = np.array_split(values, min(width, len(values)))
    picked = np.array([_mean_or_spike(cell) for cell in cells])
    finite = picked[np.isfinite(picked)] / 2  # so that the range cannot overflow
    low, span = (finite.min(), np.ptp(finite)) if len(finite) else (0, 0)
    return "".join(
        levels[round((value / 2 - low) / span * (len(levels) - 1)) if span else len(levels) // 2]
        if np.isfinite(value)
        else "!"
        for value in picked
    )


def _mean_or_spike(cell: NDArray[np.float64]) -> float:
    if not np.isfinite(cell).all():
        return np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        distance = np.abs(cell - np.median(cell))
        is_spike = distance.max() > 20 * np.median(distance)
        return float(cell[distance.argmax()] if is_spike else (cell / len(cell)).sum())
