"""A run on one screen that is drawn again until the run ends."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.text import Text

from provtrack._analysis.progress import Health, ProgressReader, RunProgress
from provtrack._api import formatting
from provtrack._cli import collapse_series
from provtrack._cli.screen import Column, Screen, Styled, status
from provtrack._format.paths import RunPaths
from provtrack._storage.tables.columns import Floats

_PAUSE_S = 1.0
_PAGES_SKIPPED_IN_A_PIPE = 10
_MAX_RANKS = 8
_BAR_WIDTH = 24
_LEVELS, _PLAIN_LEVELS = "▁▂▃▄▅▆▇█", "_.-=+*#@"


class _Page(Screen):
    """Collects its lines, so that the terminal is drawn all at once."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Text] = []
        self.height = self._console.height

    def _write_plain(self, lines: Sequence[str]) -> None:
        for line in lines:
            self._write([Styled(line)])

    def _write(self, parts: Sequence[Styled]) -> None:
        self._is_blank = False
        self.lines.append(Text.assemble(*parts, no_wrap=True, overflow="crop"))


def follow(paths: RunPaths) -> None:
    """Return once the run is no longer running. A pipe gets a page now and then."""
    if Screen().is_terminal:
        with Live(auto_refresh=False, transient=True) as live:
            for pulse in _pulses(paths):
                live.update(Group(*_lines(pulse)), refresh=True)
        return
    for pulse in itertools.islice(_pulses(paths), 0, None, _PAGES_SKIPPED_IN_A_PIPE):
        print(*(line.plain.rstrip() for line in _lines(pulse)), "", sep="\n", flush=True)


def _pulses(paths: RunPaths) -> Iterator[RunProgress]:
    follower, began = ProgressReader(paths), time.monotonic()
    while (pulse := follower.look()).run.status == "running":
        yield pulse
        # However large the run, looking takes at most a quarter of a core.
        time.sleep(max(_PAUSE_S, 3 * (time.monotonic() - began)))
        began = time.monotonic()


def _lines(pulse: RunProgress) -> list[Text]:
    page, run = _Page(), pulse.run
    attempt = f"  attempt {len(run.attempts)}" * (len(run.attempts) > 1)
    elapsed = Styled(f"  {formatting.duration(run.duration_s)}{attempt}", "dim")
    page.heading(run.name, Styled(f"  {run.id}  "), status(run.status), elapsed)
    _progress(page, pulse)
    _ranks(page, pulse)
    for notice in run.notices[-2:]:
        page.line(Styled(f"  {notice}", "yellow"))
    _metrics(page, pulse, page.height - len(page.lines) - 5 if page.is_terminal else 50)
    return page.lines


def _progress(page: _Page, pulse: RunProgress) -> None:
    figures = [
        f"step {pulse.step:,}" if pulse.step is not None else "",
        f"{rate:,.{0 if rate >= 100 else 2}f} steps/s" if (rate := pulse.steps_per_s) else "",
        f"about {formatting.duration(pulse.left_s)} left" if pulse.left_s is not None else "",
    ]
    bar: list[Styled] = []
    if pulse.done is not None:
        full, empty = "━━" if page.ellipsis == "…" and page.is_terminal else "#-"
        filled = round(pulse.done * _BAR_WIDTH)
        bar = [Styled(full * filled, "cyan"), Styled(empty * (_BAR_WIDTH - filled), "dim")]
        bar.append(Styled(f" {pulse.done:.0%}  "))
    page.line("  ", *bar, ", ".join(filter(None, figures)))


def _ranks(page: _Page, pulse: RunProgress) -> None:
    def worry(each: Health) -> tuple[bool, float]:
        is_well = each.rank.status in ("running", "finished") and not each.trouble
        return is_well, -np.inf if each.step is None else each.step

    shown = sorted(sorted(pulse.ranks, key=worry)[:_MAX_RANKS], key=lambda each: each.rank.rank)
    counts = Counter(each.rank.status for each in pulse.ranks)
    note = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    if (size := pulse.run.attempts[-1].world_size or 0) > len(pulse.ranks):
        note += f", {size - len(pulse.ranks):,} not started"
    note += "; those in trouble or furthest behind:" * (len(shown) < len(pulse.ranks))
    page.heading("Ranks", Styled(f"  {note}", "dim"))

    def stat(header: str, name: str) -> Column:
        values = [each.stats.get(name) for each in shown]
        say = formatting.size if name.endswith("_bytes") else "{:.0f}%".format
        return Column(header, ["" if value is None else say(value) for value in values], right=True)

    silences = [
        "" if r.silent_s is None else f"{formatting.duration(r.silent_s)} ago" for r in shown
    ]
    page.table(
        [
            Column("rank", [str(each.rank.rank) for each in shown], right=True),
            Column("host", [each.rank.host or "" for each in shown], least=8),
            Column("status", [status(each.rank.status) for each in shown]),
            Column("step", ["" if r.step is None else f"{r.step:,}" for r in shown], right=True),
            Column("logged", silences, right=True),
            stat("cpu", "process_cpu_percent"),
            stat("memory", "memory_rss_bytes"),
            stat("gpu", "gpu_utilization_percent"),
            stat("gpu memory", "gpu_memory_used_bytes"),
            Column("", [Styled(each.trouble, "bold red") for each in shown], least=12),
        ]
    )


def _metrics(page: _Page, pulse: RunProgress, most: int) -> None:
    left_out, _ = collapse_series.folded(
        collapse_series.label(c.context, c.name) for c in pulse.curves
    )
    kept = [c for c in pulse.curves if collapse_series.label(c.context, c.name) not in left_out]
    shown = kept[: max(most, 3)]
    note = f"  of rank {pulse.curves_rank}" * (len(pulse.ranks) > 1 and bool(shown))
    note += f"  ({len(shown)} of {len(pulse.curves):,})" * (len(shown) < len(pulse.curves))
    page.heading("Metrics", Styled(note, "dim"))
    if not shown:
        return page.paragraph("None yet. `provtrack.log` records them.", "dim")
    levels, width = _LEVELS if page.ellipsis == "…" else _PLAIN_LEVELS, min(page.room // 2 - 4, 60)
    names = [collapse_series.label(curve.context, curve.name) for curve in shown]
    lines = [Styled(sparkline(curve.values, max(width, 8), levels), "cyan") for curve in shown]
    lasts = [formatting.number(float(curve.values[-1])) for curve in shown]
    return page.table(
        [Column("", names, least=12), Column("", lasts, right=True), Column("", lines)]
    )


def sparkline(values: Floats, width: int, levels: str = _LEVELS) -> str:
    """Each cell shows its points' mean, or a spike among them. `!` is a NaN or an infinity."""
    cells = np.array_split(values, min(width, len(values)))
    picked = np.array([_telling(cell) for cell in cells])
    finite = picked[np.isfinite(picked)] / 2  # so that the range cannot overflow
    low, span = (finite.min(), np.ptp(finite)) if len(finite) else (0, 0)
    return "".join(
        levels[round((value / 2 - low) / span * (len(levels) - 1)) if span else len(levels) // 2]
        if np.isfinite(value)
        else "!"
        for value in picked
    )


def _telling(cell: Floats) -> float:
    if not np.isfinite(cell).all():
        return np.nan
    with np.errstate(over="ignore", invalid="ignore"):
        distance = np.abs(cell - np.median(cell))
        is_spike = distance.max() > 20 * np.median(distance)
        return float(cell[distance.argmax()] if is_spike else (cell / len(cell)).sum())
